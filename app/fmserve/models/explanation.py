"""A score taken apart: the bias, each field's weight, each pair's interaction and a network's share add up to φ."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import TooLargeError
from fmserve.models.link import reference_probability
from fmserve.models.model import Model
from fmserve.models.row_entries import KnownAd, RowEntries, read_entries
from fmserve.models.sent_values import values_as_sent

MAX_EXPLAINED_FIELDS = 200  # The pairs grow with its square.
_LONGEST_SUMMARY = 60
_PAIRS_AT_ONCE = 500  # The event loop can take the GIL between these.


@dataclass(frozen=True)
class FieldWeight:
    field: str | int
    weight: float
    values: list[str]  # As they were sent. A field that was left out has none.


@dataclass(frozen=True)
class Interaction:
    fields: tuple[str | int, str | int]  # A field with several values also pairs with itself.
    interaction: float
    values: tuple[str, str]  # Each field's, joined by commas, and cut if long.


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
    network: float | None  # Only a network has this term.
    fields: list[FieldWeight]
    pairs: list[Interaction]
    unseen: list[UnseenValue]
    ignored: list[str | int]
    ad: dict[str, str | list[str]] | None = None  # The fields of the catalog's ad, if the request named one.


def explain(model: Model, features: Raw, ad: KnownAd | None = None) -> Explanation:
    return msgspec.json.decode(explain_as_json(model, features, ad), type=Explanation)


def explain_as_json(model: Model, features: Raw, ad: KnownAd | None = None) -> Raw:
    """An Explanation, whose fields and pairs come largest first. Its many pairs are never all objects at once."""
    entries = read_entries(model, features, ad)
    fields, groups = np.unique(entries.fields, return_inverse=True)
    if len(fields) > MAX_EXPLAINED_FIELDS:
        cause = f"more than the limit of {MAX_EXPLAINED_FIELDS} fields in an explanation"
        raise TooLargeError(cause, ["features"], "too_long")
    terms = model.family.explain(entries.items, groups, entries.square_sum)
    margin = model.w0 + float(terms.weights.sum() + terms.pairs.sum()) + (terms.network or 0)

    labels: list[Any] = fields.tolist()
    if model.has_vocabulary:
        labels = [model.vocabulary.field_name(field) for field in labels]
        sent = values_as_sent(features, set(labels))
        given_by_ad = {
            name: [value] if isinstance(value, str) else value for name, value in (ad.fields if ad else {}).items()
        }
        values = [sent.get(name) or [text for text in given_by_ad.get(name, ()) if text] for name in labels]
    else:
        values = [_unnamed_values(model, entries, field) for field in labels]
    weights = [FieldWeight(*part) for part in zip(labels, terms.weights.tolist(), values, strict=True)]
    explanation = {
        "version": model.version,
        "p_click": reference_probability(model.link_function, margin),
        "margin": margin,
        "bias": model.w0,
        "network": terms.network,
        "fields": sorted(weights, key=lambda part: -abs(part.weight)),
        "pairs": _pairs_as_json(terms.pairs, labels, [_summary(texts) for texts in values]),
        "unseen": [UnseenValue(*value) for value in entries.unseen],
        "ignored": entries.ignored,
        "ad": ad.fields if ad else None,
    }
    return Raw(msgspec.json.encode(explanation))


def _unnamed_values(model: Model, entries: RowEntries, field: int) -> list[str]:
    """The rows in a numbered field, or else the xs of a row."""
    own = entries.items[entries.fields == field]
    return [f"{value:.15g}" for value in own["row" if model.family.numbered_fields else "x"].tolist()]


def _summary(values: list[str]) -> str:
    joined = ", ".join(values)
    return joined if len(joined) <= _LONGEST_SUMMARY else joined[: _LONGEST_SUMMARY - 1] + "…"


def _pairs_as_json(pairs: NDArray[np.float64], labels: list[Any], summaries: list[str]) -> Raw:
    """A pair that adds nothing, as when a field's vector is all zeros, is left out."""
    ones, others = np.nonzero(pairs)
    order = np.argsort(-np.abs(pairs[ones, others]), kind="stable")
    pieces = []
    for start in range(0, len(order), _PAIRS_AT_ONCE):
        chosen = order[start : start + _PAIRS_AT_ONCE]
        one, other = ones[chosen], others[chosen]
        interactions = [
            {"fields": (labels[i], labels[j]), "interaction": product, "values": (summaries[i], summaries[j])}
            for i, j, product in zip(one.tolist(), other.tolist(), pairs[one, other].tolist(), strict=True)
        ]
        pieces.append(msgspec.json.encode(interactions)[1:-1])
    return Raw(b"[" + b",".join(pieces) + b"]")
