"""How each version did on the joined impressions, and whether a trial's sides differ by more than chance.

One user's impressions are alike, so every variance is taken over units. A request without a unit is one of its own.
"""

import math
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.click_logs.columns import TIME
from fmserve.evaluation.metrics import entropy, row_losses

_Z = 1.96  # For 95%.
_SPLIT_Z = 4.0  # A warning that chance seldom sets off, though each share of each trial is checked every hour.
# With fewer units or clicks on a side, the normal approximation would find differences that are not there.
_FEWEST_UNITS, _FEWEST_CLICKS = 30, 10


class VersionFigures(NamedTuple):
    version: str
    impressions: int
    clicks: int
    log_loss: float
    predicted_clicks: float
    rate_variance: float  # Of the click rate.

    def click_rate_interval(self) -> tuple[float, float]:
        """Wilson's, which stays within 0 and 1, for as many independent impressions as would vary this much."""
        n, rate = float(self.impressions), self.clicks / self.impressions
        if self.rate_variance > rate * (1 - rate) / n > 0:
            n = rate * (1 - rate) / self.rate_variance
        centre = (rate + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
        return max(centre - half, 0.0), min(centre + half, 1.0)


class Contrast(NamedTuple):
    live: float
    challenger: float
    margin: float  # A difference past this is beyond chance. It is infinite where there is too little to tell.

    @property
    def is_beyond_chance(self) -> bool:
        return abs(self.challenger - self.live) > self.margin


class WrongSplit(NamedTuple):
    share: float  # That was asked for.
    units: int
    challenger_units: int


class TrialFigures(NamedTuple):
    version: str  # The challenger's newest.
    live_impressions: int
    challenger_impressions: int
    click_rate: Contrast
    log_loss: Contrast  # Each side's, as it would be if both had the same click rate.
    wrong_splits: list[WrongSplit]


class _TrialTotals(NamedTuple):
    trial: str
    version: str
    live_impressions: int
    challenger_impressions: int
    fewest_units: int  # These two are of the side that has fewer.
    fewest_clicks: int
    live_rate: float
    challenger_rate: float
    live_loss: float
    challenger_loss: float
    rate_variance: float  # These three are of the differences between the sides.
    loss_variance: float
    covariance: float


# The jackknife: each unit's part in the variance is how far the rate would move without it.
_VERSIONS = """
WITH units AS (
    SELECT version, min(time) AS time, count(*) AS n, sum(clicked)::DOUBLE AS clicks, sum(loss) AS loss,
        sum(p_click) AS p
    FROM impressions GROUP BY version, unit
), versions AS (
    SELECT version, min(time) AS first_time, sum(n)::BIGINT AS total, sum(clicks) AS all_clicks, sum(loss) AS all_loss,
        sum(p) AS predicted
    FROM units GROUP BY version
)
SELECT version, total, all_clicks::BIGINT, all_loss / total, predicted,
    sum(((clicks - n * all_clicks / total) / greatest(total - n, 1)) ** 2)
FROM units JOIN versions USING (version)
GROUP BY version, first_time, total, all_clicks, all_loss, predicted ORDER BY first_time
"""

# The click rate moves during a trial, so the sides are compared only within a *period* in which the share was the same.
# Logs of 0.2.0 do not have the share, and ten minutes stand in for that. Both sides weigh the periods alike, as in
# the Mantel-Haenszel test. A unit's *pull* is its part in the difference between the sides, if they are in truth equal.
_PERIODS = """
CREATE OR REPLACE TABLE cells AS
SELECT trial, coalesce(share, 2 + abs(time) // 600000000) AS period, is_challenger, unit, min(time) AS time,
    count(*) AS n, sum(clicked)::DOUBLE AS clicks, sum(loss) AS loss
FROM impressions WHERE trial <> '' GROUP BY ALL
"""
_TRIALS = """
WITH periods AS (
    SELECT trial, period, sum(clicks) / sum(n) AS period_rate, sum(loss) / sum(n) AS period_loss,
        sum(n) FILTER (NOT is_challenger)::DOUBLE AS live_n, sum(n) FILTER (is_challenger)::DOUBLE AS challenger_n,
        live_n * challenger_n / (live_n + challenger_n) AS weight
    FROM cells GROUP BY trial, period HAVING weight > 0
), weighed AS (
    SELECT *, weight / total_weight / if(is_challenger, challenger_n, live_n) AS part, if(is_challenger, 1, -1) AS sign
    FROM cells JOIN periods USING (trial, period)
    JOIN (SELECT trial, sum(weight) AS total_weight FROM periods GROUP BY trial) USING (trial)
), sides AS (
    SELECT trial, is_challenger, min(time) AS time, sum(n) AS n, count(DISTINCT unit) AS units, sum(clicks) AS clicks,
        sum(part * clicks) AS rate, sum(part * loss) AS loss
    FROM weighed GROUP BY ALL
), pulls AS (
    SELECT trial, sum(sign * part * (clicks - period_rate * n)) AS on_rate,
        sum(sign * part * (loss - period_loss * n)) AS on_loss
    FROM weighed GROUP BY trial, unit
), variances AS (
    SELECT trial, sum(on_rate ** 2) AS of_rate, sum(on_loss ** 2) AS of_loss, sum(on_rate * on_loss) AS of_both
    FROM pulls GROUP BY trial
), newest AS (
    SELECT trial, arg_max(version, time) AS version FROM impressions WHERE is_challenger GROUP BY trial
)
SELECT trial, version, live.n, challenger.n, least(live.units, challenger.units), least(live.clicks, challenger.clicks),
    live.rate, challenger.rate, live.loss, challenger.loss, of_rate, of_loss, of_both
FROM sides AS live JOIN sides AS challenger USING (trial) JOIN variances USING (trial) JOIN newest USING (trial)
WHERE challenger.is_challenger AND NOT live.is_challenger ORDER BY challenger.time
"""
_WRONG_SPLITS = f"""
SELECT trial, period, count(*) AS units, count(*) FILTER (is_challenger) AS challenged
FROM cells WHERE period <= 1 GROUP BY trial, period
HAVING abs(challenged - period * units) > {_SPLIT_Z} * sqrt(units * period * (1 - period)) + 1 ORDER BY min(time)
"""


def statistics_rows(joined: pa.Table, clicked: NDArray[np.int8], units: NDArray[np.int64]) -> pa.Table:
    """Rows for `TrialStatistics.TABLE`, from those of a joined log. `units` are equal for one unit's rows."""
    losses = row_losses(joined["_p_click"].to_numpy(), clicked.astype(bool))
    rows = joined.select(["_version", "_trial", "_is_challenger", "_share", "_p_click"])
    added = {"time": joined[TIME].cast(pa.int64()), "unit": units, "clicked": clicked, "loss": losses}
    return pa.table([*rows.columns, *added.values()], [*rows.column_names, *added])


class TrialStatistics:
    TABLE = "impressions"

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        database.execute(
            """CREATE TABLE impressions (version VARCHAR, trial VARCHAR, is_challenger BOOLEAN, share DOUBLE,
            p_click DOUBLE, time BIGINT, unit BIGINT, clicked TINYINT, loss DOUBLE)"""
        )

    def versions(self) -> list[VersionFigures]:
        return [VersionFigures(*row) for row in self._database.execute(_VERSIONS).fetchall()]

    def trials(self) -> list[TrialFigures]:
        """A trial is known by its name in the log, and so stays one while `retrain` moves its sides forward."""
        if self._database.execute(_PERIODS).fetchall() == [(0,)]:
            return []
        splits: dict[str, list[WrongSplit]] = {}
        for trial, *split in self._database.execute(_WRONG_SPLITS).fetchall():
            splits.setdefault(trial, []).append(WrongSplit(*split))
        trials = map(_TrialTotals._make, self._database.execute(_TRIALS).fetchall())
        return [_compare(totals, splits.get(totals.trial, [])) for totals in trials]


def _compare(totals: _TrialTotals, wrong_splits: list[WrongSplit]) -> TrialFigures:
    rates, losses = (totals.live_rate, totals.challenger_rate), (totals.live_loss, totals.challenger_loss)
    rate_margin = loss_margin = math.inf
    if totals.fewest_units >= _FEWEST_UNITS and totals.fewest_clicks >= _FEWEST_CLICKS and max(rates) < 1 - 1e-9:
        # More clicks raise the log loss of an equally good model, so each side's is divided by its rate's entropy.
        middle = sum(rates) / 2
        live, challenger = (loss * entropy(middle) / entropy(rate) for loss, rate in zip(losses, rates, strict=True))
        # The part of the loss that follows from the click rate is thereby gone, and so is its variance.
        slope = sum(losses) / 2 / entropy(middle) * math.log((1 - middle) / middle)
        variance = totals.loss_variance - 2 * slope * totals.covariance + slope**2 * totals.rate_variance
        losses = live, challenger
        rate_margin, loss_margin = _Z * math.sqrt(totals.rate_variance), _Z * math.sqrt(max(variance, 1e-12))
    contrasts = Contrast(*rates, rate_margin), Contrast(*losses, loss_margin)
    return TrialFigures(
        totals.version, totals.live_impressions, totals.challenger_impressions, *contrasts, wrong_splits
    )
