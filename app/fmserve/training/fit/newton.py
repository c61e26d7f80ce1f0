"""Logistic regression, solved by Newton's method:  the least  Σ log loss + ½ Σ λⱼ (wⱼ − mⱼ)².

    φ = w0 + Σ wⱼxⱼ + offset      g = n p − y      h = n p (1 − p)      A = Xᵀ diag(h) X + diag(λ)

A row stands for n impressions with y clicks. Each step d solves A d = −gradient by conjugate gradients, which take one
pass over the rows for each product with A. There is no step size and no number of epochs to choose.

Vectors here have one number for each feature and then one for w0. Their products are summed by NumPy and not by BLAS,
whose result depends on its number of threads.
"""

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import Doubles, Longs, WritableDoubles, inline, kernel
from fmserve.training.fit.descent import Examples

Vector = NDArray[np.float64]


@inline
def _product(rows: Examples, row: int, vector: Doubles) -> float:
    total = vector[len(vector) - 1]
    if len(rows.x):
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            total += vector[np.uint32(rows.features[entry])] * rows.x[entry]
    else:
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            total += vector[np.uint32(rows.features[entry])]
    return float(total)


@inline
def _add_row(rows: Examples, row: int, amount: float, totals: WritableDoubles) -> None:
    totals[len(totals) - 1] += amount
    if len(rows.x):
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            totals[np.uint32(rows.features[entry])] += amount * rows.x[entry]
    else:
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            totals[np.uint32(rows.features[entry])] += amount


@kernel
def multiply(rows: Examples, chosen: Longs, vector: Doubles, products: WritableDoubles) -> None:
    """X times `vector`."""
    for index in range(len(chosen)):
        products[index] = _product(rows, chosen[index], vector)


@kernel
def add_derivatives(
    rows: Examples, chosen: Longs, g: Doubles, h: Doubles, gradient: WritableDoubles, diagonal: WritableDoubles
) -> None:
    """Add Xᵀ g, and the diagonal of Xᵀ diag(h) X."""
    for index in range(len(chosen)):
        row = chosen[index]
        _add_row(rows, row, g[index], gradient)
        diagonal[len(diagonal) - 1] += h[index]
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            diagonal[np.uint32(rows.features[entry])] += h[index] * (rows.x[entry] ** 2 if len(rows.x) else 1)


@kernel
def add_curvature_times(rows: Examples, chosen: Longs, h: Doubles, vector: Doubles, totals: WritableDoubles) -> None:
    """Add Xᵀ diag(h) X times `vector`."""
    for index in range(len(chosen)):
        _add_row(rows, chosen[index], h[index] * _product(rows, chosen[index], vector), totals)
