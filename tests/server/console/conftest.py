"""Real Chromium, which can reach no other host, against real servers."""

import pytest
from playwright.sync_api import expect, sync_playwright

from fmserve import publish, publish_catalog
from tests.server.console.browser import CATALOG, TOKEN, Console, make_demo, make_live
from tests.servers import Server
from tests.support import need_program

FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Holds the console's clock still, so that a test takes each poll itself and knows how far apart the scrapes are.
# It also takes away what only the newest browsers have.
STEPPED_CLOCK = """
delete JSON.rawJSON;
let clock = 0, asleep = Promise.withResolvers();
if (location.search !== "?real-clock" && !location.pathname.endsWith("/docs")) {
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


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """One tab for all of a module's tests, since each new one costs a process."""
    chromium = need_program("chromium", "chromium")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        profile = tmp_path_factory.mktemp("profile")
        with playwright.chromium.launch_persistent_context(profile, executable_path=chromium, args=FLAGS) as browser:
            browser.add_init_script(STEPPED_CLOCK)
            yield browser.pages[0]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store") / "it's a $store"
    publish(make_demo(), store)
    publish_catalog(CATALOG, store)
    return store


@pytest.fixture(scope="module")
def server(page, store):
    with Server(store, admin_token=TOKEN) as server:
        yield server


@pytest.fixture
def serve(server, store):
    return lambda model, name="default": make_live(model, store, server, name=name)


@pytest.fixture
def visit(page):
    """Opens the console. Any script error, broken policy, dialog or request to elsewhere fails the test."""
    faults, homes = [], ["data:"]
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
    page.evaluate("sessionStorage.clear()")
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert faults == []
