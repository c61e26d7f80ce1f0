"""From a log's columns to the fields of a model, and to the rows that descent reads.

A field's rows are its values or buckets, then for categories the row of unseen values and of those rare
ones that have no row, then the missing row.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, LogColumn, Numeric, for_each_value
from fmserve.features.text.spellings import NUMBER_NULL_MARKERS, means_missing, with_spellings
from fmserve.features.text.text_sets import chosen, index_in, is_in, joined
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.checks import left_out
from fmserve.training.dataset.kept_values import choose_values, fewest_of_common_value
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.rare_values import RareValues
from fmserve.training.warm_start.previous_model import NO_CATEGORIES, KnownBuckets, KnownCategories, KnownField

_SHOWN_VALUES = 3
_SHOWN_LENGTH = 40


class EncodedColumn(NamedTuple):
    """What was made of a column. A column that was left out has no field."""

    summary: str
    field: Categories | Buckets | None = None
    old_rows: NDArray[np.int64] = np.empty(0, np.int64)  # For each of its rows: the previous model's, or ABSENT.
    features: NDArray[np.int32] = np.empty(0, np.int32)
    starts: NDArray[np.int64] | None = None
    rare_values: RareValues | None = None  # In `features`, these have the row of unseen values.
    change: str = ""  # How it differs from the previous model's field, if it does.


def make_field(
    column: LogColumn, impressions: NDArray[np.float64], first_row: int, known: KnownField | None
) -> EncodedColumn:
    """Give the column's values rows of V from `first_row` on. `known` is its field in the previous model."""
    if isinstance(column, Numeric):
        return _field_of_numbers(column, impressions, first_row, known if isinstance(known, KnownBuckets) else None)
    return _field_of_categories(
        column, impressions, first_row, known if isinstance(known, KnownCategories) else NO_CATEGORIES
    )


def _field_of_categories(
    column: Categorical, impressions: NDArray[np.float64], first_row: int, known: KnownCategories
) -> EncodedColumn:
    values, total = column.values, impressions.sum()
    impressions = for_each_value(impressions, column.starts)
    counts, least = np.bincount(column.codes, impressions, values.count), fewest_of_common_value(total)
    found = index_in(values, known.texts)
    is_first, known_counts = known.is_first_of_row(), np.bincount(found, counts, known.texts.count + 1)[:-1]
    is_old_value = (known.rows != known.missing_row) & ~_is_value_of_its_own(known, is_first, known_counts, least)
    is_known = np.append(is_old_value, False)[found]
    is_missing = ~is_known & means_missing(values)
    is_unknown = ~is_known & ~is_missing

    old_rows, firsts, of_old_text = np.unique(known.rows[is_old_value], return_index=True, return_inverse=True)
    earlier, again = known.impressions[is_old_value][firsts], np.bincount(of_old_text, known_counts[is_old_value])
    is_kept, is_rare = choose_values(earlier, again, counts[is_unknown], least, known.fading)
    kept_count = int(is_kept[: len(old_rows)].sum())
    if not kept_count and (reason := left_out.by_categories(counts, is_missing, total, least)):
        return EncodedColumn(reason)

    # From here on, the values that `choose_values` was given are known by their places in its result.
    rare_row = first_row + int(is_kept.sum())
    rows = np.append(np.where(is_kept, first_row + np.cumsum(is_kept) - 1, rare_row), rare_row + 1).astype(np.int32)
    old_places, places = np.full(known.texts.count + 1, ABSENT), np.full(values.count, ABSENT)
    old_places[:-1][is_old_value] = of_old_text
    places[is_known], places[is_unknown] = old_places[found[is_known]], np.arange(len(old_rows), len(is_kept))
    old_places, is_kept, is_rare = old_places[:-1], np.append(is_kept, False), np.append(is_rare, False)

    is_new, is_old = is_unknown & is_kept[places], is_kept[old_places]
    own_places = np.append(old_places[is_old & is_first], places[is_new])
    texts, text_rows = _with_all_spellings(
        joined(chosen(known.texts, is_old & is_first), chosen(values, is_new)),
        rows[own_places],
        is_rare[own_places],
        _TextRows(chosen(known.texts, is_old & ~is_first), rows[old_places[is_old & ~is_first]]),
        rare_row + 1,
        values,
    )
    features = rows[places][column.codes]
    late = np.flatnonzero((is_new & is_rare[places])[column.codes])
    owners = late if column.starts is None else np.searchsorted(column.starts, late, "right") - 1
    is_counted = impressions[late] > 0
    rare_values = RareValues(owners[is_counted], features[late[is_counted]], rare_row) if len(late) else None
    features[late] = rare_row

    new, forgotten = int(is_new.sum()), len(old_rows) - kept_count
    summary = f"{'lists of ' if column.starts is not None else ''}categories: {kept_count + new:,}"
    change = f"{summary} ({new:,} new, {forgotten:,} forgotten)" if new or forgotten else ""
    if shown := _commonest(column, counts * is_kept[places]):
        summary += f", such as {shown}"
    if sharing := int((is_unknown & ~is_new).sum()):
        summary += f"; {sharing:,} rare share one row"
    return EncodedColumn(
        summary + _missing_share(int(counts[is_missing].sum()), total),
        Categories(column.name, texts, text_rows, rare_row + 1, rare_row, column.separator),
        np.concatenate([old_rows[is_kept[: len(old_rows)]], np.full(new, ABSENT), [known.rare_row, known.missing_row]]),
        features,
        column.starts,
        rare_values,
        change,
    )


class _TextRows(NamedTuple):
    texts: Texts
    rows: NDArray[np.int32]

    def where(self, is_chosen: NDArray[np.bool_]) -> "_TextRows":
        return _TextRows(chosen(self.texts, is_chosen), self.rows[is_chosen])

    def plus(self, more: "_TextRows") -> "_TextRows":
        return _TextRows(joined(self.texts, more.texts), np.append(self.rows, more.rows))


def _with_all_spellings(
    values: Texts,
    rows: NDArray[np.int32],
    is_rare: NDArray[np.bool_],
    earlier: _TextRows,
    missing_row: int,
    seen: Texts,
) -> _TextRows:
    """Only common values get spellings, so that one stray value cannot keep a field from passing for booleans.

    The `earlier` spellings stay, since requests may have come to rely on them.
    """
    found = _TextRows(*with_spellings(chosen(values, ~is_rare), rows[~is_rare], missing_row, seen))
    if is_rare.any():
        rare = _TextRows(values, rows).where(is_rare)
        found = found.plus(rare.where(~is_in(rare.texts, found.texts)))
    return found.where(~is_in(found.texts, earlier.texts)).plus(earlier) if earlier.texts.count else found


def _is_value_of_its_own(
    known: KnownCategories, is_first: NDArray[np.bool_], counts: NDArray[np.number], least: int
) -> NDArray[np.bool_]:
    """Which known texts were only another value's spelling, and are now common beside it, as version 1.10 beside 1.1.

    Unlike values that an imported vocabulary gave one row go on sharing it.
    """
    is_beside = ~is_first & (counts >= least) & np.isin(known.rows, known.rows[is_first & (counts > 0)])
    if not is_beside.any():
        return np.asarray(is_beside)
    is_owner = is_first & np.isin(known.rows, known.rows[is_beside])
    spellings, _ = with_spellings(chosen(known.texts, is_owner), known.rows[is_owner])
    return np.asarray(is_beside & is_in(known.texts, spellings))


def _commonest(column: Categorical, counts: NDArray[np.float64]) -> str:
    """A few values, as a request must send them."""
    candidates = np.flatnonzero(counts)
    shown = candidates[np.argsort(-counts[candidates], kind="stable")[:_SHOWN_VALUES]]
    quoted = (json.dumps(text, ensure_ascii=not text.isprintable()) for text in column.values.some(shown.tolist()))
    return ", ".join(text if len(text) <= _SHOWN_LENGTH else text[: _SHOWN_LENGTH - 1] + "…" for text in quoted)


def _field_of_numbers(
    column: Numeric, impressions: NDArray[np.float64], first_row: int, known: KnownBuckets | None
) -> EncodedColumn:
    is_missing, total = np.isnan(column.numbers), impressions.sum()
    impressions = for_each_value(impressions, column.starts)
    ordered = np.sort(column.numbers[~is_missing])
    if not (known and known.is_remembered) and (reason := left_out.by_numbers(is_missing)):
        return EncodedColumn(reason)
    if known:
        edges, old_rows = known.edges, np.append(known.first_row + np.arange(len(known.edges) + 1), known.missing_row)
    else:
        edges = bucket_edges(ordered, int(np.clip(impressions[~is_missing].sum() ** (1 / 3) / 3, 4, 64)))
        old_rows = np.full(len(edges) + 2, ABSENT)
    missing_row = first_row + len(edges) + 1
    features = np.where(is_missing, missing_row, first_row + np.searchsorted(edges, column.numbers, "right"))
    extent = f" from {ordered[0]:g} to {ordered[-1]:g}" if len(ordered) else ""
    return EncodedColumn(
        f"{'lists of ' if column.starts is not None else ''}numbers{extent}, buckets: {len(edges) + 1}"
        + _missing_share(int(impressions[is_missing].sum()), total),
        Buckets(column.name, edges, first_row, missing_row, NUMBER_NULL_MARKERS),
        old_rows,
        features.astype(np.int32),
        column.starts,
    )


def bucket_edges(ordered: NDArray[np.float64], most: int) -> NDArray[np.float64]:
    """Edges of buckets that are about equally full. A heap of one number, as of zeros, takes only one of them."""
    edges: list[float] = []
    start = 0
    for left in range(most, 1, -1):
        last = ordered[start + (len(ordered) - start - 1) // left]
        heap_start, heap_end = (int(np.searchsorted(ordered, last, side)) for side in ("left", "right"))
        is_heap = heap_start > start and (heap_end - heap_start) * left > len(ordered) - start
        start = heap_start if is_heap else heap_end
        if start == len(ordered):
            break
        edges.append(ordered[start])
    return np.array(edges, np.float64)


def _missing_share(missing: int, total: float) -> str:
    if not missing:
        return ""
    return f"; {missing / total:.0%} missing" if 100 * missing >= total else f"; {missing:,} missing"


def to_examples(columns: Sequence[EncodedColumn], row_count: int) -> Examples:
    widths = np.zeros(row_count, np.int64)
    for column in columns:
        widths += 1 if column.starts is None else np.diff(column.starts)
    starts = np.concatenate([[0], np.cumsum(widths)])
    features, free = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for column in columns:
        if column.starts is None:
            features[free] = column.features
            free += 1
        else:
            lengths = np.diff(column.starts)
            features[np.repeat(free - column.starts[:-1], lengths) + np.arange(len(column.features))] = column.features
            free += lengths
    return Examples.of(starts, features, np.empty(0))
