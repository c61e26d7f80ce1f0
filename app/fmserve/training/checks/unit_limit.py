"""Limits what one unit, such as a user, can teach in an hour, so that a bot cannot move an ad's score for everyone.

The log itself says what is usual: the limit on a unit's rows in an hour is twice what 99% of units stay within, and
likewise for its rows of one ad. Past a limit, each row weighs (limit / rows)², whatever its label. So a heavy user
loses a little, and a burst teaches less the larger it is.
"""

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.column_readers import CategoryReader
from fmserve.click_logs.columns import AD, UNIT
from fmserve.click_logs.outcomes import Outcomes
from fmserve.tables import Table, TableRows

_USUAL_QUANTILE = 0.99
_TIMES_USUAL = 2
_LEAST_LIMITS = 10, 3  # For a unit, and for a unit and an ad.
_HOUR_MICROSECONDS = 3600 * 10**6

# A placeholder, which stands for every anonymous user, has many rows, sees many ads, and clicks much as others do.
_PLACEHOLDER_ROWS, _PLACEHOLDER_SHARE = 100, 0.01
_PLACEHOLDER_ODDS = 1 / 10, 4
_PLACEHOLDER_EXTRA_SHARE_OF_AN_AD = 0.5


class UnitLimit:
    """Reads a joined log's units beside its other columns. A log without `_unit` has no limit."""

    def __init__(self, table: Table) -> None:
        self._readers = {name: CategoryReader(name) for name in (UNIT, AD) if {UNIT, name} <= set(table.columns)}

    def read(self, batch: TableRows) -> None:
        for name, reader in self._readers.items():
            batch.single(name)  # This refuses a list.
            reader.read(batch)

    def limited(self, outcomes: Outcomes, microseconds: NDArray[np.int64]) -> Outcomes:
        """The outcomes of all the rows that were read, given their times, with lower weights past a limit."""
        if not self._readers:
            return outcomes
        units, *ads = (reader.finish() for reader in self._readers.values())
        codes = np.where((np.diff(units.values.offsets) == 0)[units.codes], -1, units.codes)
        weights = limit_units(codes, ads[0].codes if ads else None, microseconds // _HOUR_MICROSECONDS, outcomes)
        return outcomes._replace(weights=outcomes.weights * weights)


def limit_units(
    units: NDArray[np.integer], ads: NDArray[np.integer] | None, hours: NDArray[np.integer], outcomes: Outcomes
) -> NDArray[np.float64]:
    """Each row's weight. Units and ads are numbered from 0, and a row with no unit has -1."""
    weights = np.ones(len(units))
    rows = np.flatnonzero((units >= 0) & ~np.isin(units, _placeholders(units, ads, outcomes)))
    if not len(rows):
        return weights
    groups = units[rows].astype(np.int64)
    for key, least in zip((hours, ads), _LEAST_LIMITS, strict=True):
        if key is None:
            break
        codes = key[rows] - key.min()
        _, groups, sizes = np.unique(groups * (int(codes.max()) + 1) + codes, return_inverse=True, return_counts=True)
        limit = max(least, _TIMES_USUAL * int(np.quantile(sizes, _USUAL_QUANTILE, method="lower")))
        weights[rows] = np.minimum(weights[rows], np.square(limit / sizes[groups]))
    return weights


def _placeholders(units: NDArray[np.integer], ads: NDArray[np.integer] | None, outcomes: Outcomes) -> list[int]:
    sizes = np.bincount(units[units >= 0])
    large = np.flatnonzero(sizes >= max(_PLACEHOLDER_ROWS, _PLACEHOLDER_SHARE * len(units)))
    return [unit for unit in large.tolist() if _is_like_the_rest(units == unit, ads, outcomes)]


def _is_like_the_rest(is_own: NDArray[np.bool_], ads: NDArray[np.integer] | None, outcomes: Outcomes) -> bool:
    own, rest = outcomes.at(is_own), outcomes.at(~is_own)
    if not rest.fewest_of_a_kind():
        return True
    # One more click, seen and expected, keeps a unit that is too small to tell from being called odd.
    odds = (own.clicks.sum() + 1) / (own.non_clicks.sum() * rest.clicks.sum() / rest.non_clicks.sum() + 1)
    if not _PLACEHOLDER_ODDS[0] <= odds <= _PLACEHOLDER_ODDS[1]:
        return False
    if ads is None:
        return True
    is_favourite = ads == np.bincount(ads[is_own]).argmax()
    return bool(is_favourite[is_own].mean() - is_favourite[~is_own].mean() < _PLACEHOLDER_EXTRA_SHARE_OF_AN_AD)
