"""A log whose rows have no ids is known by two fingerprints: one of its first rows, and one of its last.

A model records those of its latest logs, and the next log is searched for them.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, LogColumn, Numeric
from fmserve.click_logs.outcomes import Outcomes

_RUN_ROWS = 64
_MOST_COLUMNS = 8
_TEXT_BYTES = 4
_MIX = np.uint64(0x9E3779B97F4A7C15)
_Hash = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]


class LogEnds(msgspec.Struct):
    columns: list[str]
    rows: Annotated[int, msgspec.Meta(ge=_RUN_ROWS, le=1 << 48)]
    first: _Hash
    last: _Hash


def log_ends(columns: Sequence[LogColumn], outcomes: Outcomes) -> LogEnds | None:
    """None for a log too short to be known by its ends."""
    if (count := len(outcomes.clicks)) < _RUN_ROWS:
        return None
    chosen = columns[:_MOST_COLUMNS]
    first, last = (_run_hashes(chosen, outcomes, slice(at, at + _RUN_ROWS))[0] for at in (0, count - _RUN_ROWS))
    return LogEnds([column.name for column in chosen], count, f"{first:016x}", f"{last:016x}")


def rows_between_ends(logs: Sequence[LogEnds], columns: Sequence[LogColumn], outcomes: Outcomes) -> NDArray[np.bool_]:
    """Which rows were in one of the `logs`, whose fingerprints are all of the same columns."""
    by_name, count = {column.name: column for column in columns}, len(outcomes.clicks)
    is_found = np.zeros(count, bool)
    if not logs or count < _RUN_ROWS or not by_name.keys() >= set(logs[0].columns):
        return is_found
    hashes = _run_hashes([by_name[name] for name in logs[0].columns], outcomes, slice(0, count))
    for log in logs:
        first, last, span = int(log.first, 16), int(log.last, 16), log.rows - _RUN_ROWS
        # A run that comes more than once marks no place.
        if len(found := np.flatnonzero(hashes == last)) == 1:
            start = int(found[0]) - span
        elif len(found := np.flatnonzero(hashes == first)) == 1:  # The newest rows come first.
            start = int(found[0])
        else:
            continue
        if all(hashes[at] == end for at, end in ((start, first), (start + span, last)) if 0 <= at < len(hashes)):
            is_found[max(0, start) : start + log.rows] = True
    return is_found


def last_features(starts: NDArray[np.int64], features: NDArray[np.int32]) -> list[LogColumn]:
    """libsvm's rows have no columns, so they are known by their last feature."""
    return [Numeric("last feature", np.where(np.diff(starts) > 0, features[starts[1:] - 1], np.nan))]


def _run_hashes(columns: Sequence[LogColumn], outcomes: Outcomes, rows: slice) -> NDArray[np.uint64]:
    """A hash of each run of neighbours among `rows`."""
    by_row = mixed(outcomes.clicks[rows].astype(np.uint64), outcomes.non_clicks[rows].astype(np.uint64))
    for column in columns:
        by_row = mixed(by_row, _cell_hashes(column, rows))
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


def mixed(state: NDArray[np.uint64], more: NDArray[np.uint64]) -> NDArray[np.uint64]:
    state = (state * _MIX ^ more) * _MIX
    return state ^ state >> np.uint64(32)
