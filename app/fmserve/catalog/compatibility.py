"""Whether a catalog suits a model. The commands and the servers both decide it here, so they cannot disagree."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.value_codes import AdLocator, encode_ads
from fmserve.errors import InputError
from fmserve.features.json.encoder import JsonEncoder
from fmserve.features.workspace import BesideAds, Capacity
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model

_MOST_FIELDS_COMPARED = 10_000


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
    """`encode_ads`, with the rows for missing values filled in. Raises InputError if the catalog does not suit."""
    _check_spelling(catalog.columns(), model)
    others = np.delete(np.arange(len(model.vocabulary.fields)), given_fields(catalog, model))
    return encode_ads(catalog.ads, model.vocabulary, model.row_count, place or catalog.place, others)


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
