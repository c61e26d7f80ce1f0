"""A score taken apart: the bias, each field's weight, each pair's interaction and a network's share add up to φ."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import TooLargeError
from fmserve.kernels.compiling import Bytes, Longs, WritableBytes, WritableLongs, inline, kernel
from fmserve.kernels.decimals import encode_json
from fmserve.kernels.hash_table import copy_text
from fmserve.kernels.intrinsics import match_32_bytes, trailing_zeros
from fmserve.models.link import reference_probability
from fmserve.models.model import Model
from fmserve.models.row_entries import MAX_EXPLAINED_FIELDS, KnownAd, RowEntries, RowReader
from fmserve.models.sent_values import values_as_sent

_LONGEST_SUMMARY = 60
_encode_lines = msgspec.json.Encoder().encode_lines
_NEWLINE, _COMMA, _OPEN_LIST, _CLOSE_LIST = b"\n,[]"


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
        entries.items, np.array(labels, np.int32).searchsorted(entries.fields), entries.square_sum
    )
    margin = model.w0 + float(terms.weights.sum() + terms.pairs.sum()) + (terms.network or 0)

    if model.has_vocabulary:
        labels = list(map(reader.field_names.__getitem__, labels))
        is_exact = model.vocabulary.has_exact_texts
        sent = values_as_sent(features, set(labels), is_exact)
        for name, value in ad.fields.items() if ad else ():
            sent.setdefault(name, [text for text in ([value] if isinstance(value, str) else value) if text or is_exact])
        values = [sent.get(name, []) for name in labels]
    else:
        values = [_unnamed_values(model, entries, field) for field in labels]
    weights, largest_first = terms.weights.tolist(), (-np.abs(terms.weights)).argsort(kind="stable").tolist()
    explanation = {
        "version": model.version,
        "p_click": reference_probability(model.link_function, margin),
        "margin": margin,
        "bias": model.w0,
        "network": terms.network,
        "fields": [{"field": labels[at], "weight": weights[at], "values": values[at]} for at in largest_first],
        "pairs": _pairs_as_json(terms.pairs, labels, list(map(_summary, values))),
        "unseen": [UnseenValue(*value) for value in entries.unseen],
        "ignored": entries.ignored,
        "ad": ad.fields if ad else None,
    }
    return encode_json(explanation)


def _unnamed_values(model: Model, entries: RowEntries, field: int) -> list[str]:
    """The rows in a numbered field, or else the xs of a row."""
    own = entries.items[entries.fields == field]
    return [f"{value:.15g}" for value in own["row" if model.family.numbered_fields else "x"].tolist()]


def _summary(values: list[str]) -> str:
    joined = ", ".join(values)
    return joined if len(joined) <= _LONGEST_SUMMARY else joined[: _LONGEST_SUMMARY - 1] + "…"


def _pairs_as_json(pairs: NDArray[np.float64], labels: list[Any], summaries: list[str]) -> Raw:
    """A pair that adds nothing, as when a field's vector is all zeros, is left out."""
    places = (pairs != 0).reshape(-1).nonzero()[0]
    if not len(places):
        return Raw(b"[]")
    places = places.take((-np.abs(pairs.take(places))).argsort())
    names, values, numbers = _encode_lines(labels), _encode_lines(summaries), encode_json(pairs.take(places))
    lines = b"".join(
        [
            _around_each_line(b'{"fields":[', names, b","),
            _around_each_line(b"", names, b'],"interaction":'),
            _around_each_line(b',"values":[', values, b","),
            _around_each_line(b"", values, b"]},"),
        ]
    )
    text = np.frombuffer(b"".join([lines, numbers[1:-1], b",", bytes(32)]), np.uint8)
    out = np.empty(len(labels) * len(lines) + len(numbers) + 16, np.uint8)  # No line is in more pairs than that.
    return Raw(out.data[: _write_pairs(text, np.empty(4 * len(labels) + 1, np.int64), places, out)])


def _around_each_line(before: bytes, lines: bytes, after: bytes) -> bytes:
    return before + lines[:-1].replace(b"\n", after + b"\n" + before) + after + b"\n"


@inline
def _after(text: Bytes, at: int, byte: int) -> int:
    while not match_32_bytes(text, at, byte, byte):
        at += 32
    return at + trailing_zeros(match_32_bytes(text, at, byte, byte)) + 1


@inline
def _copy_line(text: Bytes, starts: Longs, line: int, out: WritableBytes, to: int) -> int:
    return copy_text(text, starts[np.uint64(line)], starts[np.uint64(line + 1)] - 1, out, to)


@kernel
def _write_pairs(text: Bytes, starts: WritableLongs, places: Longs, out: WritableBytes) -> int:
    """The text has four runs of a line for each field, and then the interactions. A pair takes a line from each run.

    A pair is its place in the matrix of pairs. `starts` is scratch, for those of the lines. Returns the JSON's length.
    """
    starts[0], count = 0, len(starts) // 4
    for line in range(1, len(starts)):
        starts[line] = _after(text, starts[line - 1], _NEWLINE)
    out[0], to, number = _OPEN_LIST, 1, starts[len(starts) - 1]
    for index in range(len(places)):
        one, other = divmod(places[index], count)
        to = _copy_line(text, starts, count + other, out, _copy_line(text, starts, one, out, to))
        following = _after(text, number, _COMMA)
        to, number = copy_text(text, number, following - 1, out, to), following
        to = _copy_line(text, starts, 3 * count + other, out, _copy_line(text, starts, 2 * count + one, out, to))
    out[to - 1] = _CLOSE_LIST
    return to
