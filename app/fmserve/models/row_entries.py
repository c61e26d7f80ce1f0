"""One row as arrays, for the code that takes a score apart."""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.features.encoder import CapacityError, Ignored
from fmserve.features.json.encoder import SMALL_CAPACITY, JsonEncoder, JsonRows, capacity_for
from fmserve.features.text.values import SPARE
from fmserve.features.workspace import BesideAds, Capacity
from fmserve.models.model import Model
from fmserve.models.sent_values import values_as_sent

MAX_EXPLAINED_FIELDS = 200  # The pairs grow with its square.
_QUICK_WORK = 150_000


class KnownAd(NamedTuple):
    """A catalog's ad, as the rest of a row."""

    fields: dict[str, str | list[str]]
    as_candidates: msgspec.Raw  # A list of it alone, with only the fields that the model has.
    given_fields: NDArray[np.int32]  # The model's fields that the catalog gives, and `features` therefore may not.


class RowEntries(NamedTuple):
    """The entries that have a row of V. In a model that has no fields, each row number stands as one."""

    fields: NDArray[np.int32]
    items: NDArray[np.void]
    square_sum: float  # N, which counts the other entries too.
    unseen: list[tuple[str, str]]
    ignored: msgspec.Raw  # A JSON list.


def is_quick_to_inspect(model: Model, features: msgspec.Raw) -> bool:
    """Whether this row's explanation, and its embedding, each take well under a millisecond."""
    size = max(len(model.vocabulary.fields), len(features) // 8)
    return model.family.row_work == 0 and size * (model.factors + min(size, MAX_EXPLAINED_FIELDS)) <= _QUICK_WORK


class RowReader:
    """Reads one row at a time, for one thread. It keeps its scratch space for the next small one."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._encoders: dict[bytes | None, JsonEncoder] = {}  # By the fields that a catalog gives.

    @cached_property
    def field_names(self) -> list[str]:
        return [field.name for field in self.model.fields()]

    def read(self, features: msgspec.Raw, ad: KnownAd | None = None) -> RowEntries:
        rows = JsonRows.of(features, b"" if ad is None else ad.as_candidates)
        size, given = len(rows.text), None if ad is None else ad.given_fields.tobytes()
        if size <= SMALL_CAPACITY.text_bytes:
            if given not in self._encoders:
                self._encoders[given] = self._new_encoder(SMALL_CAPACITY, ad)
            encoded = (encoder := self._encoders[given]).encode(rows, 1)
        if size > SMALL_CAPACITY.text_bytes or isinstance(encoded.faults.get(0), CapacityError):
            encoded = (encoder := self._new_encoder(capacity_for(size, self.model.vocabulary), ad)).encode(rows, 1)
        if encoded.faults:
            raise encoded.faults.pop(0)
        return _row_entries(self.model, encoder, features, encoded.ignored_by_request()[0])

    def _new_encoder(self, capacity: Capacity, ad: KnownAd | None) -> JsonEncoder:
        model, beside_ads = self.model, None if ad is None else BesideAds(refused_fields=ad.given_fields)
        return JsonEncoder(model.vocabulary, model.row_count, capacity, model.family.numbered_fields, beside_ads)


def _row_entries(model: Model, encoder: JsonEncoder, features: msgspec.Raw, ignored: Ignored) -> RowEntries:
    entries = encoder.entries.items[: encoder.entries.part_starts[2]]
    unseen, sent, text = [], None, encoder.workspace.text
    for index in entries["unseen"].nonzero()[0].tolist():
        field, start, length = (int(entries[member][index]) for member in ("field", "start", "length"))
        name = model.vocabulary.field_name(field)
        if start < len(text) - SPARE:
            unseen.append((name, text[start : start + length].tobytes().decode()))
        else:  # A number with an exponent was spelt out in the spare room, which has since been reused.
            sent = sent or values_as_sent(features, {field.name for field in model.fields()})
            unseen.append((name, ", ".join(sent[name][:20])[:100]))
    known = entries.take((entries["row"] >= 0).nonzero()[0])
    fields = known["field"] if model.has_vocabulary or model.family.numbered_fields else known["row"]
    return RowEntries(fields, known, float(entries["x"] @ entries["x"]), unseen, msgspec.Raw(ignored or b"[]"))
