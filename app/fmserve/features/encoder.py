"""What every encoder offers, and its faults in words."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import RequestError, TooLargeError
from fmserve.features import limits
from fmserve.features.entries import new_entries
from fmserve.features.text.pieces import READ_AHEAD, split_pieces
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import (
    ALL_CANDIDATES,
    WORKSPACE_ADDRESS,
    BesideAds,
    Capacity,
    ReadFault,
    new_workspace,
)
from fmserve.kernels.by_address import by_address
from fmserve.kernels.hash_table import ABSENT

Ignored = bytes  # The names that a model lacks, as a JSON list for the reply. It is empty if there are none.
Requests = TypeVar("Requests")

_CAUSES = {
    ReadFault.NOT_A_ROW: "expected an object of fields, or a list of [feature, x] pairs",
    ReadFault.NOT_A_LIST: "expected a list of rows, or an object of columns",
    ReadFault.NOT_A_COLUMN: "expected every column to be a list, with a value for each candidate",
    ReadFault.UNEQUAL_COLUMNS: "expected every column to have the length of the first",
    ReadFault.NOT_JSON: "expected valid JSON",
    ReadFault.NOT_A_PAIR: "expected a pair [feature, x], in which x is a number. Only a field-aware model without a "
    "vocabulary takes [field, row, x]",
    ReadFault.PATH_TOO_LONG: f"a nested field's name is past the limit of {limits.MAX_PATH_BYTES:,} bytes",
    ReadFault.NOT_A_NUMBER: "expected a finite number",
    ReadFault.NOT_A_ROW_NUMBER: "this model has no vocabulary, so a feature is a row number: a whole number, "
    "not negative, of up to 20 digits",
    ReadFault.NOT_A_NAME: 'this model has a vocabulary, so a feature is a name such as "field=value", not a row number',
    ReadFault.X_TOO_LARGE: f"the number is past the limit of ±{limits.MAX_X:,.0f}",
    ReadFault.EXPONENT_TOO_LARGE: f"the number's exponent or its digits are past the limit of {limits.MAX_EXPONENT}",
    ReadFault.TOO_DEEP: f"a value is nested past the limit of {limits.MAX_DEPTH} levels",
    ReadFault.SEVERAL_VALUES: "expected one value: this model's features are hashed, and its hasher took no lists",
    ReadFault.IN_BOTH: "this field is given in both `features` and a candidate",
    ReadFault.IN_CATALOG: "this field is given in both `features` and the catalog's ads",
}
_NOT_A_TRIPLE = "this model is field-aware: expected [field, row, x], in which the field and the row count from 0"
_LIMITS = {
    ReadFault.TOO_MANY_CANDIDATES: f"more than the limit of {limits.MAX_CANDIDATES:,} candidates",
    ReadFault.ROW_TOO_LONG: f"more than the limit of {limits.MAX_ROW_ENTRIES:,} entries in a row",
}


def ignored_names(ignored: Ignored) -> list[str | int]:
    return msgspec.json.decode(ignored, type=list[str | int]) if ignored else []


class CapacityError(TooLargeError):
    """A request did not fit its batch. One that does not fit `capacity_for` its own size is past the limit."""


class Encoded(msgspec.Struct, gc=False):
    """What became of the requests that an encoder took. Later batches do not change it."""

    rows: NDArray[np.int32]  # How many scores each gets. One that has a fault gets none.
    ignored: NDArray[np.uint8]  # A piece for each.
    ignoring: int  # How many of those that have no fault ignore something.
    faults: dict[int, RequestError]  # By the request's place among them.

    def ignored_by_request(self) -> list[Ignored]:
        return split_pieces(self.ignored, len(self.rows))

    def ignored_by_first(self) -> Ignored:
        """For a caller that sends one request at a time."""
        return split_pieces(self.ignored, 1)[0] if self.ignoring else b""


class Encoder(ABC, Generic[Requests]):
    """Turns requests into `entries`, which stays valid until the next call. For one thread at a time."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        row_count: int,
        capacity: Capacity,
        numbered_fields: int = 0,
        beside_ads: BesideAds | None = None,
        ad_width: int = 0,
    ) -> None:
        self.vocabulary = vocabulary
        self.workspace = space = new_workspace(vocabulary, row_count, capacity, numbered_fields, beside_ads, ad_width)
        self.workspace_address = by_address(space, WORKSPACE_ADDRESS)  # What kernels take.
        self.entries = new_entries(space.entries, space.part_starts, space.requests, space.parts, space.recent_ads.sums)
        self._rows, self._totals = space.requests["rows"], space.cursor[["ignored", "ignoring", "faults"]]

    @abstractmethod
    def encode(self, requests: Requests, most_rows: int) -> Encoded:
        """Take the first requests, until they make `most_rows` rows."""

    def _encoded(self, taken: int) -> Encoded:
        ignored_end, ignoring, fault_count = self._totals.item()
        names = self.workspace.ignored[: ignored_end + READ_AHEAD]
        encoded = Encoded(self._rows[:taken].copy(), names.copy(), ignoring, {})
        if fault_count:
            ignored = encoded.ignored_by_request()
            for request in self.workspace.requests["fault"][:taken].nonzero()[0].tolist():
                encoded.faults[request] = self._error(request, ignored[request])
        return encoded

    def _error(self, request: int, ignored: Ignored) -> RequestError:
        *_, fault, candidate, field, pair = self.workspace.requests[request].tolist()
        if fault == ReadFault.OVER_CAPACITY:
            cause = f"more than the limit of {limits.MAX_REQUEST_ENTRIES:,} entries in a request"
            return CapacityError(cause, (), "too_long")
        if fault == ReadFault.NOTHING_KNOWN:
            return RequestError(self._nothing_known(ignored))
        place: list[str | int] = ["features"] if candidate == ABSENT else ["candidates", candidate]
        if fault in (ReadFault.NOT_A_LIST, ReadFault.TOO_MANY_CANDIDATES) or candidate == ALL_CANDIDATES:
            place = ["candidates"]
        if fault in _LIMITS:
            return TooLargeError(_LIMITS[fault], place, "too_long")
        if fault == ReadFault.NOT_A_PAIR and self.workspace.numbered_fields:
            return RequestError(_NOT_A_TRIPLE, [*place, pair])
        if pair != ABSENT:
            named = "" if field == ABSENT else f" (field {self.vocabulary.field_name(field)!r})"
            return RequestError(_CAUSES[fault] + named, [*place, pair])
        return RequestError(_CAUSES[fault], place if field == ABSENT else [*place, self.vocabulary.field_name(field)])

    def _nothing_known(self, ignored: Ignored) -> str:
        given = ", ".join(repr(name)[:80] for name in ignored_names(ignored)[:10])
        if field_count := len(self.vocabulary.fields):
            fields = ", ".join(repr(self.vocabulary.field_name(field)) for field in range(min(field_count, 10)))
            return f"the model has none of these fields: {given}. Its fields include {fields}"
        form = "[field, row, x]" if self.workspace.numbered_fields else "[row, x] pairs"
        return (
            f"the model has none of these features: {given}. "
            f"It has no vocabulary, and takes {form} with rows below {self.workspace.row_count:,}"
        )
