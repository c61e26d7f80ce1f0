"""The exact best ads for one context, without scoring most of them.

An ad that qualifies is passed over only when an upper bound on its value is below that of the worst ad kept. Bounds
come in two steps: one for a whole block, by Cauchy-Schwarz, then one for each ad, from its vector rounded to bytes plus
the most that rounding can have cost. Whatever survives is scored in float64, by the code that scores `ads`.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.by_address import address_type, by_address
from fmserve.kernels.compiling import (
    DoubleMatrix,
    Doubles,
    Floats,
    Ints,
    Words,
    WritableDoubles,
    WritableFloats,
    WritableInts,
    WritableWords,
    inline,
    kernel,
)
from fmserve.kernels.intrinsics import count_bits, prefetch, trailing_zeros
from fmserve.models.fm.equation import LINEAR, PAIRS, SQUARES, VECTOR, FmWeights, ad_margin, dot, margin
from fmserve.models.link import Link, probability
from fmserve.ranking.filter.bitmaps import QualifyingAds, qualifying_word
from fmserve.ranking.filter.value_index import WORD_BITS, ValueIndex, without_lowest_bit
from fmserve.ranking.search.fm.blocks import (
    BID,
    BLOCK,
    COARSE_MAX,
    COARSE_WIDTH,
    MAGNITUDE,
    MAX_BID,
    MAX_LINEAR,
    MAX_NORM,
    MAX_PAIRS,
    MAX_SQUARES,
    MIN_SQUARES,
    STEP,
    UNROLL,
    Blocks,
)
from fmserve.ranking.search.fm.sums import prefetch_sums
from fmserve.ranking.search.top_heap import Heap, keep_if_better

_BLOCK_WORDS = BLOCK // WORD_BITS
_FEW = 48  # To bound so many ads one by one costs about as much as to bound a whole block's at once.
_BLOCKS_AHEAD = 3
_SURVIVORS_AT_ONCE = 16  # They wait for memory together.
# Bounds are widened by these shares of what went into them, which covers rounding many times over.
_FLOAT64_SLACK = 1e-12
_FLOAT32_SLACK = 2e-7
# What one call does before it returns, in units of about a nanosecond.
_WORK_A_SLICE = 140_000
_WORK_A_BLOCK, _WORK_A_FACTOR, _WORK_A_CEILING, _WORK_A_SURVIVOR, _WORK_A_KEPT_AD = 10, 30, 20, 100, 100


class Ads(NamedTuple):
    ad_sums: DoubleMatrix  # In the catalog's order.
    values: ValueIndex
    blocks: Blocks


class SearchScratch(NamedTuple):
    """Nothing in it lasts from one slice to the next, so searches may share it."""

    direction: WritableFloats
    dots: WritableFloats
    ceilings: WritableDoubles
    words: WritableWords
    survivors: WritableInts


class _Search(NamedTuple):
    weights: FmWeights
    link: Link
    ads: Ads
    scratch: SearchScratch


_SEARCH_ADDRESS = address_type(_Search)


def new_search(weights: FmWeights, link: Link, ads: Ads) -> _Search:
    """All that stays the same from one call of `search_slice` to the next."""
    return by_address(_Search(weights, link, ads, _new_scratch(ads.blocks)), _SEARCH_ADDRESS)


def _new_scratch(blocks: Blocks) -> SearchScratch:
    direction, dots = np.zeros(blocks.coarse_by_ad.shape[2], np.float32), np.empty(BLOCK, np.float32)
    words, survivors = np.empty(_BLOCK_WORDS, np.uint64), np.empty(BLOCK + _SURVIVORS_AT_ONCE, np.int32)
    return SearchScratch(direction, dots, np.empty(BLOCK), words, survivors)


@inline
def _cannot_enter(link: Link, phi: float, bid: float, heap: Heap) -> bool:
    return bool(probability(link, phi) * bid * (1 + 1e-9) < heap[0].value)


@inline
def _block_bound(weights: FmWeights, L: float, P: float, least_N: float, most_N: float) -> float:
    """The highest φ with these L and P and any N in a range. Each term is highest at one end of it."""
    if not weights.normalize:
        return margin(weights, L, P, 0.0)
    if least_N == 0:
        return math.inf
    linear = max(margin(weights, L, 0.0, least_N), margin(weights, L, 0.0, most_N))
    return linear - weights.w0 + max(margin(weights, 0.0, P, least_N), margin(weights, 0.0, P, most_N)) + 1e-9


@inline
def _find_all_dots(coarse: NDArray[np.int8], direction: Floats, dots: WritableFloats) -> None:
    """Each of a block's coarse vectors times the context's direction."""
    for at in range(BLOCK):
        dots[at] = 0
    for factor in range(0, len(coarse), UNROLL):
        a, b, c, d = direction[factor], direction[factor + 1], direction[factor + 2], direction[factor + 3]
        w, x, y, z = coarse[factor], coarse[factor + 1], coarse[factor + 2], coarse[factor + 3]
        for at in range(BLOCK):
            dots[at] += a * np.float32(w[at]) + b * np.float32(x[at]) + c * np.float32(y[at]) + d * np.float32(z[at])


@inline
def _find_all_ceilings(
    weights: FmWeights, blocks: Blocks, block: int, L: float, P: float, N: float, norm: float, scratch: SearchScratch
) -> None:
    """The highest φ that each of a block's ads can have. L and P are the context's, widened for rounding."""
    terms, unit, dots, ceilings = blocks.terms[block], norm * blocks.bounds[block, STEP], scratch.dots, scratch.ceilings
    linear, pairs, squares = terms[LINEAR], terms[PAIRS], terms[SQUARES]
    if weights.normalize:
        for at in range(BLOCK):
            ceilings[at] = margin(weights, L + linear[at], P + pairs[at] + unit * dots[at], N + squares[at])
    else:
        for at in range(BLOCK):
            ceilings[at] = weights.w0 + L + P + pairs[at] + unit * dots[at]


@inline
def _least_margin(link: Link, heap: Heap, by_value: bool) -> float:
    """What a logistic model's φ must reach to enter the heap. By value, it is φ plus the logarithm of the bid.

    That is because p is below its odds, which are exp(φ) times the negative rate.
    """
    worst = heap[0].value * (1 - 1e-9)
    if not worst > 1e-300:
        return -math.inf
    return math.log(worst / (link.negative_rate * (1 if by_value else max(1 - worst, 1e-9)))) - 1e-6


@inline
def _reaching_roughly(biases: Floats, dots: Floats, unit: float, first: int, too_low: float) -> np.uint64:
    """As `_reaching`, for a bias plus a dot product, with no ceiling written."""
    word = np.uint64(0)
    for bit in range(WORD_BITS):
        at = np.uint64(first + bit)
        word |= np.uint64(not biases[at] + unit * dots[at] < too_low) << np.uint64(bit)
    return word


@inline
def _coarse_dot(coarse: NDArray[np.int8], direction: WritableFloats) -> float:
    """The inner loop has a fixed length, so that it compiles to vector instructions with nothing to set up."""
    product = np.float32(0)
    for first in range(0, len(coarse), COARSE_WIDTH):
        for factor in range(COARSE_WIDTH):
            product += np.float32(coarse[np.uint64(first + factor)]) * direction[np.uint64(first + factor)]
    return float(product)


@inline
def _prefetch_some(blocks: Blocks, block: int, words: Words) -> None:
    """Ask for what `_find_some_ceilings` will read of a block, if it will be called on for these words."""
    for word in range(len(words)):
        left = words[word] if count_bits(words[word]) * _BLOCK_WORDS <= 2 * _FEW else np.uint64(0)
        while left:
            at, left = WORD_BITS * word + trailing_zeros(left), without_lowest_bit(left)
            prefetch(blocks.coarse_by_ad, (BLOCK * block + at) * blocks.coarse_by_ad.shape[2])
            prefetch(blocks.terms, 8 * ((blocks.terms.shape[1] * block + PAIRS) * BLOCK + at))


@inline
def _find_some_ceilings(
    weights: FmWeights,
    blocks: Blocks,
    block: int,
    L: float,
    P: float,
    N: float,
    norm: float,
    words: Words,
    scratch: SearchScratch,
) -> None:
    """As `_find_all_ceilings`, for only the ads that are marked in the block's words."""
    coarse, terms, unit = blocks.coarse_by_ad[block], blocks.terms[block], norm * blocks.bounds[block, STEP]
    for word in range(len(words)):
        left = words[word]
        while left:
            at, left = WORD_BITS * word + trailing_zeros(left), without_lowest_bit(left)
            pairs = P + terms[PAIRS, at] + unit * _coarse_dot(coarse[at], scratch.direction)
            if weights.normalize:
                scratch.ceilings[at] = margin(weights, L + terms[LINEAR, at], pairs, N + terms[SQUARES, at])
            else:
                scratch.ceilings[at] = weights.w0 + L + pairs


@inline
def _reaching(ceilings: Doubles, first: int, too_low: float) -> np.uint64:
    """A word of a bitmap: the ads from `first` on whose ceilings are not too low."""
    word = np.uint64(0)
    for bit in range(WORD_BITS):
        word |= np.uint64(not ceilings[np.uint64(first + bit)] < too_low) << np.uint64(bit)
    return word


@inline
def _queue_all(order: Ints, first: int, word: np.uint64, survivors: WritableInts, waiting: int) -> int:
    """Add the positions that a word marks, from `first` on, to those that wait, and return their new count."""
    while word:
        survivors[waiting], word = first + trailing_zeros(word), without_lowest_bit(word)
        prefetch(order, 4 * survivors[waiting])
        waiting += 1
    return waiting


@inline
def _score_survivors(
    weights: FmWeights, link: Link, ads: Ads, bids: Doubles, context: Doubles, survivors: WritableInts, heap: Heap
) -> int:
    """`survivors` holds positions, and then their ads. Returns the work that it took."""
    for at in range(len(survivors)):
        survivors[at] = ads.values.order[survivors[at]]
        prefetch_sums(ads.ad_sums, survivors[at])
        prefetch(bids, 8 * survivors[at] if len(bids) else 0)
    kept = 0
    for at in range(len(survivors)):
        p = probability(link, ad_margin(weights, context, ads.ad_sums[survivors[at]]))
        kept += keep_if_better(heap, bids, survivors[at], p)
    return len(survivors) * (_WORK_A_SURVIVOR + len(context)) + kept * _WORK_A_KEPT_AD


@kernel
def search_slice(
    search: Annotated[_Search, _SEARCH_ADDRESS],
    context: Doubles,
    qualifying: QualifyingAds,
    bids: Doubles,
    heap: Heap,
    next_block: int,
    is_rough: bool,
) -> int:
    """Search from a block for a short while, and return the block to go on from. With `bids`, it ranks by value.

    A rough search may keep an ad's ceiling in place of its score, which spares the wait for its sums.
    """
    weights, link, ads, scratch = search.weights, search.link, search.ads, search.scratch
    s_c, by_value = context[VECTOR:], len(bids) > 0
    norm = math.sqrt(dot(s_c, s_c)) + 1e-150
    spread = 0.0
    for factor in range(len(s_c)):
        scratch.direction[factor] = s_c[factor] / norm
        spread += abs(s_c[factor])
    # Each byte is off by half a step at most, and each float32 operation by a share of the largest sum.
    error_in_steps = spread * (0.5 + COARSE_MAX * (len(s_c) + 2) * _FLOAT32_SLACK)

    # Then one comparison with `least` rules out nearly every ad, bid and all.
    is_plain = not (weights.normalize or link.probit)
    least = _least_margin(link, heap, by_value)
    # Once a margin is known to be too low for a bid, so is every lower one, from then on.
    work, waiting, too_low = 0, 0, -math.inf
    while True:
        is_over = next_block >= len(ads.blocks.bounds) or work >= _WORK_A_SLICE
        if waiting >= _SURVIVORS_AT_ONCE or is_over:
            work += _score_survivors(weights, link, ads, bids, context, scratch.survivors[:waiting], heap)
            waiting, least = 0, _least_margin(link, heap, by_value)
        if is_over:
            return next_block
        block, next_block, work = next_block, next_block + 1, work + _WORK_A_BLOCK
        first_word, end_word = _BLOCK_WORDS * block, min(_BLOCK_WORDS * next_block, len(qualifying.bitmap))
        any_ad = np.uint64(0)
        for word in range(first_word, end_word):
            any_ad |= qualifying.bitmap[word]
        if not any_ad:
            continue

        bounds = ads.blocks.bounds[block]
        most_bid, too_low = (bounds[MAX_BID], -math.inf) if by_value else (1.0, too_low)
        most_dot = norm * bounds[MAX_NORM]
        slack = _FLOAT64_SLACK * (abs(context[LINEAR]) + abs(context[PAIRS]) + bounds[MAGNITUDE] + most_dot)
        L, P, N = context[LINEAR] + slack, context[PAIRS] + slack, context[SQUARES]
        most_L, most_P = L + bounds[MAX_LINEAR], P + bounds[MAX_PAIRS] + most_dot
        bound = _block_bound(weights, most_L, most_P, N + bounds[MIN_SQUARES], N + bounds[MAX_SQUARES])
        if is_plain and not by_value:
            if bound < least:
                continue
        elif bound < too_low or _cannot_enter(link, bound, most_bid, heap):
            too_low = max(too_low, bound)
            continue

        words, count = scratch.words[: end_word - first_word], 0
        for word in range(len(words)):
            words[word], of_word = qualifying_word(ads.values, qualifying, first_word + word)
            count, work = count + count_bits(words[word]), work + of_word
        P += error_in_steps * bounds[STEP]
        if count > _FEW:
            work += _WORK_A_FACTOR * len(s_c) + BLOCK
            _find_all_dots(ads.blocks.coarse[block], scratch.direction, scratch.dots)
            if is_plain:
                biases, unit = ads.blocks.biases[block, np.int64(by_value)], norm * bounds[STEP]
                for word in range(len(words)):
                    if waiting >= 2 * _SURVIVORS_AT_ONCE:  # As at the start, when `least` is still far too low.
                        work += _score_survivors(weights, link, ads, bids, context, scratch.survivors[:waiting], heap)
                        waiting, least = 0, _least_margin(link, heap, by_value)
                    first, of_ad = WORD_BITS * word, least - weights.w0 - L - P
                    left = words[word] & _reaching_roughly(biases, scratch.dots, unit, first, of_ad)
                    if not is_rough:
                        waiting = _queue_all(ads.values.order, BLOCK * block + first, left, scratch.survivors, waiting)
                    while is_rough and left:
                        at, left = first + trailing_zeros(left), without_lowest_bit(left)
                        ceiling = weights.w0 + L + P + ads.blocks.biases[block, 0, at] + unit * scratch.dots[at]
                        p, work = probability(link, ceiling + 1e-9), work + _WORK_A_CEILING
                        if p * (ads.blocks.terms[block, BID, at] if by_value else 1.0) >= heap[0].value:
                            keep_if_better(heap, bids, ads.values.order[BLOCK * block + at], p)
                            work += _WORK_A_KEPT_AD
                if is_rough:
                    least = _least_margin(link, heap, by_value)
                continue
            _find_all_ceilings(weights, ads.blocks, block, L, P, N, norm, scratch)
        else:
            work += count * (_WORK_A_CEILING + len(s_c))
            # Blocks of like bounds stand together, so the search will most likely need the next ones too.
            later = qualifying.bitmap[first_word + _BLOCKS_AHEAD * _BLOCK_WORDS :][:_BLOCK_WORDS]
            _prefetch_some(ads.blocks, block, words)
            _prefetch_some(ads.blocks, block + _BLOCKS_AHEAD, later)
            _find_some_ceilings(weights, ads.blocks, block, L, P, N, norm, words, scratch)

        for word in range(len(words)):
            left = words[word] & _reaching(scratch.ceilings, WORD_BITS * word, too_low) if count > _FEW else words[word]
            while left:
                at, left = WORD_BITS * word + trailing_zeros(left), without_lowest_bit(left)
                ceiling = scratch.ceilings[at]
                if ceiling < too_low:
                    continue
                work += _WORK_A_CEILING
                if _cannot_enter(link, ceiling, most_bid, heap):
                    too_low = ceiling
                elif not (by_value and _cannot_enter(link, ceiling, ads.blocks.terms[block, BID, at], heap)):
                    scratch.survivors[waiting], waiting = BLOCK * block + at, waiting + 1
                    prefetch(ads.values.order, 4 * (BLOCK * block + at))
