"""The model in plain NumPy and float64, as the paper writes it. Property tests hold the kernels equal to this.

φ(x) = w0 + Σᵢ wᵢxᵢ + ½ Σₗ [ (Σᵢ vᵢₗxᵢ)² − Σᵢ (vᵢₗxᵢ)² ]
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.models.fm.equation import FmWeights
from fmserve.models.link import Link, reference_probability


def predict(weights: FmWeights, link: Link, rows: ArrayLike, xs: ArrayLike) -> float:
    """The probability of one row's entries. An entry whose row of V is negative is unseen, and counts only in q."""
    i, x = np.asarray(rows, np.int64), np.asarray(xs, np.float64)
    q = scale(float(x @ x), weights.normalize)
    i, x = i[i >= 0], x[i >= 0]
    vx = weights.V[i] * x[:, None]
    linear = weights.w[i] @ x
    pairs = 0.5 * np.sum(vx.sum(axis=0) ** 2 - (vx**2).sum(axis=0))
    return reference_probability(link, weights.w0 + math.sqrt(q) * linear + q**2 * pairs)


def linear_factors(x: NDArray[np.float64], owners: NDArray[np.intp], normalize: bool) -> NDArray[np.float64]:
    """√q x for the entries of many rows. Entry i is in the row `owners[i]`."""
    return x / np.sqrt(np.maximum(np.bincount(owners, x * x), 1e-150))[owners] if normalize else x.copy()


def scale(square_sum: float, normalize: bool) -> float:
    """q, which is 1 except under xLearn's normalisation."""
    return 1 / max(square_sum, 1e-150) if normalize and square_sum > 0 else 1.0
