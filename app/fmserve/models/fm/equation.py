"""The factorization machine, compiled.

    φ(x) = w0 + Σᵢ wᵢxᵢ + Σᵢ<ⱼ (vᵢ·vⱼ) xᵢxⱼ        over a row's entries i and j

A row is a context c and an ad a. Each part is summed once, into

    L = Σ wᵢxᵢ        s = Σ vᵢxᵢ        P = its own pairs        N = Σ xᵢ²

and then φ = w0 + √q (L_c + L_a) + q² (P_c + P_a + s_c·s_a), where q is 1, or 1 / (N_c + N_a) under xLearn's
normalisation. P adds each entry's product with the s of the entries before it. That costs the same O(k) an entry as
½ [(Σ vx)² − Σ (vx)²], and has no squares to cancel when one x is large. Every sum is in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from fmserve.features.entries import Entries, EntryArray, end_of_parts
from fmserve.kernels.compiling import (
    Doubles,
    FloatMatrix,
    Floats,
    WritableDoubleMatrix,
    WritableDoubles,
    inline,
    kernel,
)
from fmserve.kernels.intrinsics import prefetch
from fmserve.kernels.simd import store, total, vector_makers

_ENTRIES_AHEAD = 48
_VECTOR_WIDTH = 16
splat, load = vector_makers(np.float64, _VECTOR_WIDTH)


class FmWeights(NamedTuple):
    w0: float
    w: Floats
    V: FloatMatrix
    normalize: bool


@inline
def sum_part(
    weights: FmWeights, entries: EntryArray, start: int, end: int, s: WritableDoubles
) -> tuple[float, float, float]:
    """Write one part's s, and return its L, P and N."""
    L, P, N = 0.0, 0.0, 0.0
    for i in range(start, end):
        row, x = entries[i].row, entries[i].x
        N += x * x
        if row >= 0:
            L += weights.w[row] * x
    k = len(s)
    for l in range(0, k, _VECTOR_WIDTH):
        s_l = P_l = splat(0.0)
        for i in range(start, end):
            row, x = entries[i].row, entries[i].x
            if row >= 0:
                vx = load(weights.V, row * k + l, k - l) * splat(x)
                P_l, s_l = P_l + s_l * vx, s_l + vx
        store(s, l, k - l, s_l)
        P += total(P_l)
    return L, P, N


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
def prefetch_weights(weights: FmWeights, entries: EntryArray, start: int, end: int) -> None:
    row_bytes = 4 * weights.V.shape[1]
    for i in range(start, end):
        prefetch(weights.w, 4 * entries[i].row)
        prefetch(weights.V, row_bytes * entries[i].row)
        prefetch(weights.V, row_bytes * entries[i].row + row_bytes - 1)


@kernel
def find_margins(
    weights: FmWeights, sums: WritableDoubleMatrix, entries: Entries, requests: int, margins: WritableDoubles
) -> int:
    """Write every request's margins, one after another, and return how many there are. `sums` is scratch."""
    s_c, s_a = sums[0], sums[1]
    starts, items = entries.part_starts, entries.items
    end = starts[end_of_parts(entries, requests - 1)] if requests else 0
    rows, fetched = 0, 0
    L_c, P_c, N_c = 0.0, 0.0, 0.0
    for request in range(requests):
        context = entries.requests[request].first_part
        for part in range(context, end_of_parts(entries, request)):
            ahead = min(starts[part + 1] + _ENTRIES_AHEAD, end)
            prefetch_weights(weights, items, fetched, ahead)
            fetched = ahead
            L, P, N = sum_part(weights, items, starts[part], starts[part + 1], s_c if part == context else s_a)
            if part == context:
                L_c, P_c, N_c = L, P, N
            else:
                margins[rows] = margin(weights, L_c + L, P_c + P + dot(s_c, s_a), N_c + N)
                rows += 1
    return rows
