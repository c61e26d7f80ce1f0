"""The console's page, and the models that its tests serve."""

import numpy as np
from playwright.sync_api import expect

from fmserve import Catalog, Model
from fmserve.store import open_store
from tests.server.stores import put
from tests.support import wait_until

TOKEN = "a-token-with-ü-and-密"
MARKUP = '<img src=x onerror="alert(1)"><b>\\n&amp;'
MARKUP_FIELD = '<b>"x"\\n</b>'
LONG_ID = "12345678901234567891"
ADS = [
    {"ad": "disney", "size": "small", "bid": 0.01},
    {"ad": "loans", "size": "large", "bid": 50},
    {"ad": MARKUP, "size": "small", "bid": 1},
]
CATALOG = Catalog.of_records(ADS, "ad", "bid")
NAMES = [
    *("city=Shanghai", "city=Beijing", f"city={MARKUP}", "job=student", "job=nurse", "age", "device.os=ios"),
    *(f"{MARKUP_FIELD}=yes", f"constructor={LONG_ID}", *(f"ad={ad['ad']}" for ad in ADS), "size=small", "size=large"),
]
CONTEXT = {"city": "Shanghai", "job": "student"}
DISNEY, LOANS = ({"ad": ad["ad"], "size": ad["size"]} for ad in ADS[:2])


def make_model(names=NAMES, rows=None, k=4, seed=0, **options):
    random, rows = np.random.default_rng(seed), rows or len(names)
    return Model.build(-2, random.normal(0, 0.4, rows), random.normal(0, 0.3, (rows, k)), names, **options)


def make_demo(**options):
    return make_model(demo=True, example={"features": CONTEXT, "candidates": [DISNEY]}, **options)


def make_live(versioned, store, server, section="models", name="default"):
    """Past any guard and hold, and served when this returns."""
    with open_store(str(store), section, name) as series:
        put(versioned, series, activate=False)
        series.activate(versioned.version)
    settle(server, store)
    return versioned


def settle(server, store):
    """Wait until the server has followed the store's last change."""
    with open_store(str(store)) as opened:
        generation = opened.snapshot().generation

    def has_followed():
        info = server.client.get("/model").json()
        is_busy = info["workers"]["behind"] or any(model["loading"] for model in info["models"].values())
        return info["store"]["generation"] == generation and not is_busy

    wait_until(has_followed, "the server has followed the store")


def start_trial(model, series, **facts):
    put(model, series, activate=False, **facts)
    series.start_trial(model.version, 0.5)
    return model


def wait_for_problems(server, *kinds):
    def problems():
        found = server.get("/model").json()["problems"]
        return [problem["kind"] for problem in found] == list(kinds) and [*found, None]

    return wait_until(problems, f"the problems are {kinds}")[0]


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

    def score_text(self, text):
        if self.at("#json").is_hidden():
            self.at("#as-json").check()
        self.at("#json").fill(text)
        self.at("#json").press("Control+Enter")

    def expect_score(self, model, features):
        expect(self.at("#explanation > :not(.stale) dd.score")).to_have_text(shown(model.predict(features)[0]))
        expect(self.at("dd.score + dd .code")).to_have_text(model.version)

    def expect_state(self, state, *notices):
        expect(self.at("#state")).to_have_text(state)
        for notice in notices:
            expect(self.at("#notices")).to_contain_text(notice)

    def find(self, feature):
        self.at("#feature").fill(feature)
        self.at("#feature").press("Enter")

    def rows(self, selector):
        """Each row's label and first figure."""
        read = "rows => rows.map((row) => [row.cells[0].textContent, row.cells[1].textContent])"
        return [(label, number(figure)) for label, figure in self.at(selector).evaluate_all(read)]

    def cells(self, selector):
        return self.at(selector).evaluate_all(
            "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        )

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
