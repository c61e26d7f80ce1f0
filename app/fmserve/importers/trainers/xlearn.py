"""xLearn's FM, FFM and linear models, from the binary file (`-m`) or the text file (`-t`)."""

from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import Stream
from fmserve.importers.binary import BinaryReader
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.text import Lines, filled_lines
from fmserve.importers.weights import MAX_FACTORS, ONLY_CLASSIFIERS, ImportedWeights

# xLearn pads each vector to a whole number of SSE registers. FTRL trains the padding, and predictions use it.
_VECTOR_WIDTH = 4
_PADDING_LOST = (
    "If it was trained with `-p ftrl`, import xLearn's binary file instead: "
    f"when k is no multiple of {_VECTOR_WIDTH}, the text file leaves out weights that FTRL trains."
)
_FACTORS_LOST = (
    "The file holds no factors, so it was read as a linear model. If an FM or an FFM was trained, it is cut short."
)


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    return _read_binary(BinaryReader(stream)) if b"\0" in stream.peek(8)[:8] else _read_text(stream)


def _weights(w0: float, w: NDArray[np.float32], V: NDArray[np.float32], caveat: str = "") -> ImportedWeights:
    normalize = None if V.shape[1] else False
    return ImportedWeights("xLearn", w0, w, V, normalize=normalize, caveat=caveat, needs_check=caveat == _PADDING_LOST)


def _read_binary(file: BinaryReader) -> ImportedWeights:
    kind = _word(file, "the kind of model", ("linear", "fm", "ffm"))
    if _word(file, "the loss", ("cross-entropy", "squared")) == "squared":
        raise InputError(f"this {ONLY_CLASSIFIERS}. Train a classifier with `xlearn_train -s 1`")

    header = file.offset
    n, m, k, slots, linear_count = file.unpack("<5I", "the header")
    m = m if kind == "ffm" else 1
    k, factor_count = (k, *file.unpack("<I", "the header")) if kind != "linear" else (0, 0)
    padded = -(-k // _VECTOR_WIDTH) * _VECTOR_WIDTH
    plausible = n > 0 and m > 0 and k <= MAX_FACTORS and 1 <= slots <= 3
    if not plausible or (linear_count, factor_count) != (n * slots, n * m * slots * padded):
        raise InputError(
            f"byte {header}: the header is damaged. {n:,} features, k = {k:,} and {slots:,} numbers a weight "
            f"cannot make {linear_count:,} linear numbers and {factor_count:,} factors"
        )

    # Slot 0 holds the weight, and the others the optimiser's state.
    w = file.weights(n, slots, 1, "<f4", "the linear weights")[:, 0]
    w0 = file.weights(1, slots, 1, "<f4", "the bias").item()
    if kind == "ffm":  # Here the slots alternate, one register's worth at a time.
        runs = n * m * padded // _VECTOR_WIDTH
        V = file.weights(runs, slots * _VECTOR_WIDTH, _VECTOR_WIDTH, "<f4", "the factors").reshape(n, m, padded)
    else:
        V = file.weights(n, slots * padded, padded, "<f4", "the factors")
    file.expect_end()
    return _weights(w0, w, V if V[..., k:].any() else V[..., :k])


def _word(file: BinaryReader, what: str, choices: tuple[str, ...]) -> str:
    start = file.offset
    (length,) = file.unpack("<Q", what)
    word = file.read(min(length, 16), what).decode(errors="replace")
    if word not in choices:
        raise InputError(f"byte {start}: expected {what} in an xLearn file ({', '.join(choices)}), found {quote(word)}")
    return word


def _read_text(stream: Stream) -> ImportedWeights:
    bias, w, V = GrowingArray(), GrowingArray(), GrowingArray()
    k, end = 0, 1
    is_field_aware, m = False, 0  # m counts the first feature's lines of factors, which are one for each field.
    for lines in filled_lines(stream):
        end = lines.start + len(lines.texts)
        if not bias.rows:
            first, lines = lines.cut(1)
            bias.add(_numbers(first, ["bias:"], 1))
        if not k:
            starts = (index for index, text in enumerate(lines.texts) if text.startswith("v"))
            linear, lines = lines.cut(next(starts, len(lines.texts)))
            w.add(_numbers(linear, [f"i_{j}:" for j in range(w.rows, w.rows + len(linear.texts))], 1))
            if not lines.texts:
                continue
            is_field_aware = lines.texts[0].startswith("v_0_")
            k = max(1, len(lines.texts[0].split()) - 1)
        if m == V.rows:
            m += sum(1 for _ in takewhile(lambda text: text.startswith("v_0_"), lines.texts))
        places = range(V.rows, V.rows + len(lines.texts))
        V.add(_numbers(lines, [f"v_{at // m}_{at % m}:" if is_field_aware else f"v_{at}:" for at in places], k))

    if not w.rows:
        raise InputError(f"line {end}: the model has no linear weights, so the file is cut short")
    expected = w.rows * m if is_field_aware else w.rows
    if k and V.rows != expected:
        raise InputError(f"line {end}: expected {expected:,} lines of factors, found {V.rows:,}: the file is not whole")
    caveat = _FACTORS_LOST if not k else _PADDING_LOST if k % _VECTOR_WIDTH else ""
    return _weights(
        float(bias.vector()[0]),
        w.vector(),
        V.vector().reshape((w.rows, m, k) if is_field_aware else (w.rows, k)),
        caveat,
    )


def _numbers(lines: Lines, expected: list[str], width: int) -> NDArray[np.float64]:
    labels, rest = lines.labelled()
    if labels != expected:
        at = next(index for index, label in enumerate(labels) if label != expected[index])
        raise InputError(f"line {lines.start + at}: expected xLearn's {expected[at]!r}, found {quote(labels[at])}")
    return rest.numbers(width)


IMPORTER = Importer(read)
