"""A server under checked load, while the service behind its store dies."""

from contextlib import contextmanager, suppress

import pytest

import fmserve
from fmserve.errors import StoreError
from fmserve.store import open_store
from tests import plain
from tests.minio_server import MinioServer
from tests.redis_groups import Cluster, SentinelGroup
from tests.server.load import CANDIDATES, FEATURES, Load, ask_auction
from tests.servers import Server
from tests.support import wait_until


@pytest.fixture(scope="module")
def models():
    return [plain.make_model(seed, k=10_000, scale=0.005) for seed in range(4)]  # Three of Redis's chunks each.


@contextmanager
def rolled_back_under_load(location, models):
    """The second model was live, and the first is again."""
    good, bad = (fmserve.publish(model, location) for model in models[:2])
    expected = {model.version: model.predict(FEATURES, CANDIDATES).tolist() for model in models}
    with Server(location) as server, Load(server, ask_auction(expected), clients=1) as load:
        wait_until(lambda: load.versions[bad], "the bad model is served")
        fmserve.rollback(location)
        wait_until(lambda: load.versions[good], "the good model is served")
        load.versions.clear()
        yield server
        assert set(load.versions) <= {good, models[3].version}
        assert "hunter2" not in server.log + server.get("/model").text


def publish_cut_short(model, location, fault):
    faults = [fault]
    with pytest.raises(StoreError) as caught:
        fmserve.publish(model, location, progress=lambda *_: faults and faults.pop()())
    assert not isinstance(caught.value, fmserve.NotActivatedError)


def assert_stands_and_recovers(server, location, models):
    def is_stored():
        with suppress(StoreError):
            return fmserve.publish(models[3], location, activate=False)
        return None

    wait_until(is_stored, "the store takes a change again")
    with open_store(location) as store:
        state = store.state()
    assert (state.live.version, state.held, state.get(models[2].version)) == (models[0].version, True, None)
    fmserve.activate(models[3].version, location)
    wait_until(lambda: server.predict(features=FEATURES)["version"] == models[3].version, "the server follows")


@pytest.mark.parametrize("kind", [SentinelGroup, Cluster])
def test_a_primary_is_killed_after_a_rollback_and_during_a_publish(kind, models):
    with kind() as group, rolled_back_under_load(group.url, models) as server:
        publish_cut_short(models[2], group.url, group.kill_primary)
        assert_stands_and_recovers(server, group.url, models)
        assert group.replica.client.role()[0] == b"master"


def test_minio_is_frozen_and_then_killed_during_a_publish(models):
    with MinioServer() as minio, rolled_back_under_load(location := minio.new_url(), models) as server:
        minio.freeze()
        wait_until(lambda: server.metric("fmserve_store_up") == 0, "the server says that the store is away")
        assert server.answers("/health/ready")
        minio.thaw()
        publish_cut_short(models[2], location, minio.stop)
        minio.start()
        assert_stands_and_recovers(server, location, models)


def test_a_folder_that_has_vanished_is_unreachable_even_after_a_restart(tmp_path, models):
    version = fmserve.publish(models[0], tmp_path / "store")
    with Server(tmp_path / "store", cache_dir=tmp_path / "cache") as server:
        (tmp_path / "store").rename(tmp_path / "away")
        wait_until(lambda: server.metric("fmserve_store_up") == 0, "the server says that the store is away")
    with Server(tmp_path / "store", cache_dir=tmp_path / "cache") as server:
        shown = server.get("/model").json()
        assert (shown["version"], [problem["kind"] for problem in shown["problems"]]) == (version, ["unreachable"])
