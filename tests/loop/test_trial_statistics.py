"""Simulated trials whose truth is known."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from fmserve.loop.trial_statistics import TrialStatistics, VersionFigures, statistics_rows

SHARES, SWING = np.array([0.1, 0.3, 0.5]), np.array([1.5, 1.0, 0.5])  # The click rate falls while the share rises.


def simulate(trials, rows, effect=1.0, dealt_shares=SHARES, has_shares=True):
    """A tenth of the rows have no unit. Users differ in their click rates, and a few have many of the rows."""
    random, users = np.random.default_rng(0), rows // 2
    trial, period = np.repeat(np.arange(trials), rows), np.tile(np.arange(rows) * 3 // rows, trials)
    activity = 1 / np.arange(5, users + 5)
    unit = trial * users + random.choice(users, len(trial), p=activity / activity.sum())
    unit = np.where(random.random(len(trial)) < 0.1, trials * users + np.arange(len(trial)), unit)
    position, keenness = random.random(unit.max() + 1)[unit], random.uniform(0.2, 1.8, unit.max() + 1)[unit]
    is_challenger = position < dealt_shares[period]
    p_click = random.uniform(0.05, 0.35, len(trial)) * SWING[period] * np.where(is_challenger, effect, 1)
    names = pa.array(trial).cast(pa.string())
    joined = {
        "_time": period * 3600_000_000,
        "_version": pa.array((2 * trial + is_challenger) * 3 + period).cast(pa.string()),  # Both sides are retrained.
        "_p_click": p_click,
        "_trial": names,
        "_is_challenger": is_challenger,
        "_share": pa.array(SHARES[period], mask=np.full(len(trial), not has_shares)),
    }
    return statistics_of(
        statistics_rows(pa.table(joined), (random.random(len(trial)) < p_click * keenness).astype(np.int8), unit)
    )


def statistics_of(rows):
    statistics = TrialStatistics(database := duckdb.connect())
    database.from_arrow(rows).insert_into(statistics.TABLE)
    return statistics


def test_3_to_7_percent_of_trials_of_identical_models_are_beyond_chance():
    trials = simulate(1000, 1200).trials()
    assert len(trials) == 1000
    for contrasts in ([trial.click_rate for trial in trials], [trial.log_loss for trial in trials]):
        assert 30 <= sum(contrast.is_beyond_chance for contrast in contrasts) <= 70
    assert sum(bool(trial.wrong_splits) for trial in trials) <= 1


@pytest.mark.parametrize("has_shares", [True, False], ids=["logged shares", "a log of 0.2.0"])
def test_a_worse_challenger_is_lower_though_the_ramp_favours_it(monkeypatch, has_shares):
    monkeypatch.setitem(globals(), "SWING", np.array([0.15, 0.15, 1.5]))
    (trial,) = simulate(1, 60_000, effect=0.6, has_shares=has_shares).trials()
    assert trial.click_rate.challenger / trial.click_rate.live == pytest.approx(0.6, abs=0.08)
    assert trial.click_rate.is_beyond_chance
    assert trial.version == "5", "the challenger's newest"


def test_the_side_that_earns_more_clicks_does_not_have_the_worse_log_loss():
    (trial,) = simulate(1, 60_000, effect=1.3).trials()
    assert trial.click_rate.is_beyond_chance
    assert trial.log_loss.challenger < trial.log_loss.live


def test_a_split_that_is_not_the_share_is_reported():
    (trial,) = simulate(1, 20_000, dealt_shares=np.array([0.1, 0.3, 0.4])).trials()
    assert [(split.share, round(split.challenger_units / split.units, 1)) for split in trial.wrong_splits] == [
        (0.5, 0.4)
    ]


def test_a_versions_interval_covers_its_true_rate_though_a_users_impressions_are_alike():
    random, versions, users = np.random.default_rng(0), 500, 200
    unit = np.repeat(np.arange(versions * users), random.geometric(0.2, versions * users))
    clicked = (random.random(len(unit)) < random.beta(0.5, 2, versions * users)[unit]).astype(np.int8)
    constant = {"_time": 0, "_p_click": 0.2, "_trial": "", "_is_challenger": False, "_share": 1.0}
    joined = {name: pa.repeat(value, len(unit)) for name, value in constant.items()}
    rows = statistics_rows(pa.table(joined | {"_version": pa.array(unit // users).cast(pa.string())}), clicked, unit)
    intervals = [version.click_rate_interval() for version in statistics_of(rows).versions()]
    assert 0.92 <= np.mean([low < 0.2 < high for low, high in intervals]) <= 0.98


def test_the_interval_of_no_clicks_is_not_empty():
    assert VersionFigures("v", 100, 0, 0, 0, 0).click_rate_interval() == pytest.approx((0, 0.037), abs=1e-4)
