"""What the console tells whoever is on call."""

import json
import re
import shlex
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from fmserve import Catalog, publish
from fmserve.store import open_store
from tests.server.console.browser import (
    ADS,
    CATALOG,
    CONTEXT,
    make_demo,
    make_live,
    make_model,
    settle,
    shown,
)
from tests.server.console.nginx import behind_nginx
from tests.server.stores import put, put_live
from tests.servers import Server
from tests.support import FMSERVE, free_port, wait_until


@pytest.fixture(scope="module")
def server(page, store):
    with Server(store, "--log-dir", store.parent / "log", "--log-share", 1) as server:
        yield server


@pytest.fixture
def run_shown(server, store, tmp_path):
    """Runs a command from the page in a shell, in another folder than the server's."""

    def run(console, command):
        script = f'fmserve() {{ {shlex.join(FMSERVE)} "$@"; }}; {command.text_content()}'
        subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True, timeout=240)
        settle(server, store)
        console.poll()

    return run


def wait_for_problems(server, *kinds):
    def problems():
        found = server.get("/model").json()["problems"]
        return [problem["kind"] for problem in found] == list(kinds) and [*found, None]

    return wait_until(problems, f"the problems are {kinds}")[0]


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
    console.expect_state("Serving, with problems", "None of the catalog’s columns is a field of the model: ad, size")
    for city in [1] * 3 + ["Shanghai"] * 12:
        server.post("/predict", json={"features": {"city": city}})
    console.poll()
    console.expect_state("Requests fail", "80% failed in 2 s, most with 422 on /predict")
    serve(make_model())
    console.poll()
    console.expect_state("Serving")
    expect(console.at("#notices")).to_be_empty()


def test_each_hold_is_named_with_the_command_that_ends_it(server, store, serve, visit, run_shown):
    for seed in (4, 5):
        serve(make_model(seed=seed))
    make_live(Catalog.of_records(ADS[:2], "ad", "bid"), store, server, "catalogs")
    console = visit(server.url)
    with open_store(str(store), "catalogs") as catalogs:
        catalogs.rollback()
        settle(server, store)
        console.poll()
        expect(console.at("#notices strong")).to_have_text(["A rollback holds the catalog."])
        catalogs.of("models").rollback()
    settle(server, store)
    console.poll()
    console.expect_state("Serving, held", "A rollback holds the model.")
    run_shown(console, console.at("#notices .command").last)
    expect(console.at("#notices strong")).to_have_text(["A rollback holds the model."])
    run_shown(console, console.at("#notices .command"))
    console.expect_state("Serving")
    assert server.get("/model").json()["catalog"]["version"] == CATALOG.version


def test_named_models_and_both_sides_of_a_trial(server, store, serve, visit, run_shown):
    default, live = serve(make_demo()), serve(make_model(seed=2), "cvr")
    challenger = make_demo(seed=3, k=2)
    with open_store(str(store), "models", "cvr") as cvr:
        console = visit(server.url)
        console.score_text(json.dumps({"features": CONTEXT, "model": "cvr"}))
        console.expect_score(live, CONTEXT)
        put(challenger, cvr, activate=False)
        cvr.start_trial(challenger.version, 0.5)
    settle(server, store)
    console.poll()
    p = {model.version: shown(model.predict(CONTEXT)[0]) for model in (live, challenger)}
    expect(console.at("dd.other-score")).to_have_text(p[challenger.version])
    for _ in range(12):
        with console.page.expect_response("**/rank") as ranked:
            console.at("#rank").click()
        assert ranked.value.json()["version"] == live.version
        console.expect_score(live, CONTEXT)

    dealt = [server.predict(features=CONTEXT, model="cvr", unit=unit)["version"] for unit in range(60)]
    console.poll()
    cells = "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    assert sorted(console.at(".versions tbody tr").evaluate_all(cells)) == [
        ["cvrlive", live.version, "fm", "50%", str(dealt.count(live.version)), p[live.version]],
        ["cvrtrial", challenger.version, "fm", "50%", str(dealt.count(challenger.version)), p[challenger.version]],
        ["default", default.version, "fm", "100%", "–", "–"],
    ]

    console.at("dd.other-score + dd button").click()
    console.expect_score(challenger, CONTEXT)
    expect(console.at("dd.other-score, #shape")).to_contain_text(["k = 2", p[live.version]])
    expect(console.at("#mean-score")).to_have_text(p[challenger.version])
    expect(console.at("#neighbours .note")).to_contain_text(challenger.version)

    run_shown(console, console.at("#trials .command", has_text="activate"))
    expect(console.at("#choice option:checked")).to_have_text(f"cvr: {challenger.version}")
    expect(console.at("dd.other-score, #trials .command")).to_have_count(0)
    with open_store(str(store), "models", "cvr") as cvr:
        cvr.retire()
    settle(server, store)
    console.poll()
    console.expect_score(default, CONTEXT)
    expect(console.at("#explanation")).to_contain_text("The body names the model cvr, but default scored it.")
    expect(console.at("#models")).to_be_hidden()


def test_the_prediction_logs_state(server, serve, visit):
    serve(make_model())
    for number in range(3):
        server.predict(features=CONTEXT, id=number)
    wait_until(lambda: server.get("/model").json()["log"]["written"] == 3, "the records are written")
    console = visit(server.url)
    expect(console.at("#log, #log-state")).to_contain_text(["3 written", "0 dropped. Keeps 100% in /"])


def test_a_damaged_file_and_a_garbled_index_leave_the_old_model_serving(server, store, serve, visit, run_shown):
    good, damaged = serve(make_model()), make_model(seed=9)
    console = visit(server.url)
    server.process.send_signal(signal.SIGSTOP)  # Or it could copy the file while that is whole.
    try:
        put_live(damaged, store)
        (file,) = store.rglob(f"{damaged.version}.fm")
        file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    finally:
        server.process.send_signal(signal.SIGCONT)
    problem = wait_for_problems(server, "model")
    console.poll()
    console.expect_state("Serving, with problems", problem["message"], f"Still serving {good.version}.")
    expect(console.at("#notices strong, #version")).to_have_text(["The live model could not be loaded.", good.version])
    run_shown(console, console.at("#notices .command"))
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


def test_from_before_the_first_model_through_a_restart_to_an_outage_of_redis(redis_server, tmp_path, visit):
    settings = {"port": free_port(), "admin_token": ""}
    with behind_nginx(f"http://127.0.0.1:{settings['port']}", "/ctr/", tmp_path) as url:
        with Server(redis_server.url, ready=False, **settings) as server:
            wait_for_problems(server, "empty")
            console = visit(url, "?real-clock")
            console.expect_state("No model", "has no live model", "fmserve publish MODEL --store STORE (STORE is redis")
            assert "hunter2" not in console.page.content()
            expect(console.at("#bench")).to_be_hidden()

            publish(model := make_model(None, rows=50), redis_server.url)
            expect(console.at("#shape, #log")).to_have_text(["no vocabulary, k = 4", "off"])
            visit(url)
            console.score()
            console.expect_score(model, row := [[0, 1], [49, 0.5]])
            expect(console.at("#rank")).to_be_disabled()
            expect(console.at("#ranking")).to_contain_text("There is no catalog to rank.")
            console.find("7")
            expect(console.at("#neighbours")).to_contain_text("admin routes are off")
            expect(console.at("#token")).to_be_hidden()

        console.poll()
        console.expect_state("No answer", "The server does not answer (HTTP 502).")
        expect(console.at("#explanation")).to_contain_text("This is from before the server stopped answering.")
        console.score()
        expect(console.at("#explanation")).to_have_text("The server does not answer (HTTP 502).")

        with Server(redis_server.url, **settings) as server:
            console.poll()
            console.expect_state("Serving")
            console.expect_score(model, row)
            expect(console.at("body")).not_to_contain_text("does not answer")

            redis_server.stop()
            problem = wait_for_problems(server, "unreachable")
            console.poll()
            expect(console.at("#notices strong")).to_have_text(["The store cannot be reached."])
            console.expect_state("Serving, with problems", problem["message"], f"Still serving {model.version}.")
