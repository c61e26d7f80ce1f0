import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import fmserve
from fmserve.click_logs.outcomes import Outcomes
from fmserve.training.checks.unit_limit import limit_units
from tests.support import need_shared


def crowd(rows=4000, rate=0.1, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(1, 1500, rows), random.integers(20, size=rows), random.random(rows) < rate


def weights_of(units, ads, clicks, hours=None):
    return limit_units(units, ads, np.zeros(len(units), int) if hours is None else hours, Outcomes.of(clicks))


@pytest.mark.parametrize("has_ads", [True, False])
@pytest.mark.parametrize(("rows", "clicked"), [(300, True), (300, False), (6000, True)])
def test_a_burst_weighs_less_than_one_row_and_the_crowd_loses_nothing(rows, clicked, has_ads):
    units, ads, clicks = (np.append(column, [bot] * rows) for column, bot in zip(crowd(), (0, 7, clicked), strict=True))
    weights = weights_of(units, ads if has_ads else None, clicks)
    assert (weights[:4000] == 1).all()
    assert weights[4000:].sum() < 1


def test_a_bot_that_clicks_as_often_as_others_is_still_known_by_its_one_ad():
    units, ads, clicks = crowd()
    units[:400], ads[:400] = 0, 7
    assert weights_of(units, ads, clicks)[:400].sum() < 1


@pytest.mark.parametrize("unit", [0, -1])
@pytest.mark.parametrize("share", [0.05, 0.8, 1])
def test_a_placeholder_and_rows_without_a_unit_are_not_limited(unit, share):
    units, ads, clicks = crowd()
    units[: int(share * len(units))] = unit
    assert (weights_of(units, ads, clicks) == 1).all()


def test_avazus_placeholder_is_not_limited():
    log = pyarrow.csv.read_csv(need_shared("clicks/avazu/train.csv.gz"))
    units, ads, hours = (np.unique(log[name], return_inverse=True)[1] for name in ("device_id", "C14", "hour"))
    assert np.bincount(units).max() > 0.75 * len(units)
    assert weights_of(units, ads, log["click"].to_numpy() == 1, hours).mean() > 0.999


def test_the_limit_is_for_each_hour_and_not_for_a_long_log():
    units, ads, clicks = crowd(48_000)
    units[::200], ads[::200] = 0, np.arange(240) % 2  # One regular, with five rows in each of 48 hours.
    assert (weights_of(units, ads, clicks, np.arange(48_000) // 1000) == 1).all()


def test_training_limits_a_bot_by_default():
    def score(units, ads, clicks, unit_column="_unit"):
        times = pa.array(np.arange(len(ads)), pa.timestamp("us", "UTC"))
        log = pa.table({"_id": np.arange(len(ads)), "_time": times, unit_column: units, "ad": ads, "click": clicks})
        return fmserve.train(log, factors=0).predict({"ad": 7})[0]

    units, ads, clicks = crowd()
    clicks |= (ads < 5) & crowd(rate=0.3, seed=1)[2]
    poisoned = [
        np.insert(column, 1000, [bot] * 300) for column, bot in zip((units, ads, clicks), (0, 7, 1), strict=True)
    ]
    assert score(*poisoned) == pytest.approx(score(units, ads, clicks), rel=0.05)
    assert score(*poisoned, "_version") > 3 * score(units, ads, clicks)
