"""Which rows of a log the previous model has learnt already, as most of a sliding window is.

A model records a fingerprint of its log's first rows and one of its last. The next log is searched for them.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, LogColumn, Numeric
from fmserve.click_logs.outcomes import Outcomes

_RUN_ROWS = 64
_MOST_COLUMNS = 8
_TEXT_BYTES = 4
_MIX = np.uint64(0x9E3779B97F4A7C15)
_NONE = slice(0, 0)


class LogEnds(msgspec.Struct):
    columns: list[str]
    rows: int
    first: str
    last: str


def log_ends(columns: Sequence[LogColumn], outcomes: Outcomes) -> LogEnds | None:
    """None for a log too short to be known by its ends."""
    if (count := len(outcomes.clicks)) < _RUN_ROWS:
        return None
    chosen = columns[:_MOST_COLUMNS]
    first, last = (_run_hashes(chosen, outcomes, slice(at, at + _RUN_ROWS))[0] for at in (0, count - _RUN_ROWS))
    return LogEnds([column.name for column in chosen], count, f"{first:016x}", f"{last:016x}")


def seen_rows(ends: LogEnds | None, columns: Sequence[LogColumn], outcomes: Outcomes) -> slice:
    by_name, count = {column.name: column for column in columns}, len(outcomes.clicks)
    if ends is None or count < _RUN_ROWS or not by_name.keys() >= set(ends.columns):
        return _NONE
    hashes = _run_hashes([by_name[name] for name in ends.columns], outcomes, slice(0, count))
    # A run that comes more than once marks no place.
    if len(found := np.flatnonzero(hashes == int(ends.last, 16))) == 1:
        end = int(found[0]) + _RUN_ROWS
        return slice(max(0, end - ends.rows), end)
    if len(found := np.flatnonzero(hashes == int(ends.first, 16))) == 1:  # The newest rows come first.
        return slice(int(found[0]), min(count, int(found[0]) + ends.rows))
    return _NONE


def last_features(starts: NDArray[np.int64], features: NDArray[np.int32]) -> list[LogColumn]:
    """libsvm's rows have no columns, so they are known by their last feature."""
    return [Numeric("last feature", np.where(np.diff(starts) > 0, features[starts[1:] - 1], np.nan))]


def _run_hashes(columns: Sequence[LogColumn], outcomes: Outcomes, rows: slice) -> NDArray[np.uint64]:
    """A hash of each run of neighbours among `rows`."""
    by_row = _mixed(outcomes.clicks[rows].astype(np.uint64), outcomes.non_clicks[rows].astype(np.uint64))
    for column in columns:
        by_row = _mixed(by_row, _cell_hashes(column, rows))
    runs = np.zeros(len(by_row) - _RUN_ROWS + 1, np.uint64)
    for offset in range(_RUN_ROWS):
        runs *= _MIX
        runs += by_row[offset : offset + len(runs)]
    return runs


def _cell_hashes(column: LogColumn, rows: slice) -> NDArray[np.uint64]:
    """Of a text, its length and its last few bytes are enough. Of a list, its first item."""
    firsts = rows if column.starts is None else column.starts[rows]
    if not isinstance(column, Categorical):
        return np.nan_to_num(column.numbers[firsts]).view(np.uint64)
    codes = column.codes[firsts]
    starts, ends = column.values.offsets[codes], column.values.offsets[codes + 1]
    hashes = (ends - starts).astype(np.uint64)
    for back in range(1, _TEXT_BYTES + 1):
        has_byte = ends - back >= starts
        hashes[has_byte] = hashes[has_byte] << np.uint64(8) | column.values.data[ends[has_byte] - back]
    return hashes


def _mixed(state: NDArray[np.uint64], more: NDArray[np.uint64]) -> NDArray[np.uint64]:
    state = (state * _MIX ^ more) * _MIX
    return state ^ state >> np.uint64(32)
