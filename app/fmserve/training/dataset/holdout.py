"""Which impressions stand for the future while settings are chosen.

Logs run in time order, so that is their last rows. In a log that is sorted by something else, the last rows are
another population instead, and a random draw stands in for them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import LogColumn
from fmserve.click_logs.outcomes import Outcomes
from fmserve.training.checks.times import direction_in_time, is_sort_key
from fmserve.training.fit.data import Sample

_HELD_SHARES = 0.15, 0.3  # The larger is for a short log.
_ENOUGH_HELD = 3000
_MOST_HELD_ROWS = 500_000
_SEED = 1


class Split(NamedTuple):
    fitted: Sample
    held: Sample
    description: str
    is_fair: bool = True  # Whether the held-out rows are new to the model, and so can choose its settings.


def split_rows(
    outcomes: Outcomes,
    columns: Sequence[LogColumn] = (),
    is_learnt: NDArray[np.bool_] | None = None,
    *,
    in_time_order: bool = False,
) -> Split:
    """Both parts have a click and a non-click, given that the log has two of each.

    The rows that the previous model has learnt are never held out.
    """
    rows = np.arange(len(outcomes.clicks))
    new = rows[(outcomes.impressions > 0) & (True if is_learnt is None else ~is_learnt)]
    if outcomes.at(new).fewest_of_a_kind() < 2:
        whole = Sample(rows, outcomes)
        return Split(whole, whole, "none, because the previous model has learnt all but a few of the rows", False)

    direction = 1 if in_time_order else next(filter(None, map(direction_in_time, columns)), 0)
    if not direction and outcomes.impressions.max() > 1:
        return _split_counts(outcomes, new, "each row counts several")
    count = max(1, round(_held_share(outcomes, new) * len(new)))
    earlier, latest = (new[count:], new[:count]) if direction < 0 else (new[:-count], new[-count:])
    if not direction and (key := next(filter(is_sort_key, columns), None)):
        return _split_counts(outcomes, new, f"the log is sorted by {key.name!r}, not by time")
    if not len(earlier) or not _are_alike(outcomes.at(earlier).click_rate(), outcomes.at(latest).click_rate()):
        return _split_counts(outcomes, new, "the click rate of the last rows is unlike the rest")
    fitted = np.delete(rows, latest)
    description = f"the {'first' if direction < 0 else 'last'} {count:,} rows"
    return Split(Sample(fitted, outcomes.at(fitted)), Sample(latest, outcomes.at(latest)), description)


def _held_share(outcomes: Outcomes, new: NDArray[np.int64]) -> float:
    share = float(np.clip(_ENOUGH_HELD / outcomes.impressions[new].sum(), *_HELD_SHARES))
    return min(share, _MOST_HELD_ROWS / len(new))


def _are_alike(rate: float, other: float) -> bool:
    odds = rate * (1 - other), other * (1 - rate)
    return min(odds) > max(odds) / 3


def _split_counts(outcomes: Outcomes, new: NDArray[np.int64], reason: str) -> Split:
    """Hold out a share of the clicks and of the non-clicks of the `new` rows. A counted row may be split."""
    random, share = np.random.default_rng(_SEED), _held_share(outcomes, new)
    clicks, non_clicks = np.zeros((2, len(outcomes.clicks)))
    for held_counts, counts in ((clicks, outcomes.clicks[new]), (non_clicks, outcomes.non_clicks[new])):
        drawn = random.binomial(counts.astype(np.int64), share)
        if drawn.sum() in (0, counts.sum()):  # Each part needs one.
            drawn[:] = np.arange(len(new)) == counts.argmax()
        held_counts[new] = drawn
    held = outcomes._replace(clicks=clicks, non_clicks=non_clicks)
    rest = outcomes._replace(clicks=outcomes.clicks - clicks, non_clicks=outcomes.non_clicks - non_clicks)
    fitted_rows, held_rows = np.flatnonzero(rest.impressions), np.flatnonzero(held.impressions)
    return Split(
        Sample(fitted_rows, rest.at(fitted_rows)),
        Sample(held_rows, held.at(held_rows)),
        f"{held.impressions.sum():,.0f} random impressions, because {reason}",
    )
