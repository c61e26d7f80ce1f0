"""Which ads have each of a catalog's values, so that `where` never looks at an ad.

An ad's *position* is its place in the order of the search. A *bitmap* has a bit for each position. A common value has
a bitmap of its own, and a rare one lists its positions, which takes less memory and less time.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import (
    Ints,
    Layout,
    Longs,
    Words,
    WritableInts,
    WritableLongs,
    WritableWords,
    array_type,
    inline,
    kernel,
)
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch, trailing_zeros

Bitmap = NDArray[np.uint64]
Bitmaps = Annotated[NDArray[np.uint64], array_type(np.uint64, 2)]
WritableBitmaps = Annotated[NDArray[np.uint64], array_type(np.uint64, 2, writable=True)]

WORD_BITS = 64
_ONE = np.uint64(1)
_COMMON = 32  # From one ad in so many, a bitmap is smaller than a list.
_CODES_AHEAD = 8
# What one call does before it returns, in units of about a nanosecond.
_WORK_A_SLICE, _WORK_A_CODE = 80_000, 40

INDEX_LAYOUT: Layout = {
    "order": (np.int32, 1),
    "position_of": (np.int32, 1),
    "every_ad": (np.uint64, 1),
    "with_a_value": (np.uint64, 2),
    "bitmap_of": (np.int32, 1),
    "bitmaps": (np.uint64, 2),
    "list_starts": (np.int64, 1),
    "lists": (np.int32, 1),
}


class ValueIndex(NamedTuple):
    order: Ints  # The ad at each position.
    position_of: Ints
    every_ad: Words
    with_a_value: Bitmaps  # For each of the catalog's fields.
    bitmap_of: Ints  # For each code, its row of `bitmaps`, or ABSENT.
    bitmaps: Bitmaps
    list_starts: Longs
    lists: Ints


def build_index(
    order: NDArray[np.int32],
    codes: NDArray[np.int32],
    code_starts: NDArray[np.int64],
    field_of_code: NDArray[np.int32],
) -> ValueIndex:
    words = math.ceil(len(order) / WORD_BITS)
    position_of = np.empty_like(order)
    position_of[order] = np.arange(len(order))
    every_ad = np.packbits(np.arange(words * WORD_BITS) < len(order), bitorder="little").view(np.uint64)
    counts = np.bincount(codes, minlength=len(field_of_code))
    is_common = counts * _COMMON > len(order)
    bitmap_of = np.where(is_common, np.cumsum(is_common) - 1, ABSENT).astype(np.int32)
    list_starts = np.append(0, np.cumsum(np.where(is_common, 0, counts)))
    with_a_value = np.zeros((field_of_code.max(initial=-1) + 1, words), np.uint64)
    bitmaps, lists = np.zeros((is_common.sum(), words), np.uint64), np.empty(list_starts[-1], np.int32)
    _fill(order, codes, code_starts, field_of_code, bitmap_of, with_a_value, bitmaps, list_starts.copy(), lists)
    return ValueIndex(order, position_of, every_ad, with_a_value, bitmap_of, bitmaps, list_starts, lists)


@inline
def _set_bit(bitmap: WritableWords, position: int) -> None:
    unsigned = np.uint64(position)
    bitmap[unsigned >> np.uint64(6)] |= _ONE << (unsigned & np.uint64(63))


@inline
def without_lowest_bit(word: np.uint64) -> np.uint64:
    return word & (word - _ONE)


@inline
def count_bits(word: np.uint64) -> int:
    """The compiler knows this loop, and puts one instruction in its place."""
    count = 0
    while word:
        word, count = without_lowest_bit(word), count + 1
    return count


@kernel
def _fill(
    order: Ints,
    codes: Ints,
    code_starts: Longs,
    field_of_code: Ints,
    bitmap_of: Ints,
    with_a_value: WritableBitmaps,
    bitmaps: WritableBitmaps,
    list_ends: WritableLongs,
    lists: WritableInts,
) -> None:
    for position in range(len(order)):
        for at in range(code_starts[order[position]], code_starts[order[position] + 1]):
            code = codes[at]
            _set_bit(with_a_value[field_of_code[code]], position)
            if bitmap_of[code] != ABSENT:
                _set_bit(bitmaps[bitmap_of[code]], position)
            else:
                lists[list_ends[code]] = position
                list_ends[code] += 1


@kernel
def mark_values(index: ValueIndex, codes: Ints, at: int, marked: WritableWords) -> int:
    """Mark the ads that have one of some sorted codes, from `codes[at]`, for a short while. Returns the next `at`."""
    work, last = 0, len(codes) - 1
    while at <= last and work < _WORK_A_SLICE:
        prefetch(index.list_starts, 8 * codes[min(at + 2 * _CODES_AHEAD, last)])
        prefetch(index.lists, 4 * index.list_starts[codes[min(at + _CODES_AHEAD, last)]])
        code, at, work = codes[at], at + 1, work + _WORK_A_CODE
        if at <= last and codes[at] == code:
            continue
        positions = index.lists[index.list_starts[code] : index.list_starts[code + 1]]
        for item in range(len(positions)):
            _set_bit(marked, positions[item])
        work += len(positions)
        if len(positions) == 0 and index.bitmap_of[code] != ABSENT:
            bitmap = index.bitmaps[index.bitmap_of[code]]
            for word in range(len(marked)):
                marked[word] |= bitmap[word]
            work += len(marked)
    return at


@kernel
def mark_ads(index: ValueIndex, ads: Ints, marked: WritableWords) -> None:
    for at in range(len(ads)):
        if ads[at] != ABSENT:
            _set_bit(marked, index.position_of[ads[at]])


@kernel
def next_ads(index: ValueIndex, bitmap: WritableWords, word: int, ads: WritableInts) -> tuple[int, int]:
    """Move marked ads from the bitmap to `ads`, from a word on. Returns their count, and the word to go on from."""
    count = 0
    while word < len(bitmap) and count < len(ads):
        if bitmap[word]:
            ads[count] = index.order[WORD_BITS * word + trailing_zeros(bitmap[word])]
            bitmap[word], count = without_lowest_bit(bitmap[word]), count + 1
        else:
            word += 1
    return count, word
