"""Columns that give the label away. They are filled in after the impression, so no request can have them."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import LogColumn, Numeric, for_each_value
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, quote
from fmserve.evaluation.metrics import entropy, row_losses

# The strongest honest column that we know, Frappe's `item`, leaves about half of the log loss.
_LEAST_LOSS_LEFT = 0.15
_FEWEST_OF_A_KIND = 20
_QUANTILES = 9
_MOST_USUAL_VALUES = 2  # Such as 0, and an empty cell.
_MOST_NON_CLICKS_LEFT = 0.05  # Among a leak's other values, as a share of what chance would put there.
_FEWEST_CLICKS, _LEAST_SHARE_OF_CLICKS = 5, 0.001  # A tester's few clicks are no leak.
_FEWEST_CLICKS_IN_USE = 30  # A field that is in use already is checked every hour, and so gets many more chances.
_LEAST_SURPRISE = math.log(1e6)


def refuse_leaks(reasons: Mapping[str, str | None]) -> None:
    """`reasons` has what `why_leaky` said of each column."""
    if leaks := [f"column {quote(name)} gives the label away: {reason}" for name, reason in reasons.items() if reason]:
        raise InputError(
            f"{'; '.join(leaks[:5])}. What is known only after the impression belongs in --ignore. "
            "If requests really have it, name it in --trust"
        )


def why_leaky(
    column: LogColumn, features: NDArray[np.int32] | None, outcomes: Outcomes, *, is_in_use: bool
) -> str | None:
    """What is too good to be true about a column, if anything is. `features` has each cell's row, if some share one."""
    if isinstance(column, Numeric):
        codes: NDArray[np.integer] = _ranges(column, outcomes)
    else:
        codes = column.codes if features is None else features - features.min()
    clicks, non_clicks = (
        np.bincount(codes, for_each_value(counts, column.starts)).astype(float)
        for counts in (outcomes.clicks, outcomes.non_clicks)
    )
    if min(clicks.sum(), non_clicks.sum()) >= _FEWEST_OF_A_KIND and _loss_left(clicks, non_clicks) < _LEAST_LOSS_LEFT:
        return "by itself it tells nearly every click from every non-click"
    rate = clicks.sum() / (clicks.sum() + non_clicks.sum())
    fewest_clicks = _FEWEST_CLICKS_IN_USE if is_in_use else _FEWEST_CLICKS
    usual = np.argsort(-non_clicks)[:_MOST_USUAL_VALUES]
    for count in range(1, len(usual) + 1):
        hits, misses = clicks.sum() - clicks[usual[:count]].sum(), non_clicks.sum() - non_clicks[usual[:count]].sum()
        if (
            hits >= max(fewest_clicks, _LEAST_SHARE_OF_CLICKS * clicks.sum())
            and misses < _MOST_NON_CLICKS_LEFT * (1 - rate) * (hits + misses)
            and _surprise(hits, misses, rate) > _LEAST_SURPRISE
        ):
            values = "its usual value" if count == 1 else "its two usual values"
            return f"of the {hits + misses:,.0f} impressions without {values}, {hits:,.0f} are clicks"
    return None


def _ranges(column: Numeric, outcomes: Outcomes) -> NDArray[np.intp]:
    """Each number's range. The field's own buckets may straddle the place where clicks part from the rest."""
    edges = [np.inf]  # Past it lies only NaN.
    for counts in (outcomes.clicks, outcomes.non_clicks):
        numbers = column.numbers[for_each_value(counts > 0, column.starts) & ~np.isnan(column.numbers)]
        if len(numbers):
            edges.extend(np.quantile(numbers, np.linspace(0, 1, _QUANTILES), method="nearest"))
    # A number that is an edge, as a heap of zeros is, gets a range to itself.
    return np.searchsorted(np.union1d(edges, np.nextafter(edges, np.inf)), column.numbers, "right")


def _loss_left(clicks: NDArray[np.float64], non_clicks: NDArray[np.float64]) -> float:
    """The log loss of predicting each impression from the others with its value, over that of the click rate."""
    counts = clicks + non_clicks
    rate = float(clicks.sum() / counts.sum())
    others = np.maximum(counts, 1)  # One impression at the click rate takes the place of the one that is left out.
    losses = clicks * row_losses((clicks - 1 + rate) / others, True)
    losses += non_clicks * row_losses((clicks + rate) / others, False)
    return float(losses.sum() / counts.sum() / entropy(rate))


def _surprise(hits: float, misses: float, rate: float) -> float:
    """The logarithm of how much likelier these outcomes are at their own click rate than at `rate`."""
    total = hits + misses
    return -hits * math.log(rate) - misses * math.log1p(-rate) - (total * entropy(hits / total) if misses else 0)
