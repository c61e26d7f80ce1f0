"""Which rows stand for the future while settings are chosen.

Logs run in time order, so that is their last rows. In a log that is sorted by something else, the last rows are
another population instead, and a random draw stands in for them.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.training.columns import Categorical, Column

_HELD_SHARE = 0.15
_MOST_HELD_ROWS = 500_000
_SHORTEST_RUN = 3
_SEED = 1
_TIME_WORDS = {"ts", "dt", "time", "timestamp", "date", "datetime", "minute", "hour", "day", "week", "month", "session"}
_WRITTEN_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?\b.*|\d{4}-\d\d-\d\dT.*|\d\d?[./]\d\d?[./]\d{4}\b.*")
# As in 14102100, 20141021 and 1413849600.
_DATE_IN_DIGITS = re.compile(r"(20)?\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}|[12]\d{9}(\d{3})?")


class Split(NamedTuple):
    fitted: NDArray[np.int64]
    held: NDArray[np.int64]
    description: str


def split_rows(clicks: NDArray[np.bool_], columns: Sequence[Column] = ()) -> Split:
    """Both parts have a click and a non-click, given that the log has two of each."""
    count = _held_count(len(clicks))
    rows = np.arange(len(clicks))
    if not (reason := _why_not_the_last(clicks, columns, count)):
        return Split(rows[:-count], rows[-count:], f"the last {count:,} rows")
    random, is_held = np.random.default_rng(_SEED), np.zeros(len(clicks), bool)
    for kind in (rows[clicks], rows[~clicks]):
        is_held[random.choice(kind, max(1, len(kind) * count // len(rows)), replace=False)] = True
    return Split(rows[~is_held], rows[is_held], f"{is_held.sum():,} random rows, because {reason}")


def is_passing_time(column: Column) -> bool:
    """Whether a column says when the log was written, in values that no later request can have."""
    if not isinstance(column, Categorical) or column.starts is not None:
        return False
    if not (_all_match(column, _WRITTEN_DATE) or (_is_named_as_time(column) and _all_match(column, _DATE_IN_DIGITS))):
        return False
    count = _held_count(len(column.codes))
    seen = np.bincount(column.codes[:-count], minlength=column.values.count) > 0
    return bool(seen[column.codes[-count:]].mean() < 0.5) or _is_sort_key(column)


def _held_count(row_count: int) -> int:
    return int(np.clip(_HELD_SHARE * row_count, 1, _MOST_HELD_ROWS))


def _why_not_the_last(clicks: NDArray[np.bool_], columns: Sequence[Column], count: int) -> str | None:
    before, after = clicks[:-count].mean(), clicks[-count:].mean()
    odds = before * (1 - after), after * (1 - before)
    if min(odds) <= max(odds) / 3:
        return "the click rate of the last rows is unlike the rest"
    keys = [column for column in columns if _is_sort_key(column)]
    if not keys or any(_is_time(column) for column in keys) or any(map(is_passing_time, columns)):
        return None
    return f"the log is sorted by {keys[0].name!r}, not by time"


def _is_sort_key(column: Column) -> bool:
    """Whether it has several values, and they come in order or each in one run of rows."""
    if isinstance(column, Categorical):
        runs = 1 + int(np.count_nonzero(np.diff(column.codes)))
        return column.starts is None and 1 < runs <= min(column.values.count, len(column.codes) // _SHORTEST_RUN)
    steps = np.diff(column.numbers[~np.isnan(column.numbers)])
    return bool((steps > 0).any() != (steps < 0).any())


def _is_time(column: Column) -> bool:
    return _is_named_as_time(column) or (isinstance(column, Categorical) and _all_match(column, _DATE_IN_DIGITS))


def _is_named_as_time(column: Column) -> bool:
    return any(word.lower() in _TIME_WORDS for word in re.findall("[A-Z]+(?![a-z])|[A-Za-z][a-z]*", column.name))


def _all_match(column: Categorical, pattern: re.Pattern[str]) -> bool:
    values = list(filter(None, map(column.values.at, range(min(column.values.count, 1000)))))
    return bool(values) and all(map(pattern.fullmatch, values))
