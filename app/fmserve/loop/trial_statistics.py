"""How each version did on the joined impressions, and whether a trial's sides differ by more than chance."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import duckdb
import pyarrow as pa

from fmserve.evaluation.metrics import row_losses
from fmserve.loop.join.impressions import Impression

_Z = 1.96  # For 95%.
# With fewer units or clicks on a side, the normal approximation would find differences that are not there.
_FEWEST_UNITS, _FEWEST_CLICKS = 30, 10


class VersionFigures(NamedTuple):
    version: str
    impressions: int
    clicks: int
    log_loss: float
    predicted_clicks: float

    def click_rate_interval(self) -> tuple[float, float]:
        """Wilson's, which stays within 0 and 1."""
        n, rate = self.impressions, self.clicks / self.impressions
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


class TrialFigures(NamedTuple):
    version: str
    live_impressions: int
    challenger_impressions: int
    click_rate: Contrast
    log_loss: Contrast


class _SideTotals(NamedTuple):
    version: str
    impressions: int
    units: int
    clicks: int
    click_rate: float
    rate_variance: float
    log_loss: float
    loss_variance: float


# One unit's impressions are alike, so the variance is taken over units: that of a ratio of two sums.
_SIDES = """
WITH units AS (
    SELECT trial, is_challenger, max(version) AS version, min(time) AS time,
        count(*) AS n, sum(clicked::INTEGER) AS clicks, sum(loss) AS loss
    FROM impressions WHERE trial IS NOT NULL GROUP BY trial, is_challenger, unit
), sides AS (
    SELECT trial, is_challenger, sum(clicks) / sum(n) AS click_rate, sum(loss) / sum(n) AS log_loss
    FROM units GROUP BY ALL
)
SELECT trial, is_challenger, max(version), sum(n), count(*), sum(clicks),
    click_rate, sum((clicks - click_rate * n) ** 2) / sum(n) ** 2,
    log_loss, sum((loss - log_loss * n) ** 2) / sum(n) ** 2
FROM units JOIN sides USING (trial, is_challenger)
GROUP BY trial, is_challenger, click_rate, log_loss ORDER BY min(time)
"""


class TrialStatistics:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        database.execute(
            """CREATE TABLE impressions (time DOUBLE, version VARCHAR, trial VARCHAR, is_challenger BOOLEAN,
            unit VARCHAR, p_click DOUBLE, clicked BOOLEAN, loss DOUBLE)"""
        )

    def add(self, impressions: Sequence[Impression]) -> None:
        names = "time", "version", "trial", "is_challenger", "unit", "p_click", "clicked"
        table = pa.table({name: [*map(attrgetter(name), impressions)] for name in names})
        loss = row_losses(table["p_click"].to_numpy(), table["clicked"].to_numpy())
        self._database.from_arrow(table.append_column("loss", [loss])).insert_into("impressions")

    def versions(self) -> list[VersionFigures]:
        query = """SELECT version, count(*), sum(clicked::INTEGER), avg(loss), sum(p_click)
            FROM impressions GROUP BY version ORDER BY min(time)"""
        return [VersionFigures(*row) for row in self._database.execute(query).fetchall()]

    def trials(self) -> list[TrialFigures]:
        """Each side counts only while the trial ran, so that the hour of the day favours neither."""
        sides = {(row[0], row[1]): _SideTotals(*row[2:]) for row in self._database.execute(_SIDES).fetchall()}
        return [
            _compare(sides[trial, False], side)
            for (trial, is_challenger), side in sides.items()
            if is_challenger and (trial, False) in sides
        ]


def _compare(live: _SideTotals, challenger: _SideTotals) -> TrialFigures:
    can_tell = all(side.units >= _FEWEST_UNITS and side.clicks >= _FEWEST_CLICKS for side in (live, challenger))

    def margin(*variances: float) -> float:
        return _Z * math.sqrt(sum(variances)) if can_tell else math.inf

    rates = Contrast(live.click_rate, challenger.click_rate, margin(live.rate_variance, challenger.rate_variance))
    losses = Contrast(live.log_loss, challenger.log_loss, margin(live.loss_variance, challenger.loss_variance))
    return TrialFigures(challenger.version, live.impressions, challenger.impressions, rates, losses)
