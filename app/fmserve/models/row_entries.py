"""One row as arrays, for the code that takes a score apart."""

from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.features.encoder import CapacityError, Ignored
from fmserve.features.entries import EntryArray
from fmserve.features.json.encoder import SMALL_CAPACITY, JsonEncoder, JsonRows, capacity_for
from fmserve.features.text.values import SPARE
from fmserve.features.workspace import BesideAds, Capacity
from fmserve.kernels.compiling import WritableLongs, kernel
from fmserve.models.model import Model
from fmserve.models.sent_values import values_as_sent

MAX_EXPLAINED_FIELDS = 200  # The pairs grow with its square.
_QUICK_WORK = 150_000


class KnownAd(NamedTuple):
    """A catalog's ad, as the rest of a row."""

    fields: dict[str, str | list[str]]
    as_candidates: msgspec.Raw  # A list of it alone, with only the fields that the model has.
    given_fields: NDArray[np.int32]  # The model's fields that the catalog gives, and `features` therefore may not.


class RowEntries(msgspec.Struct, gc=False):
    """The entries that have a row of V. In a model that has no fields, each row number stands as one."""

    fields: NDArray[np.int64]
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
        return _row_entries(self.model, encoder, features, encoded.ignored_by_first())

    def _new_encoder(self, capacity: Capacity, ad: KnownAd | None) -> JsonEncoder:
        model, beside_ads = self.model, None if ad is None else BesideAds(refused_fields=ad.given_fields)
        return JsonEncoder(model.vocabulary, model.row_count, capacity, model.family.numbered_fields, beside_ads)


def _row_entries(model: Model, encoder: JsonEncoder, features: msgspec.Raw, ignored: Ignored) -> RowEntries:
    entries = encoder.entries.items[: encoder.entries.part_starts.item(2)]
    known, fields = np.empty_like(entries), np.empty(len(entries), np.int64)
    has_fields = model.has_vocabulary or model.family.numbered_fields > 0
    count, square_sum, any_unseen = _keep_known(entries, has_fields, known, fields)
    unseen, sent, text = [], None, encoder.workspace.text
    for index in entries["unseen"].nonzero()[0].tolist() if any_unseen else ():
        field, start, length = (int(entries[member][index]) for member in ("field", "start", "length"))
        name = model.vocabulary.field_name(field)
        if start < len(text) - SPARE:
            unseen.append((name, text[start : start + length].tobytes().decode()))
        else:  # A number with an exponent was spelt out in the spare room, which has since been reused.
            sent = sent or values_as_sent(features, {field.name for field in model.fields()})
            unseen.append((name, ", ".join(sent[name][:20])[:100]))
    return RowEntries(fields[:count], known[:count], square_sum, unseen, msgspec.Raw(ignored or b"[]"))


@kernel
def _keep_known(
    entries: EntryArray, has_fields: bool, known: EntryArray, fields: WritableLongs
) -> tuple[int, float, bool]:
    """Copy those that have a row. Returns their count, the N of all, and whether any value is unseen."""
    count, square_sum, any_unseen = 0, 0.0, False
    for index in range(len(entries)):
        entry = entries[index]
        square_sum, any_unseen = square_sum + entry.x * entry.x, any_unseen or entry.unseen
        if entry.row >= 0:
            known[count], fields[count], count = entry, entry.field if has_fields else entry.row, count + 1
    return count, square_sum, any_unseen
