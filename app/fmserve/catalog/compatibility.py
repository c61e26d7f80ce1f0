"""Whether a catalog suits a model. The commands and the servers both decide it here, so they cannot disagree."""

from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_columns import AdLocator
from fmserve.catalog.catalog import Catalog
from fmserve.errors import InputError, RequestError
from fmserve.features.json.encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.workspace import BesideAds, Capacity
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model

_MOST_FIELDS_COMPARED = 10_000
_CHUNK_ADS = 1000


def why_unsuited(catalog: Catalog, model: Model) -> str | None:
    """Names the first ad or column at fault. `build_table` raises InputError in just these cases, in these words."""
    try:
        for _ in encode_for_model(catalog, model):
            pass
    except InputError as error:
        return str(error)
    return None


def given_fields(catalog: Catalog, model: Model) -> NDArray[np.int32]:
    """The model's fields that the catalog gives, in rising order."""
    found = (model.vocabulary.names.find(column) for column in catalog.columns())
    return np.array(sorted(field for field in found if field != ABSENT), np.int32)


def encode_for_model(
    catalog: Catalog, model: Model, place: AdLocator | None = None
) -> Iterator[tuple[slice, JsonEncoder]]:
    """Encode a run of ads at a time, as candidates. Ad j of a run is part j + 1 of the encoder's entries.

    The rows for missing values are filled in. Raises InputError if the catalog does not suit.
    """
    _check_spelling(catalog.columns(), model)
    ads, vocabulary, place = catalog.ads, model.vocabulary, place or catalog.place
    others = np.delete(np.arange(len(vocabulary.fields)), given_fields(catalog, model))
    encoder, capacity, beside_ads = None, 0, BesideAds(unfilled_fields=others)
    for start in range(0, ads.count, _CHUNK_ADS):
        end = min(start + _CHUNK_ADS, ads.count)
        text = b"[" + ads.data[ads.offsets[start] : ads.offsets[end] - 1].tobytes() + b"]"
        if encoder is None or len(text) > capacity:
            capacity = 2 * len(text)
            encoder = JsonEncoder(
                vocabulary, model.row_count, capacity_for(capacity, vocabulary), beside_ads=beside_ads
            )
        try:
            checked = msgspec.json.decode(text.decode(), type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place(start)}, or an ad soon after it, is not valid JSON: {error}") from None
        (outcome,) = encoder.encode([JsonRows(candidates=checked)], 1)
        if isinstance(outcome, RequestError):
            ad = int(outcome.place[1]) if outcome.place[1:] else 0
            column = f", column {outcome.place[2]!r}" if outcome.place[2:] else ""
            raise InputError(f"{place(start + ad)}{column}: {outcome.cause}")
        if outcome[0] != end - start:
            raise InputError(f"{place(start)}, or an ad soon after it, is not one JSON object")
        yield slice(start, end), encoder


def context_encoder(model: Model, given: NDArray[np.int32], capacity: Capacity) -> JsonEncoder:
    """An encoder for the `features` that go with a catalog's ads. It neither takes nor fills the `given` fields."""
    return JsonEncoder(model.vocabulary, model.row_count, capacity, beside_ads=BesideAds(given, given))


def _check_spelling(columns: list[str], model: Model) -> None:
    fields = [field.name for field in model.fields(_MOST_FIELDS_COMPARED)]
    not_given = {field.strip().casefold(): field for field in set(fields) - set(columns)}
    for column in columns:
        if model.vocabulary.names.find(column) == ABSENT and (field := not_given.get(column.strip().casefold())):
            raise InputError(
                f"the column {column!r} differs from the model's field {field!r} only in letter case or spaces, "
                "so the model would not use it. Rename it"
            )
