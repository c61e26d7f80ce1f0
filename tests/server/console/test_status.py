"""What the console tells whoever is on call."""

import json
import re
import shutil
import signal
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from fmserve import Catalog
from fmserve.store import open_store
from fmserve.store.learning import LastRun
from tests.server.console.browser import (
    ADS,
    CATALOG,
    CONTEXT,
    make_demo,
    make_live,
    make_model,
    settle,
    shown,
    start_trial,
    wait_for_problems,
)
from tests.server.console.commands import run_offered, try_all_offered
from tests.server.stores import put, put_live
from tests.servers import ADMIN, Server
from tests.support import call_fmserve, wait_until


@pytest.fixture(scope="module")
def server(page, store):
    with Server(store, "--log-dir", store.parent / "log", "--log-share", 1) as server:
        yield server


@pytest.fixture
def follow(server, store):
    """Has the server look at all that is in the store now, and then the console at the server."""

    def follow(console):
        server.post("/admin/reload", headers=ADMIN)
        console.poll()

    return follow


@pytest.fixture
def cvr(server, store):
    """The series of a second model, which is gone after the test."""
    with open_store(str(store), "models", "cvr") as series:
        yield series
        series.retire(delete=True)
    settle(server, store)


@contextmanager
def stopped(server):
    """So that it cannot copy a file while that is whole, or see a store that is half restored."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def damage(model, store):
    """Returns the path of a sound file."""
    (file,) = store.rglob(f"{model.version}.fm")
    (sound := store.parent / file.name).write_bytes(file.read_bytes())
    file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    return sound


def test_traffic_is_the_difference_between_scrapes(server, serve, visit):
    model = serve(make_model())
    server.predict(features={"age": 3})  # Before the page opens, so in no figure.
    console = visit(server.url)
    expect(console.at("#predict-rate")).to_have_text("–")
    scores = model.predict(CONTEXT, [{"ad": "disney"}, {"ad": "unseen"}])
    for _ in range(20):
        server.predict(features=CONTEXT, candidates=[{"ad": "disney"}, {"ad": "unseen"}])
    for _ in range(3):
        server.post("/rank", json={"features": CONTEXT})
    server.post("/predict", json={})
    server.post("/v2/models/default/infer", json={})
    console.poll()
    console.expect_state("Serving")
    expect(console.at("#predict-rate, #rank-rate, #failed-rate")).to_have_text(["11", "1.5", "1"])
    expect(console.at("#failures")).to_contain_text("Failed in 2 s: 1 × 422 on /predict, 1 × 4")
    expect(console.at("#mean-score, #score-count")).to_have_text([shown(scores.mean()), "40"])
    expect(console.at("#unseen-values")).to_have_text("Unseen values in 2 s: 20 in ad.")
    expect(console.at("#p50, #p99")).to_have_text([re.compile(r"^[\d.]+ ms$")] * 2)
    ranges = re.findall(r"([\d.]+) to ([\d.]+):", console.at("#score-chart").get_attribute("aria-label"))
    assert all(any(float(low) < p <= float(high) for low, high in ranges) for p in scores) and len(ranges) <= 2
    console.at("#latency-route").select_option("/rank")
    expect(console.at("#timed")).to_contain_text("Of 3 answers")
    console.score(city="Beijing")
    expect(console.at("dd.ratio + dd")).to_have_text(f"{shown(scores.mean())}, the mean of recent scores")
    console.poll()
    expect(console.at("#predict-rate, #score-count")).to_have_text(["0", "40"])
    serve(make_model(seed=1))
    console.poll()
    expect(console.at("#mean-score")).to_have_text("–")

    arithmetic = """async () => {
      const { Scrape, quantile } = await import("./console/data/scrape.js");
      const read = (...counts) =>
        Scrape.parse(["1.0", "3.0", "+Inf"].map((le, i) => `t_bucket{le="${le}"} ${counts[i]}`).join("\\n"));
      const [earlier, later] = [read(1000, 1000, 1000), read(1020, 1095, "1.1e+03")];
      const buckets = later.since(earlier).histogram("t");
      return [quantile(buckets, 0.1), quantile(buckets, 0.5), quantile(buckets, 0.99), earlier.since(later)];
    }"""
    assert console.page.evaluate(arithmetic) == [{"value": 0.5}, {"value": 1.8}, {"value": 3, "beyond": True}, None]


def test_a_model_that_suits_neither_the_catalog_nor_the_callers_is_no_green_state(server, serve, visit):
    serve(make_model(["city", "job=student"]))
    console = visit(server.url)
    console.expect_state(
        "Serving, with problems", "None of the catalog’s columns is a field of the model “default”: ad, size"
    )
    for city in [1] * 3 + ["Shanghai"] * 12:
        server.post("/predict", json={"features": {"city": city}})
    console.poll()
    console.expect_state("Requests fail", "80% failed in 2 s, most with 422 on /predict")
    serve(make_model())
    console.poll()
    console.expect_state("Serving")
    expect(console.at("#notices")).to_be_empty()


def test_each_hold_is_named_with_the_command_that_ends_it_whatever_else_is_shown(
    server, store, serve, visit, follow, cvr
):
    back = serve(make_model(seed=4))
    serve(make_model(seed=5))
    make_live(Catalog.of_records(ADS[:2], "ad", "bid"), store, server, "catalogs")
    serve(make_model(["city=Lima", "job=student"]), "cvr")
    console = visit(server.url)
    console.expect_state("Serving", "is a field of the model “cvr”")
    cvr.of("catalogs").rollback()
    cvr.of("models").rollback()
    follow(console)
    console.expect_state("Serving, held", "holds the model “default”.", "A rollback holds the catalog.")
    for _ in range(10):
        server.post("/predict", json={})
    console.poll()
    console.expect_state("Requests fail, held")
    assert try_all_offered(console, store) == [
        f"To end the hold and keep this version: fmserve activate {version}"
        for version in (back.version, f"{CATALOG.version} --catalog")
    ]
    run_offered(console, CATALOG.version)
    run_offered(console, back.version)
    serve(make_model())
    console.poll()
    console.expect_state("Serving")


def test_named_models_and_both_sides_of_a_trial(server, serve, visit, follow, cvr):
    default, live = serve(make_demo()), serve(make_model(seed=2), "cvr")
    console = visit(server.url)
    console.score_text(json.dumps({"features": CONTEXT, "model": "cvr"}))
    console.expect_score(live, CONTEXT)
    challenger = start_trial(make_demo(seed=3, k=2), cvr)
    follow(console)
    p = {model.version: shown(model.predict(CONTEXT)[0]) for model in (live, challenger)}
    expect(console.at("dd.other-score")).to_have_text(p[challenger.version])
    for _ in range(12):
        with console.page.expect_response("**/rank") as ranked:
            console.at("#rank").click()
        assert ranked.value.json()["version"] == live.version
        console.expect_score(live, CONTEXT)

    dealt = [server.predict(features=CONTEXT, model="cvr", unit=unit)["version"] for unit in range(60)]
    console.poll()
    assert sorted(cells[:3] + cells[5:] for cells in console.cells(".versions tbody tr")) == [
        ["cvrlive", live.version, "fm", "50%", str(dealt.count(live.version)), p[live.version]],
        ["cvrtrial", challenger.version, "fm", "50%", str(dealt.count(challenger.version)), p[challenger.version]],
        ["default", default.version, "fm", "100%", "–", "–"],
    ]

    console.at("dd.other-score + dd button").click()
    console.expect_score(challenger, CONTEXT)
    expect(console.at("dd.other-score, #shape")).to_contain_text(["k = 2", p[live.version]])
    expect(console.at("#mean-score")).to_have_text(p[challenger.version])
    expect(console.at("#neighbours .note")).to_contain_text(challenger.version)

    run_offered(console, "activate")
    follow(console)
    expect(console.at("#choice option:checked")).to_have_text(f"cvr: {challenger.version}")
    expect(console.at("dd.other-score, #trials .command")).to_have_count(0)
    cvr.retire()
    follow(console)
    expect(console.at("#explanation")).to_contain_text("there is no model 'cvr'")
    expect(console.at("#models")).to_be_hidden()


def test_a_body_goes_to_the_side_that_its_unit_gets(server, serve, visit, follow, cvr):
    models = {model.version: model for model in (serve(make_model(), "cvr"), start_trial(make_model(seed=1), cvr))}
    follow(console := visit(server.url))
    unit_of = {server.predict(features=CONTEXT, model="cvr", unit=unit)["version"]: unit for unit in range(30)}
    for version in [*models][::-1] * 2:
        console.score_text(json.dumps({"features": CONTEXT, "model": "cvr", "unit": unit_of[version]}))
        console.expect_score(models[version], CONTEXT)
    console.at("dd.other-score + dd button").click()
    expect(console.at("#explanation")).to_contain_text(f"The body’s unit gets {version}, but")


def test_each_side_has_its_own_counts_which_outlast_a_publish(server, serve, visit, follow, cvr):
    serve(make_model(), "cvr")
    start_trial(make_model(["city=Shanghai", "job=nurse", "ad=disney"]), cvr)
    follow(console := visit(server.url))
    trial = server.get("/model").json()["models"]["cvr"]["trial"]
    for side in ("live", "live", "trial"):
        server.predict(features={"city": "Lima", "job": "student"}, model="cvr", unit=trial[side]["unit"])
    console.poll()
    for side, unseen in (("live", "2 in city"), ("trial", "1 in city, 1 in job")):
        console.at("#choice").select_option(f"cvr {side}")
        expect(console.at("#unseen-values")).to_have_text(re.compile(rf"^Unseen values in \d+ s: {unseen}\.$"))

    caption = f"on this server since {trial['counted_since'].replace('T', ' ').replace('Z', ' UTC')}"
    put(newer := make_model(seed=17), cvr)
    follow(console)
    assert [(cells[1], cells[6]) for cells in console.cells(".versions tr:has(.flag)")] == [
        (newer.version, "2"),
        (trial["version"], "1"),
    ]
    expect(console.at("#trials")).to_contain_text(caption)


def test_the_focus_stays_while_a_trials_figures_change(server, serve, visit, follow, cvr):
    serve(make_model(), "cvr")
    start_trial(make_model(seed=1), cvr)
    follow(console := visit(server.url))
    (button := console.at(".versions tr:has(.flag.trial) button")).focus()
    for unit in range(30):
        server.predict(features=CONTEXT, model="cvr", unit=unit)
    console.poll()
    expect(button).to_be_focused()
    console.page.keyboard.press("Enter")
    expect(console.at(".chosen:has(.flag.trial) button")).to_be_focused()

    console.at("#rank").click()
    (ad := console.at(".ads").get_by_role("button", name="loans")).focus()
    newer = start_trial(make_model(seed=2), cvr)
    follow(console)
    expect(console.at("#ranking .note")).to_contain_text(newer.version)
    expect(ad).to_be_focused()


def test_how_far_each_version_has_learnt_and_the_paused_ads(server, store, serve, visit, follow, cvr):
    serve(make_demo())
    console, now = visit(server.url), time.time()
    expect(console.at("#learnt, #last-run, #paused")).to_have_text(["–", "", ""])
    put(make_model(), cvr, learnt_until=now - 3 * 3600)
    start_trial(make_model(seed=1), cvr, learnt_until=now - 5 * 3600)
    cvr.record(lambda state: replace(state, last_run=LastRun(now - 600, 2.04, pending_since=1_700_000_000)))
    call_fmserve("catalog", "--remove", "loans", "--store", store)
    follow(console)
    expect(console.at("#ranking .note")).to_contain_text("without 1 paused ad")
    expect(console.at(".ads tbody tr")).to_have_count(2)
    rows = sorted(cells[:1] + cells[3:5] for cells in console.cells(".versions tbody tr"))
    assert rows == [["cvrlive", "3 h ago", "2.04"], ["cvrtrial", "5 h ago", "–"], ["default", "–", "–"]]
    console.at("#choice").select_option("cvr live")
    facts = ["3 h ago", "calibration 2.04 at the last run, 10 min ago", "1 of them paused"]
    expect(console.at("#learnt, #last-run, #paused")).to_have_text(facts)
    console.expect_state("Serving, with problems", "The impressions since 2023-11-14 22:13:20 UTC are suspect")
    call_fmserve("catalog", "--resume", "loans", "--store", store)


def test_only_commands_that_work_are_offered_for_a_damaged_file(server, store, serve, visit, follow, cvr):
    first, console = serve(make_model(seed=6), "cvr"), visit(server.url)
    trial = start_trial(make_model(seed=7), cvr)
    follow(console)
    repair = "To repair it: fmserve publish MODEL{} --name cvr MODEL is the file of {}.".format
    promote = f"To promote {trial.version}: fmserve activate {trial.version} --name cvr"
    stop = "To end the trial: fmserve trial --stop --name cvr"

    sound = damage(first, store)
    follow(console)
    assert try_all_offered(console, store, MODEL=sound) == [repair("", first.version), promote, stop]
    run_offered(console, "publish", MODEL=sound)
    sound = damage(trial, store)
    follow(console)
    assert try_all_offered(console, store, MODEL=sound) == [repair(" --no-activate", trial.version), stop, stop]
    run_offered(console, "publish", MODEL=sound)

    with stopped(server):
        put(second := make_model(seed=8), cvr)
        sound = damage(second, store)
    follow(console)
    back = f"To go back to {first.version}: fmserve rollback --name cvr"
    also = f"It also ends the trial of {trial.version}, and holds the model there."
    offered = try_all_offered(console, store, MODEL=sound)
    assert offered == [repair("", second.version), f"{back} {also}", promote, stop]
    damage(first, store)
    wait_until(lambda: console.poll() or not console.at(".command", has_text="rollback").count(), "it is not offered")


def test_the_commands_for_a_store_that_was_restored_from_a_backup(server, store, serve, visit, follow, cvr, tmp_path):
    old, trial = serve(make_model(seed=10), "cvr"), start_trial(make_model(seed=11), cvr)
    shutil.copytree(store, tmp_path / "backup")
    new, console = serve(make_model(seed=12), "cvr"), visit(server.url)
    start_trial(make_model(seed=13), cvr)
    follow(console)

    def restore():
        with stopped(server):
            shutil.copytree(tmp_path / "backup", store, dirs_exist_ok=True)
        follow(console)
        console.expect_state("Serving, with problems", "The store is behind this server.")

    restore()
    new.save(file := tmp_path / "new.fm")
    also = f"--name cvr It also ends the trial of {trial.version}."
    assert try_all_offered(console, store, MODEL=file) == [
        f"To publish this server’s version again: fmserve publish MODEL --name cvr MODEL is the file of {new.version}.",
        f"To go back to the store’s version: fmserve activate {old.version} {also}",
        "To end the trial: fmserve trial --stop --name cvr",
    ]
    cvr.activate(trial.version)
    follow(console)
    restore()
    mend = f"To give the store this server’s version: fmserve activate {trial.version} --name cvr"
    assert try_all_offered(console, store)[0] == mend
    run_offered(console, trial.version)
    follow(console)
    console.expect_state("Serving")


def test_a_problem_says_what_is_served_by_name(server, store, serve, visit, follow, cvr):
    default, other = serve(make_model(seed=14)), serve(make_model(seed=15), "cvr")
    console = visit(server.url)
    damage(default, store)
    follow(console)
    expect(console.at("#notices strong")).to_have_text([f"The store’s copy of version {default.version} is damaged."])
    console.expect_state("Serving, with problems", f"Still serving {default.version} as 'default'.")

    cvr.of("models").retire(delete=True)
    follow(console)
    with stopped(server):
        put_live(lost := make_model(seed=16), store)
        sound = damage(lost, store)
    follow(console)
    console.expect_state("Serving, with problems", f"serving {other.version} as 'cvr'. Serving nothing as 'default'.")
    expect(console.at("#notices strong, #model-title")).to_have_text(
        ["The model “default” is not served.", "Model cvr"]
    )
    run_offered(console, "fmserve", MODEL=sound)
    follow(console)
    console.expect_state("Serving")


def test_the_prediction_logs_state(server, serve, visit):
    serve(make_model())
    assert server.post("/predict/dry-run", json={"features": CONTEXT, "id": "not logged"}).status_code == 200
    for number in range(3):
        server.predict(features=CONTEXT, id=number)
    wait_until(lambda: server.get("/model").json()["log"]["written"] == 3, "the records are written")
    console = visit(server.url)
    expect(console.at("#log, #log-state")).to_contain_text(["3 written", "0 dropped. Keeps 100% in /"])


def test_a_damaged_file_and_a_garbled_index_leave_the_old_model_serving(server, store, serve, visit, follow):
    good, console = serve(make_model()), visit(server.url)
    with stopped(server):
        put_live(damaged := make_model(seed=9), store)
        damage(damaged, store)
    problem = wait_for_problems(server, "model")
    console.poll()
    console.expect_state("Serving, with problems", problem["message"], f"Still serving {good.version}.")
    expect(console.at("#notices strong, #version")).to_have_text(
        ["The live version could not be loaded.", good.version]
    )
    run_offered(console, "rollback")
    follow(console)
    console.expect_state("Serving, held")

    serve(good)
    indexes = {path: path.read_bytes() for path in store.rglob("index*.json")}
    for path in indexes:
        path.write_text("{")
    wait_for_problems(server, "index")
    console.poll()
    expect(console.at("#notices strong")).to_have_text(["The store’s index cannot be read."])
    console.expect_state("Serving, with problems", f"Still serving {good.version}.")
    for path, content in indexes.items():
        path.write_bytes(content)
    wait_for_problems(server)
