"""The FM on hashed features as a Family. Its vocabulary hashes, and gives each field at most one entry."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.features.entries import Entries
from fmserve.models.family import AdScoring, Margins, MarginTerms
from fmserve.models.fm.family import FactorizationMachine
from fmserve.models.hashed.collisions import new_row_table, subtract_collisions


class HashedFm(FactorizationMachine):
    name: ClassVar[str] = "hashed"
    is_trainable: ClassVar[bool] = False
    ad_scoring: ClassVar[AdScoring] = "hashed_fm_bounds"
    why_no_embeddings: ClassVar[str | None] = "this model hashes its features and keeps no list of them"

    @property
    def title(self) -> str:
        return f"{super().title} on hashed features"

    def check(self, field_count: int) -> None:
        super().check(field_count)
        if not field_count or self.weights.normalize:
            raise ModelError("a hashed model needs fields, and does not normalise its rows")

    def new_margins(self) -> Margins:
        find_plain_margins, table = super().new_margins(), new_row_table(self.weights.V)

        def find_margins(entries: Entries, requests: int, margins: NDArray[np.float64]) -> int:
            rows = find_plain_margins(entries, requests, margins)
            subtract_collisions(table, entries, requests, margins)
            return rows

        return find_margins

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> MarginTerms:
        terms = super().explain(entries, groups, square_sum)
        ones, others = np.nonzero(entries["row"][:, None] == entries["row"])
        terms.pairs[groups[ones], groups[others]] = 0
        return terms
