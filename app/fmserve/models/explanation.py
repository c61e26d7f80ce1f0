"""A score taken apart: the bias, each field's weight and each pair of fields' interaction add up to its margin φ."""

from dataclasses import dataclass

import numpy as np
from msgspec import Raw

from fmserve.errors import TooLargeError
from fmserve.models.link import reference_probability
from fmserve.models.model import Model
from fmserve.models.row_entries import KnownAd, field_label, read_entries

MAX_EXPLAINED_FIELDS = 200  # The pairs grow with its square.


@dataclass(frozen=True)
class FieldWeight:
    field: str | int
    weight: float


@dataclass(frozen=True)
class Interaction:
    fields: tuple[str | int, str | int]  # A field with several values also pairs with itself.
    interaction: float


@dataclass(frozen=True)
class UnseenValue:
    field: str
    value: str


@dataclass(frozen=True)
class Explanation:
    version: str
    p_click: float
    margin: float
    bias: float
    fields: list[FieldWeight]
    pairs: list[Interaction]
    unseen: list[UnseenValue]
    ignored: list[str | int]
    ad: dict[str, str | list[str]] | None = None  # The fields of the catalog's ad, if the request named one.


def explain(model: Model, features: Raw, ad: KnownAd | None = None) -> Explanation:
    """Fields and pairs come largest first."""
    entries = read_entries(model, features, ad)
    fields, groups = np.unique(entries.fields, return_inverse=True)
    if len(fields) > MAX_EXPLAINED_FIELDS:
        cause = f"more than the limit of {MAX_EXPLAINED_FIELDS} fields in an explanation"
        raise TooLargeError(cause, ["features"], "too_long")
    terms = model.family.explain(entries.items, groups, entries.square_sum)
    margin = model.w0 + float(terms.weights.sum()) + float(terms.pairs.sum())
    labels = [field_label(model, field) for field in fields.tolist()]
    parts = [FieldWeight(label, weight) for label, weight in zip(labels, terms.weights.tolist(), strict=True)]
    pairs = [Interaction((labels[i], labels[j]), float(terms.pairs[i, j])) for i, j in np.argwhere(terms.pairs)]
    return Explanation(
        version=model.version,
        p_click=reference_probability(model.link_function, margin),
        margin=margin,
        bias=model.w0,
        fields=sorted(parts, key=lambda part: -abs(part.weight)),
        pairs=sorted(pairs, key=lambda pair: -abs(pair.interaction)),
        unseen=[UnseenValue(*value) for value in entries.unseen],
        ignored=list(entries.ignored),
        ad=ad.fields if ad else None,
    )
