"""The exact best ads for one context, without scoring most of them.

An ad is passed over only when an upper bound on its value is below that of the worst ad kept. Bounds come in two
steps: one for a whole block, by Cauchy-Schwarz, then one for each ad, from its vector rounded to bytes plus the most
that rounding can have cost. Whatever survives is scored in float64, by the code that scores `ads`.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import (
    Bytes,
    Doubles,
    Ints,
    Longs,
    WritableDoubles,
    WritableFloats,
    array_type,
    inline,
    kernel,
)
from fmserve.models.fm.equation import FmWeights, dot, margin
from fmserve.models.link import Link, probability
from fmserve.ranking.scoring import ad_probability
from fmserve.ranking.table import (
    BID,
    BLOCK,
    COARSE_MAX,
    LINEAR,
    MAGNITUDE,
    MAX_BID,
    MAX_LINEAR,
    MAX_NORM,
    MAX_PAIRS,
    MAX_SQUARES,
    MIN_SQUARES,
    PAIRS,
    SQUARES,
    STEP,
    UNROLL,
    VECTOR,
    AdTable,
)

# The value is negated, so that sorting puts the best first, and the earlier ad first among equals.
KEPT = np.dtype([("minus_value", "f8"), ("ad", "i8"), ("p", "f8")])
NOTHING = (math.inf, np.iinfo(np.int64).max, 0.0)
Heap = Annotated[NDArray[np.void], array_type(KEPT, writable=True)]

# Bounds are widened by these shares of what went into them, which covers rounding many times over.
_FLOAT64_SLACK = 1e-12
_FLOAT32_SLACK = 2e-7
# What one call does before it returns, in units of about a nanosecond. It is a fraction of a millisecond.
_WORK_A_SLICE = 300_000
_WORK_A_BOUND, _WORK_A_FACTOR, _WORK_A_SURVIVOR = 10, 12, 25


class AdFilter(NamedTuple):
    """Which ads may be returned."""

    codes: Ints
    code_starts: Longs
    clause_of_code: Bytes  # 0, or the number from 1 of the clause of `where` that this value meets.
    clauses: int
    excluded: Ints  # In rising order.


@inline
def _passes(ad_filter: AdFilter, ad: int) -> bool:
    if ad_filter.clauses:
        met = 1
        for at in range(ad_filter.code_starts[ad], ad_filter.code_starts[ad + 1]):
            met |= 1 << int(ad_filter.clause_of_code[ad_filter.codes[at]])
        if met != (2 << ad_filter.clauses) - 1:
            return False
    low, high = 0, len(ad_filter.excluded)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ad_filter.excluded[middle] < ad else (low, middle)
    return low == len(ad_filter.excluded) or bool(ad_filter.excluded[low] != ad)


@inline
def _is_worse(minus_value: float, ad: int, than_minus_value: float, than_ad: int) -> bool:
    return minus_value > than_minus_value or (minus_value == than_minus_value and ad > than_ad)


@inline
def _keep_if_better(heap: Heap, minus_value: float, ad: int, p: float) -> None:
    """Keep an ad if it beats the worst one kept, which is the heap's root."""
    if _is_worse(minus_value, ad, heap[0].minus_value, heap[0].ad):
        return
    at = 0
    while 2 * at + 1 < len(heap):
        left, right = heap[2 * at + 1], heap[min(2 * at + 2, len(heap) - 1)]
        child = 2 * at + 2 if _is_worse(right.minus_value, right.ad, left.minus_value, left.ad) else 2 * at + 1
        if not _is_worse(heap[child].minus_value, heap[child].ad, minus_value, ad):
            break
        heap[at] = heap[child]
        at = child
    heap[at].minus_value, heap[at].ad, heap[at].p = minus_value, ad, p


@inline
def _cannot_enter(link: Link, phi: float, bid: float, heap: Heap) -> bool:
    return bool(probability(link, phi) * bid * (1 + 1e-9) < -heap[0].minus_value)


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
def _coarse_dots(table: AdTable, block: int, direction: WritableFloats, dots: WritableFloats) -> None:
    coarse = table.coarse[block]
    for at in range(BLOCK):
        dots[at] = 0
    for factor in range(0, len(coarse), UNROLL):
        a, b, c, d = direction[factor], direction[factor + 1], direction[factor + 2], direction[factor + 3]
        w, x, y, z = coarse[factor], coarse[factor + 1], coarse[factor + 2], coarse[factor + 3]
        for at in range(BLOCK):
            dots[at] += a * np.float32(w[at]) + b * np.float32(x[at]) + c * np.float32(y[at]) + d * np.float32(z[at])


@kernel
def search_slice(
    weights: FmWeights,
    link: Link,
    table: AdTable,
    ad_filter: AdFilter,
    context: Doubles,
    by_value: bool,
    heap: Heap,
    block: int,
    floats: WritableFloats,
    ceilings: WritableDoubles,
) -> int:
    """Search from `block` for a short while, and return the next block. `floats` and `ceilings` are scratch."""
    s_c = context[VECTOR:]
    norm = math.sqrt(dot(s_c, s_c)) + 1e-150
    dots, direction = floats[:BLOCK], floats[BLOCK:]
    spread = 0.0
    for factor in range(len(s_c)):
        direction[factor] = s_c[factor] / norm
        spread += abs(s_c[factor])
    # Each byte is off by half a step at most, and each float32 operation by a share of the largest sum.
    error_in_steps = spread * (0.5 + COARSE_MAX * (len(s_c) + 2) * _FLOAT32_SLACK)

    # Once a margin is known to be too low for a bid, so is every lower one, from then on.
    work, too_low = 0, -math.inf
    while block < len(table.bounds) and work < _WORK_A_SLICE:
        bounds, terms = table.bounds[block], table.terms[block]
        block, work = block + 1, work + _WORK_A_BOUND
        most_bid, too_low = (bounds[MAX_BID], -math.inf) if by_value else (1.0, too_low)
        most_dot = norm * bounds[MAX_NORM]
        slack = _FLOAT64_SLACK * (abs(context[LINEAR]) + abs(context[PAIRS]) + bounds[MAGNITUDE] + most_dot)
        L, P, N = context[LINEAR] + slack, context[PAIRS] + slack, context[SQUARES]
        most_L, most_P = L + bounds[MAX_LINEAR], P + bounds[MAX_PAIRS] + most_dot
        bound = _block_bound(weights, most_L, most_P, N + bounds[MIN_SQUARES], N + bounds[MAX_SQUARES])
        if bound < too_low or _cannot_enter(link, bound, most_bid, heap):
            continue

        work += _WORK_A_FACTOR * len(s_c) + BLOCK
        _coarse_dots(table, block - 1, direction, dots)
        unit, P = norm * bounds[STEP], P + error_in_steps * bounds[STEP]
        linear, pairs, squares = terms[LINEAR], terms[PAIRS], terms[SQUARES]
        if weights.normalize:
            for at in range(BLOCK):
                ceilings[at] = margin(weights, L + linear[at], P + pairs[at] + unit * dots[at], N + squares[at])
        else:
            for at in range(BLOCK):
                ceilings[at] = weights.w0 + L + P + pairs[at] + unit * dots[at]
        ruled_out = 0
        for at in range(BLOCK):
            ruled_out += ceilings[at] < too_low
        if ruled_out == BLOCK:
            continue

        for at in range(min(BLOCK, len(table.sides) - (block - 1) * BLOCK)):
            if ceilings[at] < too_low:
                continue
            work += _WORK_A_SURVIVOR
            bid = terms[BID, at] if by_value else 1.0
            if _cannot_enter(link, ceilings[at], most_bid, heap):
                too_low = ceilings[at]
            elif not (by_value and _cannot_enter(link, ceilings[at], bid, heap)):
                ad = table.order[(block - 1) * BLOCK + at]
                if _passes(ad_filter, ad):
                    p = ad_probability(weights, link, context, table.sides, ad)
                    _keep_if_better(heap, -p * bid, ad, p)
    return block
