"""A score taken apart: the bias, each field's weight, each pair's interaction and a network's share add up to φ."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from fmserve.errors import TooLargeError
from fmserve.models.link import reference_probability
from fmserve.models.model import Model
from fmserve.models.row_entries import MAX_EXPLAINED_FIELDS, KnownAd, RowEntries, RowReader
from fmserve.models.sent_values import values_as_sent
from fmserve.models.terms_json import terms_as_json

_LONGEST_SUMMARY = 60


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
    return msgspec.json.decode(explain_as_json(RowReader(model), features, ad), type=Explanation)


def explain_as_json(reader: RowReader, features: Raw, ad: KnownAd | None = None) -> bytes:
    """An Explanation, whose fields and pairs come largest first. Its many pairs never become objects."""
    model, entries = reader.model, reader.read(features, ad)
    labels: list[Any] = sorted(set(entries.fields.tolist()))
    if len(labels) > MAX_EXPLAINED_FIELDS:
        cause = f"more than the limit of {MAX_EXPLAINED_FIELDS} fields in an explanation"
        raise TooLargeError(cause, ["features"], "too_long")
    terms = model.family.explain(
        entries.items, np.array(labels, np.int64).searchsorted(entries.fields), entries.square_sum
    )

    if model.has_vocabulary:
        labels = list(map(reader.field_names.__getitem__, labels))
        is_exact = model.vocabulary.has_exact_texts
        sent = values_as_sent(features, set(labels), is_exact)
        for name, value in ad.fields.items() if ad else ():
            sent.setdefault(name, [text for text in ([value] if isinstance(value, str) else value) if text or is_exact])
        values = [sent.get(name, []) for name in labels]
    else:
        values = [_unnamed_values(model, entries, field) for field in labels]
    fields, pairs, total = terms_as_json(terms, labels, values, [*map(_summary, values)])
    margin = model.w0 + total + (terms.network or 0)
    explanation = {
        "version": model.version,
        "p_click": reference_probability(model.link_function, margin),
        "margin": margin,
        "bias": model.w0,
        "network": terms.network,
        "fields": fields,
        "pairs": pairs,
        "unseen": [UnseenValue(*value) for value in entries.unseen],
        "ignored": entries.ignored,
        "ad": ad.fields if ad else None,
    }
    return msgspec.json.encode(explanation)


def _unnamed_values(model: Model, entries: RowEntries, field: int) -> list[str]:
    """The rows in a numbered field, or else the xs of a row."""
    own = entries.items[entries.fields == field]
    return [f"{value:.15g}" for value in own["row" if model.family.numbered_fields else "x"].tolist()]


def _summary(values: list[str]) -> str:
    joined = ", ".join(values)
    return joined if len(joined) <= _LONGEST_SUMMARY else joined[: _LONGEST_SUMMARY - 1] + "…"
