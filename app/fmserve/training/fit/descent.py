"""AdaGrad on  Σ log loss + ½ Σ λⱼ (wⱼ − mⱼ)² + ½ Σ μⱼ ‖vⱼ − cⱼ‖²,  one row at a time.

    φ = w0 + Σ wⱼxⱼ + ½ Σₗ [sₗ² − Σⱼ (vⱼₗxⱼ)²]      sₗ = Σⱼ vⱼₗxⱼ      g = ∂loss/∂φ = n p − y
    ∂loss/∂wⱼ = g xⱼ                                ∂loss/∂vⱼₗ = g xⱼ (sₗ − vⱼₗxⱼ)

A row stands for n impressions with y clicks. The centres m and c are zero, except in a warm start. A feature pays its
penalties λ and μ in equal shares over the rows that it is in, so a rare one is held closer to its centre than a common
one. Each weight's step is divided by the root of G, the sum of its squared gradients so far.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import (
    Doubles,
    FloatMatrix,
    Floats,
    Ints,
    Longs,
    WritableDoubleMatrix,
    WritableDoubles,
    WritableFloats,
    inline,
    kernel,
    read_only,
)
from fmserve.kernels.intrinsics import prefetch
from fmserve.kernels.simd import sqrt, store, total_by_pairs, vector_makers

VECTOR_WIDTH = 8
splat, load = vector_makers(np.float32, VECTOR_WIDTH)

# A feature's floats in `Parameters.linear`. A PULL is the share of a penalty that each of its entries pays.
W, W_G, W_PULL, V_PULL = range(4)
LINEAR_WIDTH = 4
# A feature's floats in `Parameters.factors` come in blocks of one cache line: eight factors, then their G.
BLOCK = 2 * VECTOR_WIDTH


class Examples(NamedTuple):
    """Row i has the entries from `starts[i]` to `starts[i + 1]`."""

    starts: Longs
    features: Ints
    x: Floats  # Empty if every x is 1.

    @classmethod
    def of(cls, starts: NDArray[Any], features: NDArray[Any], x: NDArray[Any]) -> Self:
        return cls(read_only(starts, np.int64), read_only(features, np.int32), read_only(x, np.float32))


class Parameters(NamedTuple):
    bias: WritableDoubles  # w0 and its G.
    linear: WritableFloats
    factors: WritableFloats
    sums: WritableFloats  # Room for one row's s: k floats, rounded up to whole Vectors.
    # Added at each step, so that a fading factor never becomes subnormal, which is many times slower on some
    # processors. It is zero past k: any other value there would grow into a factor that the model does not keep.
    floors: WritableFloats


class Objective(NamedTuple):
    targets: Floats  # Each row's n and y.
    w_centres: Floats  # Empty if every centre is zero.
    v_centres: Floats  # As many for each feature as there are `sums`.
    w_step: float
    v_step: float


@inline
def _x(rows: Examples, entry: int) -> np.float32:
    return np.float32(rows.x[entry] if len(rows.x) else 1)


@inline
def _margin(rows: Examples, start: int, end: int, parameters: Parameters) -> float:
    """φ of a run of entries. Leaves their s in `sums`."""
    phi = np.float32(0)
    for entry in range(start, end):
        phi += parameters.linear[np.uint64(LINEAR_WIDTH * rows.features[entry] + W)] * _x(rows, entry)
    width = 2 * len(parameters.sums)
    for factor in range(0, len(parameters.sums), VECTOR_WIDTH):
        s = squares = splat(0)
        for entry in range(start, end):
            vx = load(parameters.factors, width * rows.features[entry] + 2 * factor, None) * splat(_x(rows, entry))
            s, squares = s + vx, squares + vx * vx
        store(parameters.sums, factor, None, s)
        phi += np.float32(0.5) * total_by_pairs(s * s - squares)
    return float(parameters.bias[0] + phi)


@inline
def _step(rows: Examples, start: int, end: int, g: np.float32, objective: Objective, parameters: Parameters) -> None:
    bias, linear, factors, sums, floors = parameters
    w_step, v_step = np.float32(objective.w_step), splat(objective.v_step)
    has_centres = len(objective.w_centres) > 0
    bias[1] += g * g
    bias[0] -= w_step * g / math.sqrt(bias[1])
    for entry in range(start, end):
        feature, x = rows.features[entry], _x(rows, entry)
        at = LINEAR_WIDTH * feature
        w, v_pull = linear[np.uint64(at + W)], splat(linear[np.uint64(at + V_PULL)])
        w_offset = w - objective.w_centres[np.uint64(feature)] if has_centres else w
        gradient = g * x + linear[np.uint64(at + W_PULL)] * w_offset
        G = linear[np.uint64(at + W_G)] + gradient * gradient
        linear[np.uint64(at + W)], linear[np.uint64(at + W_G)] = w - w_step * gradient / np.sqrt(G), G
        for factor in range(0, len(sums), VECTOR_WIDTH):
            at = 2 * (len(sums) * feature + factor)
            v = load(factors, at, None)
            v_offset = v - load(objective.v_centres, len(sums) * feature + factor, None) if has_centres else v
            gradients = splat(g * x) * (load(sums, factor, None) - v * splat(x)) + v_pull * v_offset
            Gs = load(factors, at + VECTOR_WIDTH, None) + gradients * gradients
            store(factors, at, None, v - v_step * gradients / sqrt(Gs) + load(floors, factor, None))
            store(factors, at + VECTOR_WIDTH, None, Gs)


@inline
def _fetch_ahead(rows: Examples, order: Longs, index: int, parameters: Parameters) -> None:
    """Shuffled rows miss the cache three times in turn: for their start, for their entries, and for their weights."""
    if index + 8 >= len(order):
        return
    prefetch(rows.starts, 8 * order[index + 8])
    row = order[index + 4]
    for entry in range(rows.starts[row], rows.starts[row + 1] + 15, 16):
        prefetch(rows.features, 4 * entry)
        if len(rows.x):
            prefetch(rows.x, 4 * entry)
    row = order[index + 1]
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        feature = rows.features[np.uint64(entry)]
        prefetch(parameters.linear, 4 * LINEAR_WIDTH * feature)
        for factor in range(0, len(parameters.sums), VECTOR_WIDTH):
            prefetch(parameters.factors, 8 * (len(parameters.sums) * feature + factor))


@inline
def _fetch_objective_ahead(rows: Examples, order: Longs, index: int, objective: Objective, width: int) -> None:
    if index + 8 >= len(order):
        return
    prefetch(objective.targets, 8 * order[index + 8])
    if len(objective.w_centres):
        row = order[index + 1]
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            prefetch(objective.w_centres, 4 * rows.features[np.uint64(entry)])
            prefetch(objective.v_centres, 4 * width * rows.features[np.uint64(entry)])


@kernel
def descend(rows: Examples, order: Longs, objective: Objective, parameters: Parameters) -> None:
    for index in range(len(order)):
        _fetch_ahead(rows, order, index, parameters)
        _fetch_objective_ahead(rows, order, index, objective, len(parameters.sums))
        row = order[index]
        start, end = rows.starts[row], rows.starts[row + 1]
        p = 1 / (1 + math.exp(-_margin(rows, start, end, parameters)))
        g = np.float32(objective.targets[2 * row] * p - objective.targets[2 * row + 1])
        _step(rows, start, end, g, objective, parameters)


@kernel
def find_margins(rows: Examples, order: Longs, parameters: Parameters, margins: WritableDoubles) -> None:
    for index in range(len(order)):
        _fetch_ahead(rows, order, index, parameters)
        margins[index] = _margin(rows, rows.starts[order[index]], rows.starts[order[index] + 1], parameters)


@kernel
def add_by_feature(rows: Examples, order: Longs, amounts: Doubles, totals: WritableDoubles) -> None:
    """Add `amounts[i]` to each feature of row `order[i]`."""
    for index in range(len(order)):
        for entry in range(rows.starts[order[index]], rows.starts[order[index] + 1]):
            totals[rows.features[entry]] += amounts[index]


@kernel
def add_curvatures(
    rows: Examples,
    amounts: Doubles,
    V: FloatMatrix,
    s: WritableDoubles,
    totals: WritableDoubleMatrix,
    pair_terms: WritableFloats,
) -> None:
    """Add `amounts[row]` times (∂φ/∂w)², and times ‖∂φ/∂v‖², to each feature of each row. `s` is scratch.

    Also write what V adds to each row's φ.
    """
    k = V.shape[1]
    for row in range(len(amounts)):
        for factor in range(k):
            s[factor] = 0
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            for factor in range(k):
                s[factor] += V[rows.features[entry], factor] * _x(rows, entry)
        pairs = 0.0
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            feature, x, squares = rows.features[entry], _x(rows, entry), 0.0
            for factor in range(k):
                others = s[factor] - V[feature, factor] * x
                squares, pairs = squares + others * others, pairs + others * V[feature, factor] * x
            totals[feature, 0] += amounts[row] * x * x
            totals[feature, 1] += amounts[row] * x * x * squares
        pair_terms[row] = pairs / 2


@kernel
def blend(average: WritableFloats, latest: Floats, share: float) -> None:
    for index in range(len(average)):
        average[index] += np.float32(share) * (latest[index] - average[index])
