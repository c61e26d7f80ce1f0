"""A log's columns in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts

# The columns that `fmserve join` writes beside the label and the requests' fields. None of them is ever a feature.
ID, TIME, UNIT, AD = "_id", "_time", "_unit", "_ad"
BID_FIELD = "_bid_field"  # Which of the row's fields is its catalog's bid, or "".
JOIN_COLUMNS = (ID, TIME, UNIT, AD, BID_FIELD, "_model", "_version", "_p_click", "_trial", "_is_challenger", "_share")


@dataclass(frozen=True)
class Categorical:
    """`values` are distinct and canonical, and a code is an index into them. The empty value means missing."""

    name: str
    values: Texts
    codes: NDArray[np.int32]
    starts: NDArray[np.int64] | None = None  # If it holds lists: where each row's codes start. Each has one or more.
    separator: str = ""  # What its cells were split at.


@dataclass(frozen=True)
class Numeric:
    name: str
    numbers: NDArray[np.float64]  # NaN means missing.
    starts: NDArray[np.int64] | None = None  # As for categories, if some row has several numbers.


LogColumn = Categorical | Numeric


def matches(column: str, patterns: Sequence[str]) -> bool:
    return column in patterns or any(fnmatchcase(column, pattern) for pattern in patterns)


def for_each_value(by_row: NDArray[Any], starts: NDArray[np.int64] | None) -> NDArray[Any]:
    """What a row has, once for each value in the row's list."""
    return by_row if starts is None else np.repeat(by_row, np.diff(starts))
