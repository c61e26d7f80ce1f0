"""The factorization machine, compiled.

    φ(x) = w0 + Σᵢ wᵢxᵢ + Σᵢ<ⱼ (vᵢ·vⱼ) xᵢxⱼ        over a row's entries i and j

A row is a context c and an ad a. Each part is summed once, into

    L = Σ wᵢxᵢ        s = Σ vᵢxᵢ        P = its own pairs        N = Σ xᵢ²

and then φ = w0 + √q (L_c + L_a) + q² (P_c + P_a + s_c·s_a), where q is 1, or 1 / (N_c + N_a) under xLearn's
normalisation. P adds each entry's product with the s of the entries before it. That costs the same O(k) an entry as
½ [(Σ vx)² − Σ (vx)²], and has no squares to cancel when one x is large. Every sum is in float64.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from fmserve.features.entries import FILL_SLOTS, Entries, EntryArray, end_of_parts
from fmserve.kernels.by_address import address_type
from fmserve.kernels.compiling import (
    Doubles,
    FloatMatrix,
    Floats,
    Longs,
    WritableDoubleMatrix,
    WritableDoubles,
    inline,
    kernel,
)
from fmserve.kernels.intrinsics import prefetch
from fmserve.kernels.simd import store, total, vector_makers

LINEAR, PAIRS, SQUARES, VECTOR = range(4)  # A part's sums are L, P and N, then s.
_CONTEXT, _AD, SCRATCH_ROWS = 0, FILL_SLOTS + 1, FILL_SLOTS + 2  # Between the first two is a row for each fill slot.
_ENTRIES_AHEAD = 48
_VECTOR_WIDTH = 16
splat, load = vector_makers(np.float64, _VECTOR_WIDTH)


class FmWeights(NamedTuple):
    w0: float
    w: Floats
    V: FloatMatrix
    normalize: bool


WEIGHTS_ADDRESS = address_type(FmWeights)
WeightsAddress = Annotated[FmWeights, WEIGHTS_ADDRESS]


@inline
def sum_part(weights: FmWeights, entries: EntryArray, start: int, end: int, sums: WritableDoubles) -> None:
    items = entries[start:end]
    L, P, N = 0.0, 0.0, 0.0
    for i in range(len(items)):
        row, x = items[i].row, items[i].x
        N += x * x
        if row >= 0:
            L += weights.w[np.uint32(row)] * x
    k = len(sums) - VECTOR
    for l in range(0, k, _VECTOR_WIDTH):
        s_l = P_l = splat(0.0)
        for i in range(len(items)):
            row, x = items[i].row, items[i].x
            if row >= 0:
                vx = load(weights.V, row * k + l, k - l) * splat(x)
                P_l, s_l = P_l + s_l * vx, s_l + vx
        store(sums, VECTOR + l, k - l, s_l)
        P += total(P_l)
    sums[LINEAR], sums[PAIRS], sums[SQUARES] = L, P, N


@inline
def dot(s_c: Doubles, s_a: Doubles) -> float:
    products = splat(0.0)
    for l in range(0, len(s_c), _VECTOR_WIDTH):
        products = products + load(s_c, l, len(s_c) - l) * load(s_a, l, len(s_c) - l)
    return total(products)


@inline
def margin(weights: FmWeights, L: float, P: float, N: float) -> float:
    """φ, from the sums over a whole row."""
    if weights.normalize and N > 0:
        N = max(N, 1e-150)  # Keeps N² from becoming 0.
        return weights.w0 + L / math.sqrt(N) + P / (N * N)
    return weights.w0 + L + P


@inline
def ad_margin(weights: FmWeights, context: Doubles, ad: Doubles) -> float:
    pairs = context[PAIRS] + ad[PAIRS] + dot(context[VECTOR:], ad[VECTOR:])
    return margin(weights, context[LINEAR] + ad[LINEAR], pairs, context[SQUARES] + ad[SQUARES])


@inline
def _add_sums(context: Doubles, sums: WritableDoubles) -> None:
    """Make `sums` those of both parts together."""
    sums[PAIRS] += dot(context[VECTOR:], sums[VECTOR:])
    for at in range(0, len(sums), _VECTOR_WIDTH):
        store(sums, at, len(sums) - at, load(sums, at, len(sums) - at) + load(context, at, len(sums) - at))


@inline
def prefetch_weights(weights: FmWeights, entries: EntryArray, start: int, end: int) -> None:
    row_bytes = 4 * weights.V.shape[1]
    for i in range(start, end):
        prefetch(weights.w, 4 * entries[i].row)
        prefetch(weights.V, row_bytes * entries[i].row)
        prefetch(weights.V, row_bytes * entries[i].row + row_bytes - 1)


@inline
def prefetch_part(weights: FmWeights, entries: Entries, part: int, ad_width: int) -> None:
    """Its kept sums if it has them, and otherwise its weights."""
    if entries.parts[part].is_summed:
        for at in range(0, ad_width, 8):
            prefetch(entries.ad_sums, 8 * (entries.parts[part].sums_at + at))
    else:
        prefetch_weights(weights, entries.items, entries.part_starts[part], entries.part_starts[part + 1])


@kernel
def find_margins(
    weights: WeightsAddress, scratch: WritableDoubleMatrix, entries: Entries, requests: int, margins: WritableDoubles
) -> int:
    """Write every request's margins, one after another, and return how many there are."""
    starts, width = entries.part_starts, scratch.shape[1]
    parts = end_of_parts(entries, requests - 1) if requests else 0
    rows, fetched = 0, 0
    for request in range(requests):
        context = entries.requests[request].first_part
        for index in range(context, end_of_parts(entries, request)):
            part, end = entries.parts[index], starts[index + 1]
            while fetched < parts and starts[fetched] <= end + _ENTRIES_AHEAD:
                prefetch_part(weights, entries, fetched, width)
                fetched += 1
            own = scratch[_CONTEXT if index == context else _AD]
            if part.sums_at:
                own = entries.ad_sums[part.sums_at : part.sums_at + width]
            if not part.is_summed:
                sum_part(weights, entries.items, starts[index], end - part.fill_count, own)
            if part.fill_count:
                sum_part(weights, entries.items, end - part.fill_count, end, scratch[part.fill_slot])
                _add_sums(scratch[_CONTEXT], scratch[part.fill_slot])
            if index != context:
                margins[rows] = ad_margin(weights, scratch[part.fill_slot], own)
                rows += 1
    return rows


@kernel
def sum_vectors(weights: WeightsAddress, entries: EntryArray, groups: Longs, s: WritableDoubleMatrix) -> None:
    """Add each entry's vx to the s of its group. They all have rows."""
    prefetch_weights(weights, entries, 0, len(entries))
    for i in range(len(entries)):
        for l in range(s.shape[1]):
            s[groups[i], l] += weights.V[entries[i].row, l] * entries[i].x


@kernel
def find_terms(
    weights: WeightsAddress,
    entries: EntryArray,
    groups: Longs,
    q: float,
    s: WritableDoubleMatrix,
    linear: WritableDoubles,
    pairs: WritableDoubleMatrix,
) -> None:
    """One row's terms of φ, by groups of its entries, which all have rows. The last three arrays start as zeros."""
    k = s.shape[1]
    prefetch_weights(weights, entries, 0, len(entries))
    for i in range(len(entries)):
        row, x, group = entries[i].row, entries[i].x, groups[i]
        linear[group] += math.sqrt(q) * weights.w[row] * x
        for l in range(0, k, _VECTOR_WIDTH):
            vx, s_l = load(weights.V, row * k + l, k - l) * splat(q * x), load(s, group * k + l, k - l)
            pairs[group, group] += total(s_l * vx)
            store(s, group * k + l, k - l, s_l + vx)
    for one in range(len(s)):
        for other in range(one + 1, len(s)):
            pairs[one, other] = dot(s[one], s[other])
