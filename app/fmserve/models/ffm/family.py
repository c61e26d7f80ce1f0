"""The field-aware factorization machine as a Family."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError, RequestError
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.models.family import AdScoring, Margins, MarginTerms, check_weights, sum_groups
from fmserve.models.ffm.equation import FfmWeights, find_margins
from fmserve.models.ffm.reference import field_numbers
from fmserve.models.fm.reference import linear_factors, scale

MAX_TABLE_SIZE = 1 << 22  # Of fields² × k, which each request's context fills.


class FieldAware:
    name: ClassVar[str] = "ffm"
    layout: ClassVar[Layout] = {
        "w": (np.float32, 1),
        "V": (np.float32, 3),
        "field_numbers": (np.int32, 1),  # One for each field of the vocabulary.
    }
    probe_tolerance: ClassVar[float] = 1e-7
    is_trainable: ClassVar[bool] = False
    ad_scoring: ClassVar[AdScoring] = "candidates"
    why_no_embeddings: ClassVar[str | None] = (
        "a field-aware model has a vector for each feature and field, and no one embedding of a feature"
    )
    ad_width = 0

    def __init__(self, arrays: Arrays, w0: float, normalize: bool, settings: Mapping[str, Any]) -> None:
        self._stored = FfmWeights(w0, arrays["w"], arrays["V"], arrays["field_numbers"], normalize)
        self.row_count, self._field_count, self._k = arrays["V"].shape
        self._table_size: int = self._field_count**2 * self._k

    @cached_property
    def weights(self) -> FfmWeights:
        if not self.numbered_fields:
            return self._stored
        return self._stored._replace(field_numbers=read_only(np.arange(self.numbered_fields), np.int32))

    @property
    def title(self) -> str:
        return f"field-aware factorization machine of {self._field_count:,} fields"

    @property
    def row_work(self) -> int:
        return 4 * self._table_size  # The table is float64, and is cleared, filled and read.

    @property
    def numbered_fields(self) -> int:
        return 0 if len(self._stored.field_numbers) else int(self._field_count)

    def check(self, field_count: int) -> None:
        w0, w, V, numbers, _ = self._stored
        check_weights(w0, w, V)
        if not 0 < self._table_size <= MAX_TABLE_SIZE:
            raise ModelError(
                f"a field-aware model's fields² × k is from 1 to {MAX_TABLE_SIZE:,}, "
                f"and this has {self._field_count:,} fields and k = {self._k:,}"
            )
        if len(numbers) != field_count or not ((numbers >= 0) & (numbers < self._field_count)).all():
            raise ModelError(f"each of its {field_count:,} named fields needs a number below {self._field_count:,}")

    def new_margins(self) -> Margins:
        return partial(find_margins, self.weights, np.empty((2, self._table_size)))

    def weight_factors(self, entries: NDArray[np.void], owners: NDArray[np.intp]) -> NDArray[np.float64]:
        return linear_factors(entries["x"], owners, self.weights.normalize)

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> MarginTerms:
        """All of a group's entries must be in one field."""
        _, w, V, _, normalize = self.weights
        q, count = scale(square_sum, normalize), len(np.bincount(groups))
        weights = np.sqrt(q) * sum_groups(w[entries["row"]] * entries["x"], groups, count)
        numbers = np.full(count, -1)
        numbers[groups] = field_numbers(self.weights, entries)
        sums, pairs = np.zeros((count, count, self._k)), np.zeros((count, count))
        for group in np.flatnonzero(numbers >= 0):
            members = entries[groups == group]
            towards = np.tensordot(members["x"], V[members["row"]], 1)
            sums[group] = towards[numbers] * (numbers >= 0)[:, None]
            own = V[members["row"], numbers[group]] * members["x"][:, None]
            pairs[group, group] = np.sum(own[1:] * own.cumsum(axis=0)[:-1])
        return MarginTerms(weights, q * (pairs + np.triu(np.einsum("abl,bal->ab", sums, sums), 1)))

    def embed(self, entries: NDArray[np.void], groups: NDArray[np.intp], count: int) -> NDArray[np.float64]:
        raise RequestError("a field-aware model has a vector for each pair of fields, so a field has no one embedding")
