"""One row as arrays, for the code that takes a score apart."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import RequestError
from fmserve.features.encoder import Ignored
from fmserve.features.json.encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.text.values import SPARE
from fmserve.features.workspace import BesideAds
from fmserve.models.model import Model
from fmserve.models.sent_values import values_as_sent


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
    ignored: Ignored


def read_entries(model: Model, features: msgspec.Raw, ad: KnownAd | None = None) -> RowEntries:
    rows = JsonRows(features) if ad is None else JsonRows(features, ad.as_candidates)
    capacity = capacity_for(len(rows.features) + len(rows.candidates), model.vocabulary)
    beside_ads = None if ad is None else BesideAds(refused_fields=ad.given_fields)
    encoder = JsonEncoder(model.vocabulary, model.row_count, capacity, model.family.numbered_fields, beside_ads)
    (outcome,) = encoder.encode([rows], 1)
    if isinstance(outcome, RequestError):
        raise outcome
    entries = encoder.entries.items[: encoder.entries.part_starts[2]]
    unseen, sent = [], None
    for field, start, length in entries[entries["unseen"]][["field", "start", "length"]].tolist():
        name = model.vocabulary.field_name(field)
        if start < len(encoder.text) - SPARE:
            unseen.append((name, encoder.text[start : start + length].decode()))
        else:  # A number with an exponent was spelt out in the spare room, which has since been reused.
            sent = sent or values_as_sent(features, {field.name for field in model.fields()})
            unseen.append((name, ", ".join(sent[name][:20])[:100]))
    known = entries[entries["row"] >= 0]
    fields = known["field"] if model.has_vocabulary or model.family.numbered_fields else known["row"]
    return RowEntries(fields, known, float(np.square(entries["x"]).sum()), unseen, outcome[1])
