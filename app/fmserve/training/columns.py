"""From a log's columns to the fields of a model, and to the rows that descent reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.descent import Examples

_UNIQUE_SHARE = 0.99
_PADDED_FRACTION = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+0")


@dataclass(frozen=True)
class Categorical:
    """`values` are distinct and canonical, and a code is an index into them. The empty value means missing."""

    name: str
    values: Texts
    codes: NDArray[np.int32]
    starts: NDArray[np.int64] | None = None  # If it holds lists: where each row's codes start. Each has one or more.


@dataclass(frozen=True)
class Numeric:
    name: str
    numbers: NDArray[np.float64]  # NaN means missing.


Column = Categorical | Numeric


class Encoded(NamedTuple):
    """What was made of a column. A column that was left out has no field."""

    summary: str
    field: Categories | Buckets | None = None
    feature_count: int = 0
    features: NDArray[np.int32] = np.empty(0, np.int32)
    starts: NDArray[np.int64] | None = None


def encode(column: Column, row_count: int, first_row: int) -> Encoded:
    """Give the column's values rows of V from `first_row` on."""
    if isinstance(column, Numeric):
        return _encode_numbers(column, first_row)
    return _encode_categories(column, row_count, first_row)


def _encode_categories(column: Categorical, row_count: int, first_row: int) -> Encoded:
    counts = np.bincount(column.codes, minlength=column.values.count)
    is_missing = np.diff(column.values.offsets) == 0
    least = 3 if row_count < 1_000_000 else 10
    is_common, is_rare = (counts >= least) & ~is_missing, (counts < least) & (counts > 0) & ~is_missing
    common, rare, missing = int(is_common.sum()), int(is_rare.sum()), int(counts[is_missing].sum())
    if missing == row_count:
        return Encoded("left out: it is always empty")
    if not missing and common + rare >= _UNIQUE_SHARE * len(column.codes):
        return Encoded("left out: it is unique per row")
    if not common and not missing:
        return Encoded(f"left out: no value occurs {least} times")

    rare_row = first_row + common if rare else ABSENT
    missing_row = first_row + common + bool(rare) if missing else ABSENT
    rows = np.where(is_common, first_row + np.cumsum(is_common) - 1, np.where(is_missing, missing_row, rare_row))
    summary = f"{'lists of ' if column.starts is not None else ''}categories: {common:,}"
    if rare:
        summary += f", and {rare:,} rare sharing one row"
    if padded := [*filter(_PADDED_FRACTION.fullmatch, column.values.some(np.flatnonzero(is_common)[:1000].tolist()))]:
        summary += f'; send them as strings, since "{padded[0]}" is not the number {float(padded[0])}'
    return Encoded(
        summary + _missing_share(missing, row_count),
        Categories(column.name, _chosen(column.values, is_common), first_row, missing_row, rare_row),
        common + bool(rare) + bool(missing),
        rows.astype(np.int32)[column.codes],
        column.starts,
    )


def _encode_numbers(column: Numeric, first_row: int) -> Encoded:
    is_missing = np.isnan(column.numbers)
    ordered = np.sort(column.numbers[~is_missing])
    if not len(ordered):
        return Encoded("left out: it is always empty")
    edges = bucket_edges(ordered, int(np.clip(len(ordered) ** (1 / 3) / 3, 4, 64)))
    missing = int(is_missing.sum())
    missing_row = first_row + len(edges) + 1 if missing else ABSENT
    features = np.where(is_missing, missing_row, first_row + np.searchsorted(edges, column.numbers, "right"))
    summary = f"numbers from {ordered[0]:g} to {ordered[-1]:g}, buckets: {len(edges) + 1}"
    return Encoded(
        summary + _missing_share(missing, len(is_missing)),
        Buckets(column.name, edges, first_row, missing_row),
        len(edges) + 1 + bool(missing),
        features.astype(np.int32),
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


def _missing_share(missing: int, row_count: int) -> str:
    if not missing:
        return ""
    return f"; {missing / row_count:.0%} missing" if 100 * missing >= row_count else f"; {missing:,} missing"


def _chosen(texts: Texts, is_chosen: NDArray[np.bool_]) -> Texts:
    lengths = np.diff(texts.offsets)
    data = texts.data[texts.offsets[0] : texts.offsets[-1]][np.repeat(is_chosen, lengths)]
    return Texts(data, np.concatenate([[0], np.cumsum(lengths[is_chosen])]))


def interleave(columns: Sequence[Encoded], clicks: NDArray[np.bool_]) -> Examples:
    widths = np.zeros(len(clicks), np.int64)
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
    return Examples.of(starts, features, np.empty(0), clicks)
