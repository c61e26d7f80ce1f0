"""A score taken apart: the bias, each field's weight and each pair of fields' interaction add up to its margin φ."""

from dataclasses import dataclass

import numpy as np
from msgspec import Raw

from fmserve.errors import TooLargeError
from fmserve.model import reference
from fmserve.model.entries import field_label, read_entries
from fmserve.model.model import Model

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


def explain(model: Model, features: Raw) -> Explanation:
    """Fields and pairs come largest first."""
    entries = read_entries(model, features)
    fields, group, sizes = np.unique(entries.fields, return_inverse=True, return_counts=True)
    if len(fields) > MAX_EXPLAINED_FIELDS:
        cause = f"more than the limit of {MAX_EXPLAINED_FIELDS} fields in an explanation"
        raise TooLargeError(cause, ["features"], "too_long")
    q = reference.scale(entries.square_sum, model.normalize)
    weights = np.sqrt(q) * np.bincount(group, model.w[entries.rows] * entries.x, len(fields))
    vectors = q * entries.vectors(model)
    sums, own_pairs = np.zeros((len(fields), model.V.shape[1])), np.zeros(len(fields))
    for field, vector in zip(group, vectors, strict=True):
        own_pairs[field] += sums[field] @ vector
        sums[field] += vector
    products = np.triu(sums @ sums.T, 1) + np.diag(own_pairs)
    margin = float(model.w0 + weights.sum() + products.sum())

    labels = [field_label(model, field) for field in fields.tolist()]
    parts = [FieldWeight(label, weight) for label, weight in zip(labels, weights.tolist(), strict=True)]
    pairs = [
        Interaction((labels[one], labels[other]), float(products[one, other]))
        for one in range(len(fields) if model.V.shape[1] else 0)
        for other in range(one if sizes[one] > 1 else one + 1, len(fields))
    ]
    return Explanation(
        version=model.version,
        p_click=reference.probability(margin, model.link, model.negative_rate),
        margin=margin,
        bias=model.w0,
        fields=sorted(parts, key=lambda part: -abs(part.weight)),
        pairs=sorted(pairs, key=lambda pair: -abs(pair.interaction)),
        unseen=[UnseenValue(*value) for value in entries.unseen],
        ignored=list(entries.ignored),
    )
