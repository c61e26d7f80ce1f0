"""Columns that say when a row was logged. No later request can have their values.

One rule finds them, whatever they are called: the values read as times, and the log's end has none of its start's.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, LogColumn
from fmserve.features.text.spellings import means_missing

_SAMPLE_ROWS = 300
_END_SHARE = 0.15
_MOST_COMING_AGAIN = 0.02
_MOST_OUT_OF_ORDER = 0.05
_SHORTEST_RUN = 3
_UNIX_SECONDS = 6e8, 2.2e9  # From 1989 to 2039.
_NUMBER = re.compile(r"\d{6,19}(\.\d+)?([eE]\+?\d\d?)?")
_YEAR_FIRST = re.compile(
    r"(19|20)\d\d[-/]\d\d?[-/]\d\d?(\D.*)?|(19|20)?\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}"
)
_YEAR_LAST = re.compile(r"\d\d?[-./]\d\d?[-./](19|20)\d\d(\D.*)?")
# Nothing in the data tells the ten-digit ids by which a log is sorted from Unix seconds.
_NAME_OF_ID = re.compile(r"(.*[^a-zA-Z])?(id|ID)|.*[a-z]I[dD]")


def is_time_of_logging(column: LogColumn) -> bool:
    if not isinstance(column, Categorical) or not _reads_as_times(column):
        return False
    count = max(1, int(_END_SHARE * len(column.codes)))
    is_given = ~means_missing(column.values)
    is_at_start = np.bincount(column.codes[:count], minlength=column.values.count) > 0
    end = column.codes[-count:][is_given[column.codes[-count:]]]
    moves_on = len(end) > 0 and is_at_start[end].mean() <= _MOST_COMING_AGAIN
    # The two ends also share a value if the log lies within one tick of the clock, or nearly so.
    return bool(moves_on) or column.values.count == 1 or is_sort_key(column)


def direction_in_time(column: LogColumn) -> int:
    """1 if the column holds times that rise through the log, −1 if they fall, and otherwise 0."""
    if not _reads_as_times(column):
        return 0
    texts = _sample(column)
    if all(map(_NUMBER.fullmatch, texts)):
        moments = np.array(texts, np.float64)
    elif all(map(_YEAR_FIRST.fullmatch, texts)):
        moments = np.unique(texts, return_inverse=True)[1].astype(np.float64)
    else:  # Day and month may come in either order, but a time that sorts the log is taken to rise.
        return int(is_sort_key(column))
    steps = np.triu(moments - moments[:, None])
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    return int(np.sign(rises - falls)) if min(rises, falls) <= _MOST_OUT_OF_ORDER * (rises + falls) else 0


def is_sort_key(column: LogColumn) -> bool:
    """Whether it has several values, and they come in order or each in one run of rows."""
    if isinstance(column, Categorical):
        runs = 1 + int(np.count_nonzero(np.diff(column.codes)))
        return column.starts is None and 1 < runs <= min(column.values.count, len(column.codes) // _SHORTEST_RUN)
    steps = np.diff(column.numbers[~np.isnan(column.numbers)])
    return bool((steps > 0).any() != (steps < 0).any())


def _reads_as_times(column: LogColumn) -> bool:
    if _NAME_OF_ID.fullmatch(column.name) or column.starts is not None:
        return False
    texts = _sample(column)
    return bool(texts) and any(
        all(map(form, texts)) for form in (is_unix_time, _YEAR_FIRST.fullmatch, _YEAR_LAST.fullmatch)
    )


def is_unix_time(text: str) -> bool:
    """In seconds, or in thousandths, millionths or billionths of one."""
    earliest, latest = _UNIX_SECONDS
    return bool(_NUMBER.fullmatch(text)) and any(earliest < float(text) / 1000**power < latest for power in range(4))


def _sample(column: LogColumn) -> list[str]:
    """The values of some rows from all through the log, in its order, without those that are missing."""
    if isinstance(column, Categorical):
        codes = _spread(column.codes)
        return column.values.some(codes[~means_missing(column.values)[codes]].tolist())
    numbers = _spread(column.numbers)
    return [f"{number:.0f}" for number in numbers[~np.isnan(numbers)]]


def _spread(cells: NDArray[Any]) -> NDArray[Any]:
    return cells.take(np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE_ROWS)).astype(np.int64))
