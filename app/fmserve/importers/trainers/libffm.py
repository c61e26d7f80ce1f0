"""libffm's binary model, from a trainer that was built with SSE or without, and the text model of libffm 1.14."""

import re

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import Stream
from fmserve.importers.binary import BinaryReader, batches
from fmserve.importers.file_signatures import LIBFFM_TEXT
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.text import filled_lines
from fmserve.importers.weights import MAX_FACTORS, ImportedWeights

_SSE_WIDTH = 4
_MAX_FIELDS = 1 << 11
_TEXT_HEADER = ("n", "m", "k", "normalization")


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    V, normalize = _read_text(stream) if re.match(LIBFFM_TEXT, stream.peek(64)) else _read_binary(stream)
    return ImportedWeights("libffm", 0.0, np.zeros(len(V), np.float32), V, normalize=normalize, records_normalize=True)


def _expect_sound_header(place: str, n: int, m: int, k: int, normalize: int) -> None:
    if not (n > 0 and 0 < m <= _MAX_FIELDS and 0 < k <= MAX_FACTORS and normalize <= 1):
        raise InputError(
            f"{place}: the header is damaged, or this is no libffm model: {n:,} features, {m:,} fields, k = {k:,}"
        )


def _read_text(stream: Stream) -> tuple[NDArray[np.float32], bool]:
    """After the header, a line that starts with `w3,1` has feature 3's vector towards field 1."""
    header: list[int] = []
    V, count, last_line = GrowingArray(), 0, 0
    for lines in filled_lines(stream):
        last_line = lines.start + len(lines.texts) - 1
        top, lines = lines.cut(len(_TEXT_HEADER) - len(header))
        for line, text in enumerate(top.texts, top.start):
            if not (match := re.fullmatch(f"{_TEXT_HEADER[len(header)]} ([0-9]{{1,10}})", text.strip())):
                raise InputError(f"line {line}: expected {_TEXT_HEADER[len(header)]} and a number, found {quote(text)}")
            header.append(int(match[1]))
        if not lines.texts:
            continue
        _expect_sound_header("line 1", *header)
        (n, m, k, _), (labels, numbers) = header, lines.labelled()
        for line, label in enumerate(labels, lines.start):
            expected = f"w{count // m},{count % m}" if count < n * m else "the end of the model"
            if label != expected:
                raise InputError(f"line {line}: expected {expected}, found {quote(label)}")
            count += 1
        V.add(numbers.numbers(k))
    if not count or count < header[0] * header[1]:
        raise InputError(f"line {last_line}: the file ends before the last feature's vectors, so it is cut short")
    return V.vector().reshape(header[:3]), bool(header[3])


def _read_binary(stream: Stream) -> tuple[NDArray[np.float32], bool]:
    file = BinaryReader(stream)
    n, m, k, normalize = file.unpack("<3iB", "the header")
    _expect_sound_header("byte 0", n, m, k, normalize)

    # Runs of weights alternate with runs of the optimiser's sums, and nothing records how long a run is.
    # The sums start at 1 and only grow, so they show it.
    head = stream.peek(4096)
    every_other = np.frombuffer(head, "<f4", len(head) // 4)[1::2]
    run = 1 if (every_other >= 1).all() else _SSE_WIDTH
    runs_a_vector = -(-k // run)
    V = GrowingArray()
    for count in batches(n * m * runs_a_vector, 8 * run):
        start = file.offset
        weights, sums = np.hsplit(file.weights(count, 2 * run, 2 * run, "<f4", "the factors"), 2)
        if (sums < 1).any():
            at = start + 8 * run * int((sums < 1).any(axis=1).argmax())
            raise InputError(f"byte {at}: an optimiser's sum here is below 1, so this is not libffm's layout")
        V.add(weights)
    file.expect_end()
    return V.vector().reshape(n, m, -1)[:, :, :k], bool(normalize)


IMPORTER = Importer(read)
