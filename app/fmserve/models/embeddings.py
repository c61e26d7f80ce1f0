"""V as an embedding of every feature: a row's vectors, and a feature's neighbours."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import RequestError, TooLargeError
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.kernels.hash_table import ABSENT, GROUP_AT, NUMBER_AT
from fmserve.models.model import Model
from fmserve.models.row_entries import KnownAd, read_entries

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
    angle: float  # In degrees. A vector of zeros is taken to be at 90 to all.


@dataclass(frozen=True)
class Neighbours:
    version: str
    feature: str
    neighbours: list[Neighbour]


class Features:
    """Every named row of V. A name is made only when it is asked for. Without a vocabulary, it is the row's number."""

    def __init__(self, model: Model) -> None:
        self._vocabulary = vocabulary = model.vocabulary
        self._offsets = vocabulary.values.offsets()
        others = [(field, *other) for field in range(len(vocabulary.fields)) for other in vocabulary.other_rows(field)]
        self._other_names = [name for _, name, _ in others]
        self.rows = np.append(vocabulary.values.column(self._offsets, NUMBER_AT), _ints([row for *_, row in others]))
        self.fields = np.append(
            vocabulary.values.column(self._offsets, GROUP_AT), _ints([field for field, *_ in others])
        )
        if not model.has_vocabulary:
            self.rows, self.fields = np.arange(len(model.w), dtype=np.int32), np.full(len(model.w), ABSENT, np.int32)

    def name(self, index: int) -> str:
        if index < len(self._offsets):
            return self._vocabulary.value_name(int(self._offsets[index]))
        return self._other_names[index - len(self._offsets)] if self._other_names else str(index)


def embed(model: Model, features: Raw, ad: KnownAd | None = None) -> Embedding:
    """Σ vx for each of the model's fields, in the model's order. Without a vocabulary, vx for each pair, as sent."""
    if len(model.vocabulary.fields) > MAX_ROW_ENTRIES:
        raise TooLargeError(f"the model has more than the limit of {MAX_ROW_ENTRIES:,} fields in an embedding")
    entries = read_entries(model, features, ad)
    ignored, ad_fields = list(entries.ignored), ad.fields if ad else None
    if not model.has_vocabulary:
        return Embedding(model.version, entries.fields.tolist(), entries.vectors(model).tolist(), ignored, ad_fields)
    vectors = np.zeros((len(model.vocabulary.fields), model.V.shape[1]))
    np.add.at(vectors, entries.fields, entries.vectors(model))
    return Embedding(model.version, [field.name for field in model.fields()], vectors.tolist(), ignored, ad_fields)


def similar(model: Model, feature: str, field: str | None = None, top: int = 10, by: Closeness = "angle") -> Neighbours:
    """Compares `feature` with every other one, or with every one of `field`."""
    if not model.V.shape[1]:
        raise RequestError("this model has no factors, so its features have no neighbours")
    row = _row_of(model, feature)
    features = Features(model)
    chosen = features.rows != row
    if field is not None:
        if (index := model.vocabulary.names.find(field)) == ABSENT:
            raise RequestError(f"the model has no field {field!r}", ["field"])
        chosen &= features.fields == index
    indices = np.flatnonzero(chosen)

    vector = model.V[row].astype(np.float64)
    dots, cosines = np.zeros(len(indices)), np.zeros(len(indices))
    for start in range(0, len(indices), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        others = model.V[features.rows[indices[chunk]]].astype(np.float64)
        dots[chunk] = others @ vector
        lengths = np.linalg.norm(others, axis=1) * np.linalg.norm(vector)
        np.divide(dots[chunk], lengths, out=cosines[chunk], where=lengths > 0)
    best = _largest(dots if by == "dot" else cosines, top)
    angles = np.degrees(np.arccos(np.clip(cosines[best], -1, 1)))
    found = zip(indices[best].tolist(), dots[best].tolist(), angles.tolist(), strict=True)
    return Neighbours(model.version, feature, [Neighbour(features.name(index), *rest) for index, *rest in found])


def _row_of(model: Model, feature: str) -> int:
    if model.has_vocabulary:
        if (row := model.vocabulary.find(feature)) == ABSENT:
            raise RequestError(f"the model has no feature {feature!r}. A name is field=value, or field", ["feature"])
        return row
    if not (feature.isdecimal() and len(feature) < 20 and int(feature) < len(model.w)):
        raise RequestError(f"the model has no vocabulary, so a feature is a row below {len(model.w):,}", ["feature"])
    return int(feature)


def _largest(values: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Their indices, largest first, and earliest first among equals."""
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    contenders = np.flatnonzero(values >= least)
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]


def _ints(values: list[int]) -> NDArray[np.int32]:
    return np.array(values, np.int32)
