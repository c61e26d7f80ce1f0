"""Every reason why a column is left out of training, in the order of checking and in the words of the report."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import JOIN_COLUMNS, Categorical, LogColumn, matches
from fmserve.features.text.spellings import means_missing
from fmserve.training.checks.times import is_time_of_logging, is_unix_time

FRACTION = re.compile(r" *[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)? *")
_FRAME_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_UNIQUE_SHARE = 0.99
_LEAST_SHARE_GIVEN = 0.01
BID = "left out: it is the ad's bid. `train --trust` would keep it"
NO_GAIN = "left out: it is new, and does not lower the held-out log loss. `train --trust` would keep it"
NOT_A_FIELD = "left out: the model lacks it"
LIKE_WEIGHT = "left out: it looks like a weight"
_ALWAYS_EMPTY = "left out: it is always empty"


def by_options(name: str, ignore: Sequence[str], trust: Sequence[str]) -> str | None:
    if name in JOIN_COLUMNS:
        return "left out: `fmserve join` wrote it"
    if name not in trust and matches(name, ignore):
        return "left out: it is in --ignore"
    return "left out: it is a data frame's index" if name not in trust and _FRAME_INDEX.fullmatch(name) else None


def by_name(name: str) -> str | None:
    return "left out: no field can have this name" if "=" in name or not name else None


def by_first_cells(cells: Sequence[str]) -> str | None:
    fractions = set(filter(FRACTION.fullmatch, cells))
    is_mostly_fractions = 2 * len(fractions) > max(len(cells), 10) and not all(map(is_unix_time, fractions))
    return "left out: it holds fractions" if is_mostly_fractions else None


def by_time(column: LogColumn) -> str | None:
    reason = "left out: it holds the time of logging, which no later request can repeat"
    return reason if is_time_of_logging(column) else None


def by_absence(column: LogColumn, impressions: NDArray[np.float64]) -> str | None:
    """For a column that one stray caller could have added."""
    is_missing = (
        means_missing(column.values)[column.codes] if isinstance(column, Categorical) else np.isnan(column.numbers)
    )
    is_given = ~(is_missing if column.starts is None else is_missing[column.starts[:-1]])
    if not is_given.any():
        return _ALWAYS_EMPTY
    is_rare = impressions[is_given].sum() < _LEAST_SHARE_GIVEN * impressions.sum()
    return f"left out: under {_LEAST_SHARE_GIVEN:.0%} of the rows have it" if is_rare else None


def by_categories(counts: NDArray[np.number], is_missing: NDArray[np.bool_], total: float, least: int) -> str | None:
    """`counts` has the impressions of each value, which needs `least` of them for a row. The log has `total`."""
    missing, given = int(counts[is_missing].sum()), counts[~is_missing]
    if missing == total:
        return _ALWAYS_EMPTY
    if not missing and len(given) >= _UNIQUE_SHARE * counts.sum():
        return "left out: it is unique per row"
    return f"left out: no value occurs {least} times" if not missing and (given < least).all() else None


def by_numbers(is_missing: NDArray[np.bool_]) -> str | None:
    return _ALWAYS_EMPTY if is_missing.all() else None
