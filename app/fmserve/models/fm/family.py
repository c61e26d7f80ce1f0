"""The factorization machine as a Family."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.kernels.by_address import by_address
from fmserve.kernels.compiling import Arrays, Layout
from fmserve.models.family import AdScoring, Margins, MarginTerms, check_weights
from fmserve.models.fm.equation import (
    SCRATCH_ROWS,
    VECTOR,
    WEIGHTS_ADDRESS,
    FmWeights,
    find_margins,
    find_terms,
    sum_vectors,
)
from fmserve.models.fm.reference import linear_factors, scale


class FactorizationMachine:
    name: ClassVar[str] = "fm"
    layout: ClassVar[Layout] = {"w": (np.float32, 1), "V": (np.float32, 2)}
    probe_tolerance: ClassVar[float] = 1e-7
    is_trainable: ClassVar[bool] = True
    ad_scoring: ClassVar[AdScoring] = "fm_bounds"
    why_no_embeddings: ClassVar[str | None] = None
    row_work = 0
    numbered_fields = 0

    def __init__(self, arrays: Arrays, w0: float, normalize: bool, settings: Mapping[str, Any]) -> None:
        self.weights = FmWeights(w0, arrays["w"], arrays["V"], normalize)

    @cached_property
    def weights_address(self) -> FmWeights:
        return by_address(self.weights, WEIGHTS_ADDRESS)

    @property
    def title(self) -> str:
        return "factorization machine" if self.weights.V.shape[1] else "linear model"

    @property
    def row_count(self) -> int:
        return len(self.weights.w)

    @property
    def ad_width(self) -> int:
        return VECTOR + int(self.weights.V.shape[1])

    def check(self, field_count: int) -> None:
        w0, w, V, _ = self.weights
        if V.ndim > 2:
            raise ModelError(f"V must have the shape [n, k], not {list(V.shape)}")
        check_weights(w0, w, V)

    def new_margins(self) -> Margins:
        return partial(find_margins, self.weights_address, np.empty((SCRATCH_ROWS, self.ad_width)))

    def weight_factors(self, entries: NDArray[np.void], owners: NDArray[np.intp]) -> NDArray[np.float64]:
        return linear_factors(entries["x"], owners, self.weights.normalize)

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> MarginTerms:
        count, q = max(groups.tolist(), default=-1) + 1, scale(square_sum, self.weights.normalize)
        terms = MarginTerms(np.zeros(count), np.zeros((count, count)))
        find_terms(self.weights_address, entries, groups, q, np.zeros((count, self.weights.V.shape[1])), *terms[:2])
        return terms

    def embed(self, entries: NDArray[np.void], groups: NDArray[np.intp], count: int) -> NDArray[np.float64]:
        sum_vectors(self.weights_address, entries, groups, vectors := np.zeros((count, self.weights.V.shape[1])))
        return vectors
