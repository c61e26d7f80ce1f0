"""alphaFM's text and binary models. Both name their features, and keep FTRL's state beside each weight."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.text.growable_arrays import GrowingArray, GrowingTexts
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import from_names
from fmserve.files import Stream
from fmserve.importers.binary import BinaryReader, batches, unfit_weight
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.text import filled_lines
from fmserve.importers.trainer_rows import named
from fmserve.importers.weights import MAX_FACTORS, ImportedWeights, first_unfit


class _Features:
    def __init__(self) -> None:
        self.names, self.w, self.V = GrowingTexts(), GrowingArray(), GrowingArray()
        self.places = GrowingArray(np.int64)

    def add(self, names: list[str], table: NDArray[Any], places: NDArray[np.int64]) -> None:
        """`table` has a row for each name: w, then the factors."""
        self.names.add(Texts.of(names))
        self.w.add(table[:, 0])
        self.V.add(table[:, 1:])
        self.places.add(places)

    def weights(self, w0: float, k: int, describe: Callable[[int], str]) -> ImportedWeights:
        places = self.places.vector()
        vocabulary = from_names(self.names.texts(), np.arange(len(places)), lambda index: describe(places[index]))
        return ImportedWeights("alphaFM", w0, self.w.vector(), self.V.matrix(k), vocabulary, parse_row=named)


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    return _read_binary(BinaryReader(stream)) if b"\0" in stream.peek(8)[:8] else _read_text(stream)


def _read_text(stream: Stream) -> ImportedWeights:
    features = _Features()
    w0 = k = None
    for lines in filled_lines(stream):
        if w0 is None:  # only the first line is the bias: a feature may be called `bias` too
            first, lines = lines.cut(1)
            (label,), state = first.labelled()
            if label != "bias":
                raise InputError(f"line {first.start}: expected alphaFM's 'bias', found {quote(label)}")
            w0 = float(state.numbers(3)[0, 0])
        if not lines.texts:
            continue
        names, state = lines.labelled()
        if k is None:
            k = max(0, len(state.texts[0].split()) // 3 - 1)
        features.add(names, state.numbers(3 * k + 3)[:, : k + 1], lines.start + np.arange(len(names)))
    if w0 is None or k is None:
        raise InputError("line 2: the model has no features, so the file is cut short")
    return features.weights(w0, k, "line {}".format)


def _read_binary(file: BinaryReader) -> ImportedWeights:
    version, size, k, records, _, finished, body = file.unpack("<7Q", "the header")
    if version != 1:
        raise InputError(f"byte 0: expected version 1 of alphaFM's binary format, found {version}")
    if finished != 1:
        raise InputError("byte 40: the header says that alphaFM did not finish writing this file")
    if size not in (4, 8) or k > MAX_FACTORS or records < 2 or body != (3 + 3 * k) * size:
        raise InputError(
            f"byte 8: the header is damaged. It claims {records:,} records of {body:,} bytes, "
            f"with k = {k:,} and {size:,} bytes a number"
        )
    dtype = f"<f{size}"
    if (name := _name(file)) != "bias":
        raise InputError(f"byte 56: expected the record 'bias' first, found {quote(name)}")
    w0 = file.weights(1, 3 + 3 * k, 1, dtype, "the bias").item()

    features = _Features()
    kept = np.r_[0, 3 : 3 + k]  # unlike in the text file, w's state comes before the factors
    for count in batches(records - 1, body):
        names, bodies, starts = [], [], []
        for _ in range(count):
            starts.append(file.offset)
            names.append(_name(file))
            bodies.append(file.read(body, "a feature's weights"))
        table = np.frombuffer(b"".join(bodies), dtype).reshape(count, -1)[:, kept]
        if (unfit := first_unfit(table)) is not None:
            row, column = divmod(unfit, len(kept))
            offset = starts[row] + 2 + len(names[row].encode()) + int(kept[column]) * size
            raise unfit_weight(offset, table[row, column], f"the weights of {quote(names[row])}")
        features.add(names, table, np.array(starts))
    file.expect_end()
    return features.weights(w0, k, "byte {}".format)


def _name(file: BinaryReader) -> str:
    start = file.offset
    length = int.from_bytes(file.read(2, "a feature's name"), "little")
    try:
        return file.read(length, "a feature's name").decode()
    except UnicodeDecodeError:
        raise InputError(f"byte {start}: this feature's name is not UTF-8, so no request could hold it") from None


IMPORTER = Importer(read, vocabulary_names="nothing")
