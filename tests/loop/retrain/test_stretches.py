"""The rules of `retrain`, without files or a store."""

import math

import numpy as np
import pytest

from fmserve.loop.retrain import windows
from fmserve.loop.retrain.stretches import ending_at
from fmserve.store import Release, State
from fmserve.store.learning import ClickCounts, LastRun, Stretch

HOUR, RATE = 3600, 0.1


def swing(hours):
    """It rises fastest at hour 0, and falls fastest at hour 12."""
    return 2 ** (0.5 * np.sin(2 * np.pi * hours / 24))


def verdict_on(start, end, *changes, clicks_an_hour=1000, bias=1.0, has_reference=True, limit=1.3, seed=0):
    """Times are in hours. A change is (start, end, the factor on the clicks). The model knows nothing of the swing."""
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(start, end, int((end - start) * clicks_an_hour / RATE)))
    rates = RATE * swing(times)
    for first, last, factor in changes:
        rates[(first <= times) & (times < last)] *= factor
    clicks = 1.0 * (random.random(len(times)) < rates)
    size = max(200, min(600, clicks_an_hour), clicks_an_hour / 3)
    before = ClickCounts(bias * size, random.poisson(size * swing(start - size / clicks_an_hour / 2)))
    reference = ending_at(start * HOUR, before) if has_reference else None
    window = Stretch(start * HOUR, end * HOUR)
    return windows.judge(window, times * HOUR, np.full(len(times), bias * RATE), clicks, reference, limit)


def span(stretches):
    return (stretches[0].stretch.start / HOUR, stretches[-1].stretch.end / HOUR) if stretches else None


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize(("clicks_an_hour", "bias"), [(150, 1), (1000, 3), (3000, 0.4)])
def test_a_twofold_swing_passes_from_its_peak_on_however_the_model_is_calibrated(clicks_an_hour, bias, has_reference):
    verdict = verdict_on(6, 30, clicks_an_hour=clicks_an_hour, bias=bias, has_reference=has_reference)
    assert (span(verdict.sound), verdict.excluded, verdict.pending) == ((6, 30), [], [])


@pytest.mark.parametrize("clicks_an_hour", [100, 1000])
def test_chance_seldom_calls_a_person_even_on_the_steepest_slope(clicks_an_hour):
    verdicts = [verdict_on(0, 1, clicks_an_hour=clicks_an_hour, seed=seed) for seed in range(300)]
    assert sum(bool(verdict.pending) for verdict in verdicts) <= 3


def test_the_loss_of_half_the_clicks_is_seldom_missed_in_an_hour_that_should_have_had_300():
    verdicts = [verdict_on(0, 1, (0, 1, 0.5), clicks_an_hour=300, seed=seed) for seed in range(300)]
    assert sum(not verdict.pending for verdict in verdicts) <= 9


@pytest.mark.parametrize("start", [-1, 11])
@pytest.mark.parametrize(("length", "factor"), [(1 / 3, 0.5), (2, 0.5), (2, 0), (1, 2)])
@pytest.mark.parametrize("clicks_an_hour", [1000, 8000])
def test_an_outage_on_the_steepest_slope_is_pending_until_it_ends_and_then_excluded(
    start, length, factor, clicks_an_hour
):
    outage = (start, start + length, factor)
    during = verdict_on(start - 1, start + length, outage, clicks_an_hour=clicks_an_hour)
    assert (span(during.pending), during.excluded) == (pytest.approx(outage[:2], abs=0.05), [])
    after = verdict_on(start - 1, start + length + 1, outage, clicks_an_hour=clicks_an_hour)
    assert (span(after.excluded), after.pending) == (pytest.approx(outage[:2], abs=0.05), [])


def test_a_lasting_shift_stays_pending_when_the_swing_brings_it_within_the_limit():
    fall = (-4, 99, 0.6)  # At hour 0, the clicks are 0.82 times what they were before it.
    assert span(verdict_on(-5, 0, fall, clicks_an_hour=5000).pending) == pytest.approx((-4, 0), abs=0.05)
    assert span(verdict_on(-5, 0, fall, limit=math.inf).sound) == (-5, 0)


def test_a_step_within_the_limit_passes():
    assert span(verdict_on(5, 7, (6, 7, 0.85), clicks_an_hour=20_000).sound) == (5, 7)


def test_without_a_reference_the_median_is_sound_even_if_the_log_begins_with_an_outage():
    verdict = verdict_on(4, 8, (4, 5, 0.5), has_reference=False)
    assert (span(verdict.excluded), verdict.pending) == (pytest.approx((4, 5), abs=0.05), [])


def test_a_few_clicks_are_not_judged_unless_many_were_expected():
    assert verdict_on(0, 1, clicks_an_hour=30) is None
    assert span(verdict_on(0, 1, (0, 1, 0)).pending) == (0, 1)


def test_rows_of_one_moment_are_one_stretch():
    verdict = windows.judge(Stretch(5, 6), np.full(1000, 5.0), np.full(1000, 0.5), np.arange(1000.0) // 500, None, 1.3)
    assert [measured.stretch for measured in verdict.sound] == [(5, 6)]


def state(learnt_until, *excluded, last_run=None, last_sound=None):
    live = Release("a", 1, "", 0, learnt_until=learnt_until, last_sound=last_sound)
    return State(1, (live,), ("a",), excluded=tuple(Stretch(*stretch) for stretch in excluded), last_run=last_run)


@pytest.mark.parametrize(
    ("learnt_until", "asked", "start", "excluded"),
    [
        (None, None, None, ((10, 20), (30, 40))),
        (25, None, 25, ((10, 20), (30, 40))),
        (30, None, 40, ((10, 20), (30, 40))),
        (30, 15, 15, ((10, 15),)),
        (25, 50, 50, ((10, 20), (25, 50))),
    ],
)
def test_a_run_begins_after_what_was_learnt_or_excluded_unless_it_is_asked(learnt_until, asked, start, excluded):
    assert windows.next_window(state(learnt_until, (10, 20), (30, 40)), asked)[:2] == (start, excluded)


def test_a_model_that_is_put_in_during_an_outage_does_not_make_the_outage_usual():
    assert windows.next_window(state(10), None).reference is None
    assert windows.next_window(state(10, last_run=LastRun(0, pending_since=10)), None).reference.clicks.calibration == 1


@pytest.mark.parametrize(("usual_hours", "first_hour"), [(None, 0), (0.1, 5), (1, 5), (24, 0)])
def test_the_level_comes_from_as_much_time_as_a_run_usually_has(usual_hours, first_hour):
    times, run = np.arange(6.0 * HOUR), LastRun(0, window_seconds=usual_hours and usual_hours * HOUR)
    assert windows.level_start(times, np.full(len(times), 0.5), run) == pytest.approx(first_hour * HOUR, abs=1)
    assert windows.level_start(times, np.full(len(times), 0.01), run) == 0, "an hour has too few clicks"


def test_a_longer_window_is_bounded_and_is_tried_ever_more_rarely_while_it_does_not_pay():
    hour, run, tried = Stretch(100 * HOUR, 101 * HOUR), LastRun(0), []
    assert windows.earlier_window(hour, 1000, run) == (76 * HOUR, 100 * HOUR)
    assert windows.earlier_window(hour, 1_000_000, run) == (98 * HOUR, 100 * HOUR)
    for number in range(80):
        is_due = windows.earlier_window(hour, 1000, run) is not None
        tried += [number] * is_due
        run = windows.after_learning(run, hour, number > 70 if is_due else None)
    assert tried == [0, 1, 2, 3, 6, 13, 26, 51, 76, 77, 78, 79]
