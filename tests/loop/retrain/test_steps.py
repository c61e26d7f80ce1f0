"""What a run of `retrain` does with a store, beyond what test_two_days.py goes through."""

import json
import pickle
import shutil
from contextlib import nullcontext

import numpy as np
import pytest

import fmserve
from fmserve.errors import InputError, StoreError
from fmserve.files import unwatched
from fmserve.loop.retrain import steps
from fmserve.loop.retrain.options import RetrainOptions
from fmserve.store import open_store
from fmserve.store.learning import format_time
from tests.cli.commands import printed_by, run, run_suggested
from tests.loop.retrain.traffic import HOUR, START, Hour, Platform, first_model
from tests.servers import Server


def draw(number):
    return Hour.draw(number, 1500)


@pytest.fixture
def platform(tmp_path):
    """Two hours near the peak have been served, and none learnt."""
    platform = Platform(tmp_path, first_model(1.4, negative_rate=0.9, about={"label": "tap"}))
    for number in (4, 5):
        platform.serve(draw(number))
    return platform


def command(platform, *options):
    folder = platform.folder
    events = "--shown", folder / "shown", "--clicks", folder / "clicks"
    return "retrain", folder / "log", *events, "--wait", "30m", "--store", platform.store, *options


def test_the_command_prints_the_live_version_and_a_rerun_changes_nothing(platform, capsys):
    printed = printed_by(*command(platform))
    state, model = platform.state(), fmserve.Model.load(platform.store)
    assert printed == f"{model.version}\n"
    assert (model.about["label"], model.negative_rate, len(state.history)) == ("tap", 1, 2)
    assert f"has learnt up to {format_time(state.live.learnt_until)}" in capsys.readouterr().err
    report = json.loads(printed_by(*command(platform, "--json")))
    assert (report["version"], report["impressions"], platform.state()) == (model.version, 0, state)
    with pytest.raises(InputError, match="--label is 'sale', but the live"):
        run(*command(platform, "--label", "sale"))


def test_a_server_says_how_far_the_model_has_learnt_and_what_is_pending(platform):
    platform.retrain()
    (outage := draw(6)).scale_clicks(0.2, 6)
    platform.serve(outage)
    with pytest.raises(fmserve.NeedsPersonError, match=r"Since 2026-01-01T0[56].*--accept-shift") as caught:
        run(*command(platform))
    report = pickle.loads(pickle.dumps(caught.value)).report
    with Server(platform.store) as server:
        info, metrics = server.get("/model").json()["models"]["default"], server.get("/metrics").text
    assert info["learnt_until"] == info["last_run"]["pending_since"] == report["pending_since"]
    assert info["last_run"]["calibration"] == report["calibration"] > 3
    assert 'fmserve_retrain_pending{model="default"} 1.0' in metrics


def test_without_a_live_model_it_names_the_remedy(platform):
    with pytest.raises(StoreError, match="`fmserve join` and `fmserve train`"):
        platform.retrain(name="cvr")
    fmserve.publish(first_model(), platform.store, name="cvr")
    run("retire", "default", "--store", platform.store)
    with pytest.raises(StoreError, match="is retired") as caught:
        platform.retrain()
    assert platform.state().live is None
    run_suggested(str(caught.value))
    assert platform.retrain()["impressions"]


def test_a_model_that_was_trained_by_hand_is_continued_from_its_last_row(platform):
    folder, until = platform.folder, START + 5 * HOUR
    joined = folder / "first.parquet"
    events = "--shown", folder / "shown", "--clicks", folder / "clicks", "--label", "tap"
    run("join", folder / "log", *events, "--wait", "30m", "--to", format_time(until), "-o", joined)
    fmserve.activate(fmserve.publish(fmserve.train(joined, "tap", 0), platform.store, activate=False), platform.store)
    assert platform.retrain()["impressions"] == platform.count(until, platform.state().live.learnt_until)[0]


def test_events_for_a_model_that_no_caller_names_stop_the_run(platform):
    fmserve.publish(first_model(), platform.store, name="cvr")
    with pytest.raises(InputError, match=r"no score of the model 'cvr'.*`models`"):
        platform.retrain(name="cvr", start=format_time(START))


@pytest.mark.parametrize("has_trial", [False, True])
def test_a_new_field_waits_for_the_end_of_a_trial_which_may_be_testing_it(tmp_path, has_trial):
    platform = Platform(tmp_path, fmserve.Model.build(-2, [0], [[0]], ["site=0"]))
    platform.serve(Hour.draw(5, 6000))
    if has_trial:
        run(
            "trial",
            fmserve.publish(first_model(), platform.store, activate=False),
            "--share",
            0.5,
            "--store",
            platform.store,
        )
    assert platform.retrain()["impressions"]
    assert [field.name for field in fmserve.Model.load(platform.store).fields()] == ["site", "ad"][: 2 - has_trial]


def test_repaired_files_bring_pending_time_in(platform):
    platform.retrain()
    platform.serve(draw(6))
    path = platform.folder / "clicks/06.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[::4]))
    assert platform.retrain()["pending_since"]
    path.write_text("".join(lines))
    report, state = platform.retrain(), platform.state()
    assert (report["problems"], state.excluded, state.last_run.pending_since) == ([], (), None)
    assert state.live.learnt_until == pytest.approx(START + 6.5 * HOUR, abs=300)


def test_a_gap_in_the_log_waits_for_its_files_or_for_a_person(platform):
    platform.retrain()
    for number in (6, 7):
        platform.serve(draw(number))
    for path in (platform.folder / "log/late").glob("predictions-20260101T06*"):
        path.unlink()
    (problem,) = platform.retrain()["problems"]
    assert "prediction log is missing" in problem
    assert platform.state().live.learnt_until <= START + 6 * HOUR
    assert not platform.retrain(accept_shift=True)["problems"]
    assert platform.state().live.learnt_until > START + 7 * HOUR


def test_what_was_rolled_back_is_learnt_again_only_from_a_time_that_is_asked_for(platform):
    platform.retrain()
    start = platform.state().live.learnt_until
    platform.serve(draw(6))
    platform.retrain()
    fmserve.rollback(platform.store)
    run_suggested(platform.retrain()["problems"][0])
    assert platform.retrain()["impressions"] == 0
    platform.serve(draw(7))
    report = platform.retrain(start=format_time(START + 5 * HOUR))
    state = platform.state()
    assert (report["impressions"], state.excluded) == (platform.count(START + 5 * HOUR, state.live.learnt_until)[0], ())
    assert state.live.learnt_until > start + HOUR


@pytest.mark.parametrize("rival", ["publish", "rollback", "come back"])
def test_a_run_publishes_nothing_once_the_live_version_has_changed(platform, rival):
    first, states = platform.state().live.version, []

    def stage(title):
        if title == "Publishing":
            platform.retrain()
            if rival != "publish":
                fmserve.rollback(platform.store)
            if rival == "come back":
                fmserve.activate(first, platform.store)
            states.append(platform.state())
        return nullcontext(unwatched)

    folder = platform.folder
    options = RetrainOptions(folder / "log", [folder / "shown"], [folder / "clicks"], "40m")
    with open_store(str(platform.store)) as store:
        report = steps.retrain(store, options, stage)
    assert [platform.state()] == states
    assert (report.version, report.impressions, bool(report.problems)) == (
        states[0].live.version,
        0,
        rival == "rollback",
    )


def test_a_model_that_is_worse_on_the_latest_rows_is_stored_for_a_person_to_overrule(platform):
    shutil.rmtree(platform.folder / "log")
    for kind in ("shown", "clicks"):
        shutil.rmtree(platform.folder / kind)
    for number in (4, 5):
        hour = Hour.draw(number, 15_000)
        # The tracker gives clicks to the wrong sites for most of the time, and the overall rate stays as it was.
        hour.rates *= np.where(hour.times < 5.25 * HOUR, np.array([2.2, 0.4, 0.4])[hour.sites], 1)
        platform.serve(hour)
    first = platform.state().live
    (problem,) = platform.retrain()["problems"]
    assert "held-out impressions, its log loss" in problem
    assert platform.state().live == first
    run_suggested(problem)
    assert platform.retrain()["impressions"] == 0


def test_a_model_without_factors_gains_them_from_a_longer_window(tmp_path):
    """Pairs matter only from the second hour on, so the first run finds no use for factors."""
    platform, reports = Platform(tmp_path, first_model(1.2, about={"factors": 4})), []
    for number in range(4):
        hour = draw(number)
        hour.rates = np.where((hour.ads + hour.sites) % 2, 0.2, 0.4) if number else np.full(len(hour.ads), 0.3)
        platform.serve(hour)
        had_factors = fmserve.Model.load(platform.store).factors
        reports.append((had_factors, platform.retrain(accept_shift=True)["relearnt_impressions"]))
    assert any(relearnt and not had_factors for had_factors, relearnt in reports)
    assert fmserve.Model.load(platform.store).factors == 4
