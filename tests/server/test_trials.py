"""Named models and trials, on two replicas of two workers each."""

import itertools
import json
import re
from contextlib import ExitStack

import pytest

import fmserve
from fmserve.store import open_store
from tests import plain
from tests.server.load import FEATURES, Load
from tests.server.stores import put, put_live
from tests.server.wire import request
from tests.servers import ADMIN, Server
from tests.support import wait_until

LIVE, CHALLENGER, CVR = (plain.make_model(seed) for seed in range(3))
SCORES = {model.version: plain.score(model, FEATURES) for model in (LIVE, CHALLENGER, CVR)}
UNITS = range(20_000)
AT_ONCE = 250


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    location = str(tmp_path_factory.mktemp("store"))
    put_live(LIVE, location)
    put(CHALLENGER, open_store(location), activate=False)
    with ExitStack() as stack:
        starting = [Server(location, "--workers", 2) for _ in range(2)]
        for server in starting:
            stack.push(server)
        yield location, [server.__enter__() for server in starting]


def checked_version(reply):
    assert reply["p_click"] == [pytest.approx(SCORES[reply["version"]], abs=1e-12)]
    return reply["version"]


def units_on_trial(servers, units=UNITS):
    """Each run of units goes to the next server, on a new connection, and so to any worker."""
    on_trial = set()
    for server, start in zip(itertools.cycle(servers), range(0, len(units), AT_ONCE), strict=False):
        some, received = units[start : start + AT_ONCE], b""
        with server.connect() as connection:
            connection.sendall(b"".join(request({"features": FEATURES, "unit": f"user-{unit}"}) for unit in some))
            while received.count(b"}") < len(some):
                received += (piece := connection.recv(1 << 20))
                assert piece
        replies = re.findall(rb"\{.*?\}", received)
        versions = {reply: checked_version(json.loads(reply)) for reply in set(replies)}
        on_trial |= {unit for unit, reply in zip(some, replies, strict=True) if versions[reply] == CHALLENGER.version}
    return on_trial


def follows(server, share):
    info = server.get("/model").json()
    trial = info["models"]["default"]["trial"]
    return (trial and trial["share"]) == share and info["workers"] == {"count": 2, "serving": 2, "behind": 0}


def test_a_unit_keeps_its_side_while_trials_start_grow_and_end_under_load(fleet):
    location, servers = fleet
    store = open_store(location)

    def set_share(share):
        store.start_trial(CHALLENGER.version, share) if share else store.stop_trial()
        wait_until(lambda: all(follows(server, share) for server in servers), f"every worker has the share {share}")

    def ask(client):
        return checked_version(client.post("/predict", json={"features": FEATURES}).json())

    with Load(servers[0], ask, clients=1) as first, Load(servers[1], ask, clients=1) as second:
        set_share(0.1)
        tenth = units_on_trial(servers)
        assert len(tenth) == pytest.approx(2000, abs=220)  # Five standard deviations.
        assert units_on_trial(servers[::-1]) == tenth
        set_share(0.5)
        half = units_on_trial(servers)
        assert (len(half), tenth <= half) == (pytest.approx(10_000, abs=360), True)
        set_share(None)
        assert not units_on_trial(servers, UNITS[:1000])
        set_share(0.5)
        again = units_on_trial(servers, UNITS[:2000])
        assert len(again & half) / len(again) == pytest.approx(0.5, abs=0.08)
        set_share(None)
    assert set(first.versions) == set(second.versions) == {LIVE.version, CHALLENGER.version}


def test_models_and_sides_are_told_apart(fleet):
    location, (server, _) = fleet
    fmserve.publish_catalog(fmserve.Catalog.of_records([{"id": "a", "colour": "red"}], "id"), location)
    server.reload()
    worker = server.workers[0]

    def mapped():
        return {
            (region.addr, region.path) for region in worker.memory_maps(False) if str(server.cache_dir) in region.path
        }

    before = mapped()
    put_live(CVR, location, "cvr")
    open_store(location).start_trial(CHALLENGER.version, 0.3)
    assert server.post("/admin/reload", headers=ADMIN).json()["models"] == {"default": LIVE.version, "cvr": CVR.version}
    assert (before < mapped(), len(mapped())) == (True, 7)  # One catalog, and three models with a table each.

    on_trial = len(units_on_trial([server], UNITS[:500]))
    server.predict(model="cvr", features={"city": "nowhere"})
    info = server.get("/model").json()
    trial = info["models"]["default"]["trial"]
    for side, model, count in (("live", LIVE, 500 - on_trial), ("trial", CHALLENGER, on_trial)):
        unit = trial[side].pop("unit")
        assert server.post("/explain", json={"features": FEATURES, "unit": unit}).json()["version"] == model.version
        assert server.get("/model", params={"unit": unit}).json()["version"] == model.version
        assert trial[side] == {
            "version": model.version,
            "scores": count,
            "mean_p_click": pytest.approx(SCORES[model.version]),
        }
        total = {
            part: server.metric(f"fmserve_p_click_{part}", model="default", side=side) for part in ("sum", "count")
        }
        assert total["sum"] / total["count"] == pytest.approx(SCORES[model.version])
    assert (info["version"], info["catalog"]["used"]) == (LIVE.version, False)
    assert server.get("/model", params={"model": "cvr"}).json()["version"] == CVR.version
    assert server.metric("fmserve_trial_share", model="default", version=CHALLENGER.version) == 0.3
    unseen = [server.metric("fmserve_unseen_values_total", model=name, field="city") for name in ("default", "cvr")]
    assert unseen == [0, 1]

    open_store(location).retire()
    assert server.post("/admin/reload", headers=ADMIN).json() == {"models": {"cvr": CVR.version}}
    assert server.post("/predict", json={"features": FEATURES}).status_code == 404
    info = server.get("/model").json()
    assert ("version" in info, list(info["models"]), server.answers("/health/ready")) == (False, ["cvr"], True)
    wait_until(lambda: len(mapped()) == 3, "the retired model is unmapped")
    open_store(location).activate(LIVE.version)
