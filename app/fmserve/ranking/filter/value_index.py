"""Which ads have each of a catalog's values, so that `where` never reads an ad.

An ad's *position* is its place in the order of the search. A *bitmap* has a bit for each position, 64 to a word. The
index can be read in two ways:

    by value    a common value has a bitmap, and a rare one lists its positions
    by word     for each field and each word, the codes of those 64 ads' values, each with its ad's bit
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import (
    Bytes,
    Ints,
    Layout,
    Longs,
    Words,
    WritableBytes,
    WritableInts,
    WritableLongs,
    WritableWords,
    array_type,
    inline,
    kernel,
)
from fmserve.kernels.hash_table import ABSENT

Bitmap = NDArray[np.uint64]
_Bitmaps = Annotated[NDArray[np.uint64], array_type(np.uint64, 2)]
_WritableBitmaps = Annotated[NDArray[np.uint64], array_type(np.uint64, 2, writable=True)]

WORD_BITS = 64
_ONE = np.uint64(1)
_COMMON = 32  # From one ad in so many, a bitmap is smaller than a list.

INDEX_LAYOUT: Layout = {
    "order": (np.int32, 1),
    "position_of": (np.int32, 1),
    "every_ad": (np.uint64, 1),
    "with_a_value": (np.uint64, 2),
    "bitmap_of": (np.int32, 1),
    "bitmaps": (np.uint64, 2),
    "list_starts": (np.int64, 1),
    "lists": (np.int32, 1),
    "word_starts": (np.int64, 2),
    "word_codes": (np.int32, 1),
    "word_bits": (np.uint8, 1),
    "field_starts": (np.int64, 1),
    "field_codes": (np.int32, 1),
    "is_single": (np.uint8, 1),
}


class ValueIndex(NamedTuple):
    order: Ints  # The ad at each position.
    position_of: Ints
    every_ad: Words
    with_a_value: _Bitmaps  # For each of the catalog's fields.
    bitmap_of: Ints  # For each code, its row of `bitmaps`, or ABSENT.
    bitmaps: _Bitmaps
    list_starts: Longs
    lists: Ints
    word_starts: Annotated[NDArray[np.int64], array_type(np.int64, 2)]  # [field, word]
    word_codes: Ints
    word_bits: Bytes
    field_starts: Longs
    field_codes: Ints  # Each field's codes, in rising order.
    is_single: Bytes  # For each field, whether no ad has several values.


def build_index(
    order: NDArray[np.int32], codes: NDArray[np.int32], code_starts: NDArray[np.int64], field_of_code: NDArray[np.int32]
) -> ValueIndex:
    words, fields = math.ceil(len(order) / WORD_BITS), field_of_code.max(initial=-1) + 1
    position_of = np.empty_like(order)
    position_of[order] = np.arange(len(order))
    every_ad = np.packbits(np.arange(words * WORD_BITS) < len(order), bitorder="little").view(np.uint64)
    counts = np.bincount(codes, minlength=len(field_of_code))

    with_a_value, word_starts = np.zeros((fields, words), np.uint64), np.empty((fields, words + 1), np.int64)
    in_field = np.bincount(field_of_code, counts, fields).astype(np.int64)
    word_starts[:, 0] = in_field.cumsum() - in_field
    word_codes, word_bits = np.empty(len(codes), np.int32), np.empty(len(codes), np.uint8)
    _fill_by_word(order, codes, code_starts, field_of_code, with_a_value, word_starts, word_codes, word_bits)

    is_common = counts * _COMMON > len(order)
    bitmap_of = np.where(is_common, np.cumsum(is_common) - 1, ABSENT).astype(np.int32)
    list_starts = np.append(0, np.cumsum(np.where(is_common, 0, counts)))
    bitmaps, lists = np.zeros((is_common.sum(), words), np.uint64), np.empty(list_starts[-1], np.int32)
    _fill_by_value(word_starts, word_codes, word_bits, bitmap_of, bitmaps, list_starts.copy(), lists)
    by_value, by_word = (bitmap_of, bitmaps, list_starts, lists), (word_starts, word_codes, word_bits)

    field_starts = np.append(0, np.bincount(field_of_code, minlength=fields).cumsum())
    field_codes = np.argsort(field_of_code, kind="stable").astype(np.int32)
    is_single = (np.bitwise_count(with_a_value).sum(axis=1, dtype=np.int64) == in_field).astype(np.uint8)
    of_fields = field_starts, field_codes, is_single
    return ValueIndex(order, position_of, every_ad, with_a_value, *by_value, *by_word, *of_fields)


@inline
def set_bit(bitmap: WritableWords, position: int) -> None:
    unsigned = np.uint64(position)
    bitmap[unsigned >> np.uint64(6)] |= _ONE << (unsigned & np.uint64(63))


@inline
def bit_at(bitmap: Words, position: int) -> np.uint64:
    unsigned = np.uint64(position)
    return np.uint64(bitmap[unsigned >> np.uint64(6)] >> (unsigned & np.uint64(63)) & _ONE)


@inline
def without_lowest_bit(word: np.uint64) -> np.uint64:
    return word & (word - _ONE)


@kernel
def _fill_by_word(
    order: Ints,
    codes: Ints,
    code_starts: Longs,
    field_of_code: Ints,
    with_a_value: _WritableBitmaps,
    word_starts: Annotated[NDArray[np.int64], array_type(np.int64, 2, writable=True)],
    word_codes: WritableInts,
    word_bits: WritableBytes,
) -> None:
    for word in range(with_a_value.shape[1]):
        for field in range(len(word_starts)):
            word_starts[field, word + 1] = word_starts[field, word]
        for position in range(WORD_BITS * word, min(WORD_BITS * (word + 1), len(order))):
            for at in range(code_starts[order[position]], code_starts[order[position] + 1]):
                field = field_of_code[codes[at]]
                set_bit(with_a_value[field], position)
                end = word_starts[field, word + 1]
                word_codes[end], word_bits[end], word_starts[field, word + 1] = codes[at], position % WORD_BITS, end + 1


@kernel
def _fill_by_value(
    word_starts: Annotated[NDArray[np.int64], array_type(np.int64, 2)],
    word_codes: Ints,
    word_bits: Bytes,
    bitmap_of: Ints,
    bitmaps: _WritableBitmaps,
    list_ends: WritableLongs,
    lists: WritableInts,
) -> None:
    for field in range(len(word_starts)):
        for word in range(word_starts.shape[1] - 1):
            for at in range(word_starts[field, word], word_starts[field, word + 1]):
                code, position = word_codes[at], WORD_BITS * word + word_bits[at]
                if bitmap_of[code] != ABSENT:
                    set_bit(bitmaps[bitmap_of[code]], position)
                else:
                    lists[list_ends[code]] = position
                    list_ends[code] += 1
