"""The factorization machine as a Family."""

from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.features.vocabulary import MAX_ROWS
from fmserve.kernels.compiling import Arrays, Layout
from fmserve.models.family import Margins, Terms, check_finite
from fmserve.models.fm.equation import FmWeights, find_margins
from fmserve.models.fm.reference import scale


class FactorizationMachine:
    layout: ClassVar[Layout] = {"w": (np.float32, 1), "V": (np.float32, 2)}

    def __init__(self, arrays: Arrays, w0: float, normalize: bool) -> None:
        self.weights = FmWeights(w0, arrays["w"], arrays["V"], normalize)
        self.row_count = len(arrays["w"])

    def check(self) -> None:
        w0, w, V, _ = self.weights
        if w.ndim != 1 or V.ndim != 2 or len(w) != len(V):
            raise ModelError(f"w must have the shape [n] and V [n, k], not {list(w.shape)} and {list(V.shape)}")
        if not 0 < len(w) <= MAX_ROWS:
            raise ModelError(f"a model has from 1 to {MAX_ROWS:,} rows, not {len(w):,}")
        if not np.isfinite(w0):
            raise ModelError(f"w0 is {w0}, and every weight must be finite")
        check_finite("w", w)
        check_finite("V", V)

    def new_margins(self) -> Margins:
        return partial(find_margins, self.weights, np.empty((2, self.weights.V.shape[1])))

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> Terms:
        _, w, V, normalize = self.weights
        q, sizes = scale(square_sum, normalize), np.bincount(groups)
        weights = np.sqrt(q) * np.bincount(groups, w[entries["row"]] * entries["x"])
        sums, own_pairs = np.zeros((len(sizes), V.shape[1])), np.zeros(len(sizes))
        for group, vector in zip(groups, q * (V[entries["row"]] * entries["x"][:, None]), strict=True):
            own_pairs[group] += sums[group] @ vector
            sums[group] += vector
        products = (np.triu(sums @ sums.T, 1) + np.diag(own_pairs)).tolist()
        pairs = {
            (one, other): products[one][other]
            for one in range(len(sizes) if V.shape[1] else 0)
            for other in range(one if sizes[one] > 1 else one + 1, len(sizes))
        }
        return Terms(weights, pairs)
