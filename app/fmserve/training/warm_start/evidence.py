"""How many impressions stand behind each row of a model, which is all that a warm start needs beside the weights.

It is kept as a logarithm in the last ten bits of the row's w. That moves a weight by about a ten-thousandth of itself
at most, far less than it is known to, and leaves the file with the size and the format of any other.
"""

import numpy as np
from numpy.typing import NDArray

_MASK = np.uint32((1 << 10) - 1)
_LEAST = 1 / 8  # Code 1 stands for this, and code 0 for none.
_CODES_PER_DOUBLING = 24
_SMALLEST_WEIGHT = np.float32(1e-20)  # Zero with some last bits set is subnormal, which is slow on some processors.


def with_evidence(w: NDArray[np.float32], evidence: NDArray[np.float64]) -> NDArray[np.float32]:
    exact = 1 + _CODES_PER_DOUBLING * np.log2(np.maximum(evidence, _LEAST) / _LEAST)
    # Rounding at random lets evidence fade by less than one code a step.
    random = np.random.default_rng(int(w.view(np.uint32).sum()))
    codes = np.where(evidence < _LEAST, 0, np.minimum(exact + random.random(len(w)), _MASK)).astype(np.uint32)
    normal = np.where((codes > 0) & (np.abs(w) < _SMALLEST_WEIGHT), _SMALLEST_WEIGHT, w)
    return (normal.view(np.uint32) & ~_MASK | codes).view(np.float32)


def read_evidence(w: NDArray[np.float32]) -> NDArray[np.float32]:
    codes = (w.view(np.uint32) & _MASK).astype(np.float32)
    return np.where(codes > 0, _LEAST * np.exp2((codes - 1) / _CODES_PER_DOUBLING), 0).astype(np.float32)
