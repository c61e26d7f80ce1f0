"""The field-aware model, compiled. `reference.py` has its equation.

A row is a context c and an ad a. The context is summed once, into its L = Σ wᵢxᵢ, its N = Σ xᵢ², its own pairs, and

    T[g, f] = Σ v_i,g xᵢ        over its entries i in field f

An entry j in field g then meets the whole context in one dot product, xⱼ (v_j · T[g]), which reads its vectors from end
to end. Every sum is in float64.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import Entries, EntryArray, end_of_parts
from fmserve.kernels.compiling import Floats, Ints, WritableDoubleMatrix, WritableDoubles, array_type, inline, kernel
from fmserve.kernels.intrinsics import prefetch
from fmserve.kernels.simd import store, total, vector_makers

_ENTRIES_AHEAD = 8
_LONG, _SHORT = 16, 4  # The widths of vectors for all of an entry's factors, and for those towards one field.
splat_long, load_long = vector_makers(np.float64, _LONG)
splat_short, load_short = vector_makers(np.float64, _SHORT)


class FfmWeights(NamedTuple):
    w0: float
    w: Floats
    V: Annotated[NDArray[np.float32], array_type(np.float32, 3)]  # [row, the other entry's field, factor]
    field_numbers: Ints  # For each field that an entry can have, its place in V.
    normalize: bool


@inline
def _field_number(weights: FfmWeights, entries: EntryArray, i: int) -> int:
    """−1 for an entry that is in no pair."""
    is_known = entries[i].row >= 0 and 0 <= entries[i].field < len(weights.field_numbers)
    return weights.field_numbers[entries[i].field] if is_known else -1


@inline
def _sum_linear(weights: FfmWeights, entries: EntryArray) -> tuple[float, float]:
    """L and N."""
    L, N = 0.0, 0.0
    for i in range(len(entries)):
        N += entries[i].x * entries[i].x
        if entries[i].row >= 0:
            L += weights.w[entries[i].row] * entries[i].x
    return L, N


@inline
def _meet_table(weights: FfmWeights, row: int, field: int, T: WritableDoubles) -> float:
    length = weights.V.shape[1] * weights.V.shape[2]
    whole, products = length - length % _LONG, splat_long(0.0)
    v, t = row * length, field * length
    for factor in range(0, whole, _LONG):
        products = products + load_long(weights.V, v + factor, None) * load_long(T, t + factor, None)
    return total(products + load_long(weights.V, v + whole, length - whole) * load_long(T, t + whole, length - whole))


@inline
def _fill_table(weights: FfmWeights, entries: EntryArray, T: WritableDoubles) -> float:
    """Write these entries' T, and return their own pairs. Each meets the T of those before it."""
    _, m, k = weights.V.shape
    for at in range(len(T)):
        T[at] = 0
    pairs = 0.0
    for i in range(len(entries)):
        row, x, f = entries[i].row, entries[i].x, _field_number(weights, entries, i)
        if f < 0:
            continue
        pairs += x * _meet_table(weights, row, f, T)
        for factor in range(0, k, _SHORT):
            for g in range(m):
                at, vector = (g * m + f) * k + factor, load_short(weights.V, (row * m + g) * k + factor, k - factor)
                store(T, at, k - factor, load_short(T, at, k - factor) + vector * splat_short(x))
    return pairs


@inline
def _sum_pairs(weights: FfmWeights, entries: EntryArray) -> float:
    """One by one, which for a few entries costs less than their T."""
    _, m, k = weights.V.shape
    pairs = splat_short(0.0)
    for i in range(len(entries)):
        f = _field_number(weights, entries, i)
        for factor in range(0, k if f >= 0 else 0, _SHORT):
            with_i = splat_short(0.0)
            for j in range(i):
                g = _field_number(weights, entries, j)
                if g >= 0:
                    v_i = load_short(weights.V, (entries[i].row * m + g) * k + factor, k - factor)
                    v_j = load_short(weights.V, (entries[j].row * m + f) * k + factor, k - factor)
                    with_i = with_i + v_i * v_j * splat_short(entries[j].x)
            pairs = pairs + with_i * splat_short(entries[i].x)
    return total(pairs)


@inline
def _prefetch_weights(weights: FfmWeights, row: int) -> None:
    row_bytes = 4 * weights.V.shape[1] * weights.V.shape[2]
    prefetch(weights.w, 4 * row)
    for offset in range(0, row_bytes + 63, 64):
        prefetch(weights.V, row * row_bytes + min(offset, row_bytes - 1))


@kernel
def find_margins(
    weights: FfmWeights, tables: WritableDoubleMatrix, entries: Entries, requests: int, margins: WritableDoubles
) -> int:
    """Write every request's margins, one after another, and return how many there are. `tables` is scratch."""
    starts, items, rows = entries.part_starts, entries.items, 0
    for request in range(requests):
        context, end = entries.requests[request].first_part, end_of_parts(entries, request)
        if end == context:
            continue
        shared = items[starts[context] : starts[context + 1]]
        for i in range(starts[context], min(starts[context + 1] + _ENTRIES_AHEAD, starts[end])):
            _prefetch_weights(weights, items[i].row)
        L_c, N_c = _sum_linear(weights, shared)
        P_c = _fill_table(weights, shared, tables[0])
        for part in range(context + 1, end):
            P = P_c
            for j in range(starts[part], starts[part + 1]):
                _prefetch_weights(weights, items[min(j + _ENTRIES_AHEAD, starts[end] - 1)].row)
                g = _field_number(weights, items, j)
                if g >= 0:
                    P += items[j].x * _meet_table(weights, items[j].row, g, tables[0])
            own = items[starts[part] : starts[part + 1]]
            P += (
                _sum_pairs(weights, own) if len(own) <= 2 * weights.V.shape[1] else _fill_table(weights, own, tables[1])
            )
            L, N = _sum_linear(weights, own)
            q = 1 / max(N_c + N, 1e-150) if weights.normalize and N_c + N > 0 else 1.0
            margins[rows] = weights.w0 + math.sqrt(q) * (L_c + L) + q * P
            rows += 1
    return rows
