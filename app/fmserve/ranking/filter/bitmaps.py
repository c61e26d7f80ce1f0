"""The ads that qualify for a search, from the index.

A clause is as a rule read by value, before the search. But to mark the ads of thousands of rare values would take
several times as long as the search itself, so such a clause is *deferred*: it is read by word, only where the search
cannot rule the ads out anyway.
"""

from typing import NamedTuple

import numpy as np

from fmserve.kernels.compiling import IntMatrix, Ints, Words, WritableInts, WritableWords, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch, trailing_zeros
from fmserve.ranking.filter.value_index import WORD_BITS, ValueIndex, bit_at, set_bit, without_lowest_bit

FIELD, TAKES_NO_VALUE, IS_NEGATED = range(3)
_CODES_AHEAD = 16
# What one call does before it returns, in units of about a nanosecond.
_WORK_A_SLICE, _WORK_A_CODE, _WORK_A_POSITION = 70_000, 40, 2


class QualifyingAds(NamedTuple):
    bitmap: Words  # The ads that meet all but the deferred clauses.
    deferred: IntMatrix  # A row for each, of FIELD, TAKES_NO_VALUE and IS_NEGATED. No two have the same field.
    listed: Words  # A bit for each code: whether a deferred clause lists it.


@inline
def qualifying_word(index: ValueIndex, qualifying: QualifyingAds, word: int) -> tuple[np.uint64, int]:
    """One word of the bitmap, with the deferred clauses applied, and the work that this took."""
    ads, work = qualifying.bitmap[word], 0
    for number in range(len(qualifying.deferred)):
        if not ads:
            break
        clause = qualifying.deferred[number]
        start, end = index.word_starts[clause[FIELD], word], index.word_starts[clause[FIELD], word + 1]
        codes, bits = index.word_codes[start:end], index.word_bits[start:end]
        matched = ~index.with_a_value[clause[FIELD], word] if clause[TAKES_NO_VALUE] else np.uint64(0)
        for at in range(len(codes)):
            matched |= bit_at(qualifying.listed, codes[at]) << np.uint64(bits[at])
        ads, work = ads & (~matched if clause[IS_NEGATED] else matched), work + _WORK_A_POSITION * len(codes)
    return ads, work


@kernel
def apply_deferred(index: ValueIndex, qualifying: QualifyingAds, word: int, bitmap: WritableWords) -> int:
    """Write the ads that qualify, from a word on, for a short while. Returns the word to go on from."""
    work = 0
    while word < len(bitmap) and work < _WORK_A_SLICE:
        bitmap[word], of_word = qualifying_word(index, qualifying, word)
        word, work = word + 1, work + of_word + 1
    return word


@kernel
def count_positions(index: ValueIndex, codes: Ints) -> int:
    """How many ads the rare ones among some codes list."""
    positions = 0
    for at in range(len(codes)):
        prefetch(index.list_starts, 8 * codes[min(at + 2 * _CODES_AHEAD, len(codes) - 1)])
        positions += index.list_starts[codes[at] + 1] - index.list_starts[codes[at]]
    return positions


@kernel
def other_codes(every: Ints, some: Ints, others: WritableInts) -> int:
    """Write those of `every` that are not among `some`, and return their count. Both are sorted."""
    count, at = 0, 0
    for number in range(len(every)):
        while at < len(some) and some[at] < every[number]:
            at += 1
        others[count] = every[number]
        count += at == len(some) or some[at] != every[number]
    return count


@kernel
def mark_codes(codes: Ints, listed: WritableWords) -> None:
    for at in range(len(codes)):
        set_bit(listed, codes[at])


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
            set_bit(marked, positions[item])
        work += _WORK_A_POSITION * len(positions)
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
            set_bit(marked, index.position_of[ads[at]])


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
