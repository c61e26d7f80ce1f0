"""The console, in real Chromium against real servers."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from fmserve import Catalog, Model, publish, publish_catalog
from fmserve.features.texts import Texts
from fmserve.features.vocabulary import Categories, from_fields
from fmserve.store import open_store
from tests.servers import Server
from tests.support import need_program, wait_until

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Holds the page's clock still, so that a test takes each poll itself and knows how far apart the scrapes are.
STEPPED_CLOCK = """
let clock = 0, asleep = Promise.withResolvers();
if (location.search !== "?real-clock") {
  performance.now = () => clock;
  window.setTimeout = (wake, ms) => asleep.resolve({ wake, ms });
}
window.nextPoll = async () => {
  const { wake, ms } = await asleep.promise;
  asleep = Promise.withResolvers();
  clock += ms;
  wake();
  await asleep.promise;
};
"""
TOKEN = "a-token-with-ü-and-密"
MARKUP = '<img src=x onerror="alert(1)"><b>\\n&amp;'
MARKUP_FIELD = '<b>"x"\\n</b>'
LONG_ID = "12345678901234567891"
ADS = [
    {"ad": "disney", "bid": 0.01},
    {"ad": "loans", "bid": 50},
    {"ad": MARKUP, "bid": 1},
]
NAMES = [
    *("city=Shanghai", "city=Beijing", f"city={MARKUP}", "job=student", "job=nurse", "age"),
    *(f"{MARKUP_FIELD}=yes", f"constructor={LONG_ID}", *(f"ad={ad['ad']}" for ad in ADS)),
]
CONTEXT = {"city": "Shanghai", "job": "student"}


def make_model(names=NAMES, rows=None, k=4, seed=0, **options):
    random, rows = np.random.default_rng(seed), rows or len(names)
    return Model.build(-2, random.normal(0, 0.4, rows), random.normal(0, 0.3, (rows, k)), names, **options)


def make_demo(**options):
    return make_model(demo=True, example={"features": CONTEXT, "candidates": [{"ad": "disney"}]}, **options)


def shown(p):
    return f"{float(p):#.3g}"


def number(text):
    return float(text.replace("−", "-"))


class Console:
    def __init__(self, page):
        self.page, self.at = page, page.locator

    def poll(self):
        self.page.evaluate("nextPoll()")

    def field(self, name):
        return self.at("#fields").get_by_label(name, exact=True)

    def score(self, **values):
        for name, value in values.items():
            self.field(name).fill(value)
        self.at("#score").click()

    def score_json(self, text):
        self.at("#json").fill(text)
        self.at("#json").press("Control+Enter")

    def expect_score(self, model, features):
        expect(self.at("dd.score")).to_have_text(shown(model.predict(features)[0]))

    def find(self, feature):
        self.at("#feature").fill(feature)
        self.at("#feature").press("Enter")

    def rows(self, selector):
        """Each row's label and first figure."""
        read = "rows => rows.map((row) => [row.cells[0].textContent, row.cells[1].textContent])"
        return [(label, number(figure)) for label, figure in self.at(selector).evaluate_all(read)]

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """One tab for all tests, since each new one costs a process."""
    chromium = need_program("chromium", "chromium")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        profile = tmp_path_factory.mktemp("profile")
        with playwright.chromium.launch_persistent_context(profile, executable_path=chromium, args=FLAGS) as browser:
            browser.add_init_script(STEPPED_CLOCK)
            yield browser.pages[0]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    publish(make_demo(), store)
    publish_catalog(Catalog.of_records(ADS, "ad", "bid"), store)
    return store


@pytest.fixture(scope="module")
def server(page, store):
    with Server(store, admin_token=TOKEN) as server:
        yield server


@pytest.fixture
def serve(server, store):
    def serve(model):
        with open_store(str(store)) as models:
            models.activate(publish(model, store, activate=False))
        wait_until(lambda: server.get("/model").json()["version"] == model.version, "the model is served")
        return model

    return serve


@pytest.fixture
def visit(page):
    """Opens the console. Any script error, broken policy, dialog or request to elsewhere fails the test."""
    faults, homes = [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: faults.append(dialog),
        "request": lambda request: request.url.startswith(tuple(homes)) or faults.append(request.url),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
    }

    def visit(url, query=""):
        homes.append(url)
        page.goto(url + query)
        expect(page.locator("#state")).not_to_have_text("Connecting")
        return Console(page)

    page.set_viewport_size({"width": 1200, "height": 800})
    for event, listener in listeners.items():
        page.on(event, listener)
    yield visit
    page.unroute_all(behavior="ignoreErrors")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert faults == []


def test_the_page_may_load_only_its_own_files(server):
    reply = server.get("/")
    policy = dict(rule.split(" ", 1) for rule in reply.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert server.get("/console/main.js").headers["content-type"].startswith("text/javascript")
    assert server.get("/console/__init__.py").status_code == 404
    assert "/" not in server.get("/openapi.json").json()["paths"]


def test_the_demo_opens_scored_explained_and_ranked(server, serve, visit):
    model, row = serve(make_demo()), CONTEXT | {"ad": "disney"}
    console = visit(server.url)
    expect(console.at("#state")).to_have_text("Serving")
    expect(console.at("#version")).to_have_text(model.version)
    expect(console.at("#age")).to_have_text(re.compile(r"published \d+ s ago"))
    expect(console.at("#catalog")).to_have_text("3 ads with bids")
    console.expect_score(model, row)

    parts = server.post("/explain", json={"features": row}).json()
    weights = [(f"{part['field']}={row[part['field']]}", round(part["weight"], 3)) for part in parts["fields"]]
    pairs = [(" × ".join(pair["fields"]), round(pair["interaction"], 3)) for pair in parts["pairs"]]
    assert (console.rows(".weight .step"), console.rows(".pair .step")) == (weights, pairs)
    assert console.rows("tr.end") == [("Bias", -2), ("Margin", round(parts["margin"], 3))]

    bias, margin = (point.bounding_box()["x"] for point in console.at(".point").all())
    pixels_a_unit, reached = (margin - bias) / (parts["margin"] + 2), bias
    for (_, amount), bar in zip(weights + pairs, console.at(".waterfall .bar").all(), strict=True):
        box, length = bar.bounding_box(), amount * pixels_a_unit
        assert (box["x"], box["width"]) == pytest.approx((reached + min(length, 0), abs(length)), abs=3)
        reached += length

    for by in ("p_click", "value"):
        best = server.post("/rank", json={"features": CONTEXT, "by": by}).json()
        console.at("#rank-by").select_option(by)
        expect(console.at(".ads tbody th")).to_have_text(best["ads"])
        expect(console.at(".ads td.number")).to_have_text([*map(shown, best["p_click"])])
    assert best["ads"][0] == "loans"

    nearest = server.get("/similar", params={"feature": "city=Shanghai", "top": 6}).json()["neighbours"]
    expect(console.at(".features tbody th")).to_have_text([neighbour["feature"] for neighbour in nearest])
    console.at("#among").select_option("job")
    expect(console.at(".features tbody th")).to_have_text([re.compile("^job=")] * 2)
    console.page.get_by_role("button", name="job=nurse").click()
    expect(console.at(".features tbody th")).to_have_text(["job=student"])


def test_markup_stays_text(server, serve, visit):
    serve(make_demo())
    console = visit(server.url)
    console.score(city=MARKUP, job=MARKUP, **{MARKUP_FIELD: "no"})
    expect(console.at(".weight")).to_contain_text(f"city={MARKUP}")
    expect(console.at("#explanation")).to_contain_text(f"has not seen “{MARKUP}” in job")
    expect(console.at(".ads")).to_contain_text(MARKUP)
    console.at("#among").select_option("ad")
    expect(console.at(".features")).to_contain_text(f"ad={MARKUP}")
    console.find(MARKUP_FIELD)
    expect(console.at("#neighbours .notice")).to_contain_text('has no feature \'<b>"x"')
    console.poll()
    expect(console.at("#unseen-values")).to_contain_text(f"1 in {MARKUP_FIELD}")
    assert console.at("main img, main b").count() == 0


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
    console.poll()
    expect(console.at("#predict-rate, #rank-rate, #failed-rate")).to_have_text(["10.5", "1.5", "0.5"])
    expect(console.at("#failures")).to_have_text("Failed in 2 s: 1 × 422 on /predict.")
    expect(console.at("#mean-score, #score-count")).to_have_text([shown(scores.mean()), "40"])
    expect(console.at("#unseen-values")).to_have_text("Unseen values in 2 s: 20 in ad.")
    expect(console.at("#p50, #p99")).to_have_text([re.compile(r"^[\d.]+ ms$")] * 2)
    ranges = re.findall(r"([\d.]+) to ([\d.]+):", console.at("#score-chart").get_attribute("aria-label"))
    assert all(any(float(low) < p <= float(high) for low, high in ranges) for p in scores) and len(ranges) <= 2
    console.at("#latency-route").select_option("/rank")
    expect(console.at("#timed")).to_contain_text("Of 3 answers")
    console.poll()
    expect(console.at("#predict-rate, #score-count")).to_have_text(["0", "40"])

    arithmetic = """async () => {
      const { Scrape, quantile } = await import("./console/scrape.js");
      const read = (...counts) =>
        Scrape.parse(["1.0", "3.0", "+Inf"].map((le, i) => `t_bucket{le="${le}"} ${counts[i]}`).join("\\n"));
      const [earlier, later] = [read(1000, 1000, 1000), read(1020, 1095, "1.1e+03")];
      const buckets = later.since(earlier).histogram("t");
      return [quantile(buckets, 0.1), quantile(buckets, 0.5), quantile(buckets, 0.99), earlier.since(later)];
    }"""
    assert console.page.evaluate(arithmetic) == [{"value": 0.5}, {"value": 1.8}, {"value": 3, "beyond": True}, None]


def test_the_keyboard_is_enough_and_the_token_is_kept_only_in_memory(server, serve, visit):
    model = serve(make_model())
    console = visit(server.url)
    keyboard = console.page.keyboard

    def tab_to(control):
        for _ in range(30):
            keyboard.press("Tab")
            if control.and_(console.at(":focus")).count():
                return
        pytest.fail(f"Tab does not reach {control}")

    expect(console.at("#token")).to_be_hidden()
    tab_to(console.field("city"))
    keyboard.type("Beijing\n")
    console.expect_score(model, {"city": "Beijing"})
    tab_to(console.at("#rank"))
    keyboard.press("Space")
    expect(console.at("#ranking")).to_contain_text("For city=Beijing.")
    tab_to(console.at("#feature"))
    keyboard.type("job=nurse\n")
    expect(console.at("#token")).to_be_focused()
    keyboard.type("wrong\n")
    expect(console.at("#neighbours")).to_have_text("The server refused that token.")
    keyboard.insert_text(TOKEN)
    keyboard.press("Enter")
    expect(console.at(".features tbody tr")).to_have_count(6)
    expect(console.at("#token")).to_have_value("")
    assert console.page.context.storage_state() == {"cookies": [], "origins": []}
    console.page.reload()
    console.find("job=nurse")
    expect(console.at("#token")).to_be_visible()


def test_json_keeps_every_digit_and_faults_are_named(server, serve, visit):
    model = serve(make_model())
    console = visit(server.url)
    console.score(age="old")
    expect(console.at("#explanation")).to_have_text("features.age: expected a finite number")
    console.at("#as-json").check()
    assert json.loads(console.at("#json").input_value()) == {"age": "old"}
    console.score_json('{"city": ')
    expect(console.at("#explanation")).to_contain_text("This is not valid JSON")
    row = {"constructor": int(LONG_ID), "job": ["student", "nurse"], "ad": "loans", "weather": "rain"}
    console.score_json(json.dumps(row))
    console.expect_score(model, row)
    expect(console.at(".weight")).to_contain_text(f"constructor={LONG_ID}")
    expect(console.at("#explanation .notice")).to_have_text("Ignored, as the model lacks them: weather.")
    console.at("#rank").click()
    expect(console.at(".ads tbody tr")).to_have_count(3)


def test_a_swap_keeps_what_was_typed_and_marks_old_answers(server, store, serve, visit):
    old = serve(make_model())
    console = visit(server.url)
    console.score(city="Beijing", job="nurse")
    console.expect_score(old, {"city": "Beijing", "job": "nurse"})
    console.field("city").focus()

    cities = Categories("city", Texts.of(["Shanghai"]), rows=0, rare_row=1)
    new = serve(make_model(from_fields([cities, Categories("ad", Texts.of(["loans"]), 2)]), rows=3, k=0))
    console.poll()
    expect(console.at("#version")).to_have_text(new.version)
    expect(console.at("#swap-key")).to_be_visible()
    expect(console.at("#explanation")).to_contain_text(f"From model {old.version}, which is no longer served.")
    expect(console.at("#fields label")).to_have_text(["city", "ad"])
    expect(console.field("city")).to_be_focused()
    console.page.keyboard.press("Enter")
    console.expect_score(new, {"city": "Beijing"})
    expect(console.at("#explanation")).not_to_contain_text("no longer served")
    expect(console.at(".step:has(.flag)")).to_contain_text("city=Beijing")
    assert console.at(".pair").count() == 0
    expect(console.at("#neighbours")).to_contain_text("no factors")
    expect(console.at("#feature")).to_be_hidden()

    with open_store(str(store)) as models:
        models.rollback()
    wait_until(lambda: server.get("/model").json()["version"] == old.version, "the rollback is served")
    console.poll()
    expect(console.at("#notices")).to_contain_text("A rollback holds the store.")
    expect(console.at("#feature")).to_be_visible()


def test_hundreds_of_fields_in_a_narrow_window(server, serve, visit):
    fields = [f"a_rather_long_name_for_field_{index}" for index in range(300)]
    model = serve(make_model(fields, k=2))
    console = visit(server.url)
    console.page.set_viewport_size({"width": 320, "height": 640})
    console.at("#field-filter").fill("FIELD_299")
    expect(console.at("#fields label:visible")).to_have_text([fields[299]])
    console.page.keyboard.type("\n2\n")
    console.expect_score(model, {fields[299]: 2})

    console.at("#as-json").check()
    console.score_json(json.dumps(row := dict.fromkeys(fields[:200], 0.05)))
    console.expect_score(model, row)
    console.at(".pair button", has_text="19,891 smaller pairs").click()
    expect(console.at(".pair button", has_text="19,841 smaller pairs")).to_be_focused()
    (_, bias), (_, margin) = console.rows("tr.end")
    steps = [amount for _, amount in console.rows(".step")]
    assert bias + sum(steps) == pytest.approx(margin, abs=0.0005 * (len(steps) + 1))
    assert not console.overflows()

    console.score_json(json.dumps(row := dict.fromkeys(fields, 0.05)))
    expect(console.at("#explanation")).to_contain_text("Not explained: features: more than the limit of 200 fields")
    console.expect_score(model, row)


def test_it_works_behind_a_path_prefix_in_light_and_dark_and_outlasts_the_proxy(page, server, serve, visit):
    model, prefixed, is_down = serve(make_demo()), f"{server.url}/ads/ctr/", False

    def proxy(route):
        if is_down:
            route.fulfill(status=503, content_type="text/html", body="<h1>No upstream</h1>")
        else:
            route.fulfill(response=route.fetch(url=route.request.url.replace(prefixed, f"{server.url}/")))

    page.route("**/*", proxy)
    console = visit(prefixed)
    console.expect_score(model, CONTEXT | {"ad": "disney"})
    expect(console.at(".ads, .features")).to_have_count(2)
    for scheme, ground, ink in (("light", "243, 244, 246", "26, 31, 39"), ("dark", "16, 19, 23", "227, 231, 237")):
        console.page.emulate_media(color_scheme=scheme)
        expect(console.at("body")).to_have_css("background-color", f"rgb({ground})")
        expect(console.at("body")).to_have_css("color", f"rgb({ink})")
    for width in (320, 740, 900, 1160):
        console.page.set_viewport_size({"width": width, "height": 640})
        assert not console.overflows(), width

    is_down = True
    console.poll()
    expect(console.at("#notices")).to_contain_text("The server does not answer (HTTP 503).")
    is_down = False
    console.poll()
    expect(console.at("#state")).to_have_text("Serving")
    expect(console.at("#notices")).to_be_empty()


def test_a_bare_server_from_before_its_first_model_until_it_is_gone(tmp_path, visit):
    with Server(tmp_path, ready=False, admin_token="") as server:
        console = visit(server.url, "/?real-clock")
        expect(console.at("#state")).to_have_text("No model")
        expect(console.at("#notices")).to_contain_text("has no live model")
        expect(console.at("#notices")).to_contain_text("fmserve publish MODEL")
        expect(console.at("#bench")).to_be_hidden()

        publish(model := make_model(None, rows=50), tmp_path)
        expect(console.at("#shape")).to_have_text("no vocabulary, k = 4")
        visit(server.url)
        console.at("#score").click()
        console.expect_score(model, [[0, 1], [49, 0.5]])
        expect(console.at(".pair .step")).to_contain_text("row 0 × row 49")
        expect(console.at("#rank")).to_be_disabled()
        expect(console.at("#ranking")).to_contain_text("There is no catalog.")
        console.find("7")
        expect(console.at("#neighbours")).to_contain_text("admin routes are off")
        expect(console.at("#token")).to_be_hidden()

        for index in (tmp_path / "models").glob("index*.json"):
            index.write_text("{")
        (problem,) = wait_until(lambda: server.get("/model").json()["problems"], "the server reports its store")
        console.poll()
        expect(console.at("#state")).to_have_text("Serving, with problems")
        expect(console.at("#notices")).to_contain_text(problem["message"])
        expect(console.at("#predict-rate")).to_have_text("0.5")
    console.poll()
    expect(console.at("#state")).to_have_text("No answer")
    expect(console.at("#predict-rate")).to_have_text("–")
    console.at("#score").click()
    expect(console.at("#explanation")).to_have_text("The server does not answer.")
