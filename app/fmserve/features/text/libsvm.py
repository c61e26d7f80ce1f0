"""Splits lines of `label feature:x feature:x ...`, in which the label may be absent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts
from fmserve.features.text.values import parse_numbers
from fmserve.kernels.compiling import Bytes, Longs, WritableBytes, WritableLongs, kernel

_COLON, _SPACE, _TAB = b": \t"


class LibsvmRows(NamedTuple):
    """Line i has the pairs from `starts[i]` to `starts[i + 1]`. A pair's x is NaN unless it is `feature:number`."""

    labels: Texts  # Empty for a line that has none.
    features: Texts
    x: NDArray[np.float64]
    starts: NDArray[np.int64]
    words: Texts  # Each pair as it was written, for messages.


def split_libsvm(lines: Texts) -> LibsvmRows:
    """Only spaces and tabs part the words: a name may hold any other white space."""
    label_begins, label_ends = np.zeros((2, lines.count), np.int64)
    begins, colons, ends = np.empty((3, len(lines.data) // 2 + lines.count), np.int64)
    starts = np.zeros(lines.count + 1, np.int64)
    count = _find_words(lines.data, lines.offsets, label_begins, label_ends, begins, colons, ends, starts)
    begins, colons, ends = begins[:count], colons[:count], ends[:count]
    x = parse_numbers(_cut(lines, np.minimum(colons + 1, ends), ends))
    labels = _cut(lines, label_begins, label_ends)
    return LibsvmRows(labels, _cut(lines, begins, colons), x, starts, _cut(lines, begins, ends))


def _cut(lines: Texts, begins: NDArray[np.int64], ends: NDArray[np.int64]) -> Texts:
    data, offsets = np.empty(len(lines.data), np.uint8), np.zeros(len(begins) + 1, np.int64)
    return Texts(data[: _copy_spans(lines.data, begins, ends, data, offsets)], offsets)


@kernel
def _copy_spans(text: Bytes, begins: Longs, ends: Longs, data: WritableBytes, offsets: WritableLongs) -> int:
    used = 0
    for span in range(len(begins)):
        for at in range(begins[span], ends[span]):
            data[used] = text[at]
            used += 1
        offsets[span + 1] = used
    return used


@kernel
def _find_words(
    text: Bytes,
    offsets: Longs,
    label_begins: WritableLongs,
    label_ends: WritableLongs,
    begins: WritableLongs,
    colons: WritableLongs,
    ends: WritableLongs,
    starts: WritableLongs,
) -> int:
    """Returns the number of pairs. One without a colon is given its end in `colons`."""
    count = 0
    for line in range(len(offsets) - 1):
        begin, end, is_first = offsets[line], offsets[line + 1], True
        while begin < end:
            at, colon = begin, end
            while at < end and text[at] != _SPACE and text[at] != _TAB:
                if text[at] == _COLON:
                    colon = min(colon, at)
                at += 1
            if at > begin:
                if is_first and colon == end:
                    label_begins[line], label_ends[line] = begin, at
                else:
                    begins[count], colons[count], ends[count] = begin, min(colon, at), at
                    count += 1
                is_first = False
            begin = at + 1
        starts[line + 1] = count
    return count
