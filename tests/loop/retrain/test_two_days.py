"""Forty-eight hours of `retrain` left alone, once on clean traffic and once through every incident.

The run of hour h comes at its end, and with a wait of half an hour learns from h - 0.5 to h + 0.5. The click rate moves
by up to 9% an hour. The incidents that stop the learning for hours come near its peaks and troughs, since elsewhere the
swing alone would put any model that stands still 10% off. test_stretches.py has them on the steepest slope, with noise.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import fmserve
from fmserve.store import State, open_store
from tests.loop.retrain.traffic import AD_RATES, HOUR, START, Hour, Platform, first_model, swing

SEED, IMPRESSIONS, LOG_SHARE = 0, 2500, 0.6
SHORT_OUTAGE, LONG_OUTAGE = (1.8, 1.8 + 1 / 3), (5, 7)
BOT_HOUR, BOT_AD, JUNK_HOUR = 10, 0, 12
ROLLBACK, RESUMED = 17, 18  # The person acts after the run of that hour.
TRIAL, PROMOTED = 21, 26
OVERLAPPING, SKIPPED = (14, 23), (29, 30, 31)
SHIFT, SHIFT_FACTOR, ACCEPTED = 40.5, 0.55, 44
JUNK = {"click": 1, "Click": 0, "count": 3, "": "x", "_time": 0} | {f"junk{key}": key for key in range(9998)}


class Run(NamedTuple):
    reports: list[dict]
    before: State
    after: State
    scores: np.ndarray  # Once any person has acted too.


def draw(number, has_incidents):
    hour = Hour.draw(number, IMPRESSIONS, SEED, LOG_SHARE)
    if has_incidents:
        for outage in (SHORT_OUTAGE, LONG_OUTAGE):
            hour.scale_clicks(0.5, *outage)
        hour.scale_clicks(SHIFT_FACTOR, SHIFT)
        if number == BOT_HOUR:
            hour.add_bot(BOT_AD, 300)
    return hour


def run_jobs(platform, number):
    if number in OVERLAPPING:
        with ThreadPoolExecutor() as jobs:
            return list(jobs.map(lambda _: platform.retrain(), range(2)))
    return [] if number in SKIPPED else [platform.retrain(accept_shift=number == ACCEPTED)]


def act(platform, number):
    state = platform.state()
    if number == ROLLBACK:
        fmserve.rollback(platform.store)
    elif number == RESUMED:
        fmserve.activate(state.live.version, platform.store)
    elif number == TRIAL:
        with open_store(str(platform.store)) as store:
            store.start_trial(state.history[1], 0.2)
    elif number == PROMOTED:
        fmserve.activate(state.trial.earlier[0], platform.store)


def simulate(folder, has_incidents):
    platform, runs = Platform(folder, first_model(1.5)), []
    for number in range(48):
        platform.serve(draw(number, has_incidents), JUNK if has_incidents and number == JUNK_HOUR else None)
        before = platform.state()
        reports = run_jobs(platform, number) if has_incidents else [platform.retrain()]
        after = platform.state()
        if has_incidents:
            act(platform, number)
        runs.append(Run(reports, before, after, platform.scores()))
    return platform, runs


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("clean"), has_incidents=False)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("troubled"), has_incidents=True)


def hours(stretch):
    return [(time - START) / HOUR for time in stretch]


def test_the_daily_swing_stops_nothing_and_is_followed(clean):
    _, runs = clean
    assert all(run.reports[0]["impressions"] and not run.reports[0]["problems"] for run in runs)
    assert runs[-1].after.excluded == ()
    errors = [run.scores.mean() / (AD_RATES.mean() * swing(number * HOUR)) - 1 for number, run in enumerate(runs)]
    assert np.abs(errors).mean() < 0.05


def test_no_incident_moves_the_mean_score_by_a_tenth_or_the_bots_ad_by_a_fifth(clean, troubled):
    for number in range(ACCEPTED):
        calm, scores = clean[1][number].scores, troubled[1][number].scores
        assert scores.mean() == pytest.approx(calm.mean(), rel=0.1), number
        assert scores[BOT_AD].mean() == pytest.approx(calm[BOT_AD].mean(), rel=0.2), number


def test_a_person_is_called_during_the_long_outage_the_hold_and_the_shift_and_at_no_other_time(troubled):
    called = [number for number, run in enumerate(troubled[1]) if any(report["problems"] for report in run.reports)]
    assert called == [5, 6, RESUMED, 41, 42, 43]


def test_just_the_outages_and_what_was_rolled_back_are_excluded(troubled):
    excluded = np.array([hours(stretch) for stretch in troubled[1][-1].after.excluded])
    assert excluded == pytest.approx(np.array([SHORT_OUTAGE, LONG_OUTAGE, (ROLLBACK - 0.5, ROLLBACK + 0.5)]), abs=0.12)


@pytest.mark.parametrize("which", ["clean", "troubled"])
def test_every_impression_and_click_that_is_not_excluded_counts_once(request, which):
    platform, runs = request.getfixturevalue(which)
    for number, (reports, before, after, _) in enumerate(runs):
        learnt = tuple(sum(report[key] for report in reports) for key in ("impressions", "clicks"))
        assert learnt == platform.count(before.live.learnt_until, after.live.learnt_until, after.excluded), number
    assert hours([runs[-1].after.live.learnt_until]) == pytest.approx([47.5], abs=0.1)


def test_junk_keys_add_no_field(troubled):
    assert {field.name for field in fmserve.Model.load(troubled[0].store).fields()} == {"site", "ad"}


def test_a_trial_keeps_its_units_while_both_sides_learn_and_its_newest_version_is_promoted(troubled):
    runs = troubled[1]
    states = [run.after for run in runs[TRIAL + 1 : PROMOTED + 1]]
    assert len({(state.trial.salt, state.trial.share) for state in states}) == 1
    assert len({state.trial.version for state in states}) == len(states)
    assert all(state.get(state.trial.version).learnt_until == state.live.learnt_until for state in states)
    assert (runs[PROMOTED + 1].before.live.version, runs[-1].after.trial) == (states[-1].trial.version, None)


def test_a_lasting_shift_waits_until_it_is_accepted_and_is_then_followed(troubled):
    runs = troubled[1]
    assert {run.after.live.version for run in runs[41:ACCEPTED]} == {runs[41].after.live.version}
    assert hours([runs[ACCEPTED - 1].after.last_run.pending_since]) == pytest.approx([SHIFT], abs=0.12)
    truth = [SHIFT_FACTOR * AD_RATES.mean() * swing(number * HOUR) for number in range(ACCEPTED, 48)]
    assert [run.scores.mean() for run in runs[ACCEPTED:]] == pytest.approx(truth, rel=0.15)
