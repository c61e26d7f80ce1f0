"""The console and /docs as a company would run them: with a token or Redis, behind a proxy's path prefix."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from fmserve import Model, publish
from fmserve.store import open_store
from fmserve.store.learning import format_time
from fmserve.version import __version__
from tests.server.console.browser import TOKEN, make_model, shown, start_trial, wait_for_problems
from tests.server.console.commands import run_offered
from tests.server.console.nginx import behind_nginx
from tests.servers import Server
from tests.support import free_port, wait_until

CONTEXT = {"occupation": "student", "city": "Shanghai"}
DISNEY = {"ad": "disney", "category": "entertainment", "size": "300x250"}


@pytest.fixture(scope="module")
def store(demo_folder):
    return demo_folder / "model_store"


@pytest.fixture(scope="module")
def server(page, store):
    with Server(store, token=TOKEN) as server:
        server.client.headers.update({b"Authorization": f"Bearer {TOKEN}".encode()})
        yield server


@pytest.fixture(scope="module")
def url(server, tmp_path_factory):
    with behind_nginx(server.url, "/ads/ctr/", tmp_path_factory.mktemp("nginx")) as url:
        yield url


def enter(console, token=TOKEN):
    console.at("#server-token").fill(token)
    console.at("#server-token").press("Enter")
    return console


@pytest.fixture
def console(url, visit):
    console = enter(visit(url))
    expect(console.at(".waterfall, .ads, .features")).to_have_count(3)
    return console


def test_the_server_gives_the_version_of_fmserve(server):
    assert server.get("/model").json()["fmserve_version"] == __version__
    assert server.metric("fmserve_build_info", version=__version__) == 1


def test_the_page_may_load_only_its_own_files(server):
    reply = server.get("/")
    policy = dict(rule.split(" ", 1) for rule in reply.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert server.get("/console/main.js").headers["content-type"].startswith("text/javascript")
    assert server.get("/console/__init__.py").status_code == 404
    assert "/" not in server.get("/openapi.json").json()["paths"]


def test_it_asks_for_the_servers_token_and_stores_it_nowhere(url, visit):
    console = visit(url)
    console.expect_state("Locked", "This server needs its FMSERVE_TOKEN.")
    expect(console.at("#bench")).to_be_hidden()
    enter(console, "wrong").expect_state("Locked", "The server refused that token.")
    enter(console).expect_state("Serving")
    expect(console.at("#enter")).to_be_hidden()
    console.score(city="Beijing")
    stored = console.page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
    assert ("Beijing" in stored, TOKEN in stored) == (True, False)


def test_the_demo_gives_one_probability_for_the_student_and_disney(console, store):
    model = Model.load(store)
    console.expect_score(model, CONTEXT | DISNEY)
    p = model.predict(CONTEXT | DISNEY)[0]
    assert console.rows(".ads tbody tr")[0] == ("disney", float(shown(p)))
    for name, value in DISNEY.items():
        expect(console.field(name)).to_have_value(value)
        expect(console.field(name)).not_to_be_editable()
    average = model.about["click_rate"]
    expect(console.at("dd.ratio")).to_have_text(f"{p / average:.2g} ×")
    expect(console.at("dd.ratio + dd")).to_contain_text(shown(average))

    ad, p = console.rows(".ads tbody tr")[3]
    console.at(".ads").get_by_role("button", name=ad).click()
    expect(console.at("dd.score")).to_have_text(shown(p))
    expect(console.field("ad")).to_have_value(ad)

    console.at("#ad-id").fill("disney")
    console.score()
    console.expect_score(model, CONTEXT | DISNEY)
    console.at("#edit-ad").click()
    console.score(category="")
    console.expect_score(model, CONTEXT | DISNEY | {"category": None})
    expect(console.at("#explanation")).to_contain_text("Best ads scores an ad with all of its fields.")


@pytest.mark.parametrize(
    ("typed", "meant"), [("disney", "ad=disney "), ("city=shanghai", "city=Shanghai "), ("age=21", "age=[")]
)
def test_a_feature_is_found_as_people_type_it(console, typed, meant):
    console.find("ad=loans")
    expect(console.at("#neighbours")).to_contain_text("Closest to ad=loans")
    console.find(typed)
    expect(console.at("#neighbours")).to_contain_text(f"Closest to {meant}")
    expect(console.at(".features tbody tr")).to_have_count(6)
    console.find("dinsey")
    expect(console.at("#similar + .fault")).to_contain_text("Did you mean 'ad=disney'")


def test_a_fields_list_and_its_suggestions_hold_real_values(console):
    for field in ("age", "city"):
        options = console.at(f"#{console.field(field).get_attribute('list')} option")
        values = options.evaluate_all("options => options.map((option) => option.value)")
        assert values
        assert all(value.isdigit() if field == "age" else value.istitle() for value in values), values
    console.find("age")
    expect(console.at("#similar + .fault")).to_have_text(re.compile(r"Did you mean ('age=\[[^']+',? ?(or |and )?){5}"))


def test_tab_never_leaves_the_focus_under_the_header(console):
    console.page.set_viewport_size({"width": 700, "height": 300})
    console.at(".features button").last.focus()
    gap = """() => document.activeElement.closest("main")
      && document.activeElement.getBoundingClientRect().top - document.getElementById("top").offsetHeight"""
    gaps = []
    while (below := console.page.evaluate(gap)) is not None:
        gaps.append(below)
        console.page.keyboard.press("Shift+Tab")
    assert len(gaps) > 20
    assert min(gaps) >= 0


def test_docs_runs_its_example_and_what_was_typed_outlasts_the_visit(console, store):
    console.field("device").fill("phone")
    console.at("#feature").fill("ad=loans")
    console.page.get_by_role("link", name="API").click()
    console.page.get_by_label("Token").fill(TOKEN)
    console.page.keyboard.press("Enter")
    route = console.at(".opblock-post", has=console.at('[data-path="/predict"]'))
    route.locator(".opblock-summary-control").click()
    route.get_by_role("button", name="Execute").click()
    expect(route.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    reply = json.loads(route.locator(".live-responses-table .highlight-code pre").text_content())
    model = Model.load(store)
    assert reply["p_click"] == pytest.approx(model.predict(model.example["features"], model.example["candidates"]))

    while "/docs" in console.page.url:
        console.page.go_back()
    console.page.reload()
    enter(console).expect_score(model, CONTEXT | DISNEY | {"device": "phone"})
    expect(console.field("device")).to_have_value("phone")
    expect(console.at("#feature")).to_have_value("ad=loans")


def test_it_fits_every_width_in_light_and_dark_with_the_status_in_view(console):
    for scheme, ground, ink in (("dark", "16, 19, 23", "227, 231, 237"), ("light", "243, 244, 246", "26, 31, 39")):
        console.page.emulate_media(color_scheme=scheme)
        expect(console.at("body")).to_have_css("background-color", f"rgb({ground})")
        expect(console.at("body")).to_have_css("color", f"rgb({ink})")
    for width in (320, 740, 900, 1160):
        console.page.set_viewport_size({"width": width, "height": 500})
        assert not console.overflows(), width
        console.at(".features").scroll_into_view_if_needed()
        expect(console.at("#facts")).not_to_be_in_viewport()
        expect(console.at("#state")).to_be_in_viewport()


def test_from_before_the_first_model_through_a_restart_to_an_outage_of_redis(redis_server, tmp_path, visit):
    settings = {"port": free_port(), "admin_token": ""}
    with behind_nginx(f"http://127.0.0.1:{settings['port']}", "/ctr/", tmp_path) as url:
        with Server(redis_server.url, ready=False, **settings) as server:
            wait_for_problems(server, "empty")
            console = visit(url, "?real-clock")
            console.expect_state("No model", "has no live model", "fmserve publish MODEL --store STORE STORE is redis")
            assert "hunter2" not in console.page.content()
            expect(console.at("#bench")).to_be_hidden()

            run_offered(console, "demo", STORE=tmp_path / "as empty")
            (model := make_model(None, rows=50)).save(file := tmp_path / "model.fm")
            run_offered(console, "publish", MODEL=file, STORE=redis_server.url)
            expect(console.at("#shape, #log")).to_have_text(["no vocabulary, k = 4", "off"])
            visit(url)
            console.score()
            console.expect_score(model, row := [[0, 1], [49, 0.5]])
            expect(console.at("#rank")).to_be_disabled()
            expect(console.at("#ranking")).to_contain_text("There is no catalog to rank.")
            console.find("7")
            expect(console.at("#neighbours")).to_contain_text("admin routes are off")
            expect(console.at("#token")).to_be_hidden()
            (ads := tmp_path / "ads.csv").write_text("ad,size\ndisney,small\n")
            publish(make_model(), tmp_path / "no catalog")
            run_offered(console, "catalog", ADS=ads, COLUMN="ad", STORE=tmp_path / "no catalog")

            with open_store(redis_server.url) as series:
                start_trial(make_model(None, rows=50, seed=1), series)
            wait_until(lambda: console.poll() or console.at("dd.other-score").count(), "both sides have answered")

        console.poll()
        console.expect_state("No answer", "The server does not answer (HTTP 502).")
        expect(console.at("#explanation")).to_contain_text("This is from before the server stopped answering.")
        console.score()
        expect(console.at("#explanation")).to_have_text("The server does not answer (HTTP 502).")

        restarted_at = format_time(time.time())
        with Server(redis_server.url, **settings) as server:
            console.poll()
            day, hour = re.search(r"on this server since (\S+) (\S+) UTC", console.at("#trials").inner_text()).groups()
            assert restarted_at <= f"{day}T{hour}Z" <= format_time(time.time())
            console.expect_state("Serving")
            console.expect_score(model, row)
            expect(console.at("body")).not_to_contain_text("does not answer")

            redis_server.stop()
            problem = wait_for_problems(server, "unreachable")
            console.poll()
            expect(console.at("#notices strong")).to_have_text(["The store cannot be reached."])
            console.expect_state("Serving, with problems", problem["message"], f"Still serving {model.version}.")
            expect(console.at(".command")).to_have_count(0)
