"""The field-aware model in plain NumPy and float64. Property tests hold the kernel to this.

    φ = w0 + √q Σᵢ wᵢxᵢ + q Σᵢ<ⱼ (v_i,f(j) · v_j,f(i)) xᵢxⱼ

Entry i is in field f(i), and has a vector for each field that it may meet. q is 1, or 1 / Σ xᵢ² under libffm's and
xLearn's normalisation. An entry in a field past the model's last is in no pair.
"""

import math
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fmserve.models.ffm.equation import FfmWeights
from fmserve.models.fm.reference import scale


def field_numbers(weights: FfmWeights, entries: NDArray[np.void]) -> NDArray[np.int32]:
    """f(i), or −1 for an entry that is in no pair."""
    fields = entries["field"]
    is_known = (entries["row"] >= 0) & (fields >= 0) & (fields < len(weights.field_numbers))
    return np.where(is_known, weights.field_numbers[np.where(is_known, fields, 0)], -1)


def margin(weights: FfmWeights, entries: NDArray[np.void]) -> float:
    q = scale(float(entries["x"] @ entries["x"]), weights.normalize)
    entries = entries[entries["row"] >= 0]
    row, x, f = entries["row"], entries["x"], field_numbers(weights, entries)
    pairs = sum(
        weights.V[row[i], f[j]].astype(np.float64) @ weights.V[row[j], f[i]] * x[i] * x[j]
        for i, j in combinations(np.flatnonzero(f >= 0), 2)
    )
    return float(weights.w0 + math.sqrt(q) * (weights.w[row] @ x) + q * pairs)
