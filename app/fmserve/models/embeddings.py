"""V as an embedding of every feature: a row's vectors, and a feature's neighbours."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import RequestError, TooLargeError, quote
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.kernels.decimals import matrix_as_json
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.feature_names import FeatureNames, find_feature
from fmserve.models.model import Model
from fmserve.models.row_entries import KnownAd, RowReader

Closeness = Literal["angle", "dot"]
_CHUNK_ROWS = 1 << 14


@dataclass(frozen=True)
class Embedding:
    version: str
    fields: list[str | int]
    vectors: list[list[float]]
    ignored: list[str | int]
    ad: dict[str, str | list[str]] | None = None  # The fields of the catalog's ad, if the request named one.


@dataclass(frozen=True)
class Neighbour:
    feature: str
    dot: float
    angle: float  # In degrees.


@dataclass(frozen=True)
class Neighbours:
    version: str
    feature: str  # As the model spells it.
    neighbours: list[Neighbour]


def embed_as_json(reader: RowReader, features: Raw, ad: KnownAd | None = None) -> bytes:
    """An Embedding: a vector for each of the model's fields. Without a vocabulary, vx for each pair, as sent."""
    model = reader.model
    if len(model.vocabulary.fields) > MAX_ROW_ENTRIES:
        raise TooLargeError(f"the model has more than the limit of {MAX_ROW_ENTRIES:,} fields in an embedding")
    entries = reader.read(features, ad)
    labels = reader.field_names or entries.fields.tolist()
    groups = entries.fields if model.has_vocabulary else np.arange(len(labels))
    embedding = {
        "version": model.version,
        "fields": labels,
        "vectors": matrix_as_json(model.family.embed(entries.items, groups, len(labels))),
        "ignored": entries.ignored,
        "ad": ad.fields if ad else None,
    }
    return msgspec.json.encode(embedding)


def similar(model: Model, feature: str, field: str | None = None, top: int = 10, by: Closeness = "angle") -> Neighbours:
    """Compares `feature` with every other one, or with every one of `field`, except those whose vectors are zeros."""
    if lack := why_no_embeddings(model):
        raise RequestError(f"{lack}, so its features have no neighbours")
    features = FeatureNames(model)
    feature, row = find_feature(model, features, feature)
    if not model.V[row].any():
        raise RequestError(f"the vector of {quote(feature)} is all zeros, so it has no interactions and no neighbours")
    chosen = features.rows != row
    if field is not None:
        if (index := model.vocabulary.names.find(field)) == ABSENT:
            raise RequestError(f"the model has no field {field!r}", ["field"])
        chosen &= features.fields == index
    indices = features.one_for_each_row(np.flatnonzero(chosen))

    vector = model.V[row].astype(np.float64)
    dots, cosines = np.zeros(len(indices)), np.full(len(indices), np.nan)
    for start in range(0, len(indices), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        others = model.V[features.rows[indices[chunk]]].astype(np.float64)
        dots[chunk] = others @ vector
        lengths = np.linalg.norm(others, axis=1) * np.linalg.norm(vector)
        np.divide(dots[chunk], lengths, out=cosines[chunk], where=lengths > 0)
    with_angle = np.flatnonzero(~np.isnan(cosines))
    best = with_angle[_largest((dots if by == "dot" else cosines)[with_angle], top)]
    angles = np.degrees(np.arccos(np.clip(cosines[best], -1, 1)))
    found = zip(indices[best].tolist(), dots[best].tolist(), angles.tolist(), strict=True)
    return Neighbours(model.version, feature, [Neighbour(features.name(index), *rest) for index, *rest in found])


def why_no_embeddings(model: Model) -> str | None:
    return model.family.why_no_embeddings or (None if model.factors else "this model has no factors")


def _largest(values: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Their indices, largest first, and earliest first among equals."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    contenders = np.flatnonzero(values >= least)
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]
