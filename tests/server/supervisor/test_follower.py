"""The follower against real stores, in this process and without workers."""

import os
import shutil
import threading
import time
from collections import Counter
from contextlib import ExitStack

import pytest

import fmserve
from fmserve.server.supervisor import loader
from fmserve.server.supervisor.copier import Copier
from fmserve.server.supervisor.follower import Follower
from fmserve.serving.monitoring.counters import SharedCounters, create_shared_file
from fmserve.serving.settings import Settings
from fmserve.store import Store, open_store
from tests import plain
from tests.redis_server import RedisServer
from tests.server.stores import put, put_live
from tests.support import wait_until

GOOD, BAD, OTHER, NEXT = (plain.make_model(seed) for seed in range(4))
CATALOG = fmserve.Catalog.of_records([{"id": "a", "slot": 7}], "id")


class Following:
    def __init__(self, location, cache_dir, pin=None):
        descriptor = create_shared_file(1)
        settings = Settings(store=str(location), cache_dir=cache_dir, pin=pin)
        self.follower = Follower(settings, SharedCounters(descriptor, 0), lambda: None)
        os.close(descriptor)

    def close(self):
        """A server leaves this to the end of its process."""
        files = self.follower._loader
        opened = [item.copy.file for item in files._items.values() if item.copy]
        files.load([], (), is_serving=False, in_haste=False)
        wait_until(lambda: files.close_unused(()) or not files._dropped, "every task has ended")
        wait_until(lambda: all(file.closed for file in opened), "every file is closed")

    def look(self):
        self.follower.look()
        self.follower.tidy(set(self.follower.files.values()))
        return self.follower.status

    def serves(self, **models):
        def served():
            return {name: route.live.version for name, route in self.look().routes.items()}

        wait_until(lambda: served() == {name: model.version for name, model in models.items()}, f"it serves {models}")

    def reload(self):
        """Returns the problems by their kind."""
        self.follower.reload()
        wait_until(lambda: self.look() and not self.follower.is_reloading, "the reload ends")
        return {problem.kind: problem for problem in self.follower.status.problems}

    def caches(self, model, cache_dir):
        wait_until(lambda: self.look() and any(cache_dir.rglob(f"{model.version}.model")), "it is cached")


@pytest.fixture
def cache_dir(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def start(cache_dir):
    with ExitStack() as stack:

        def start(location, pin=None):
            following = Following(location, cache_dir, pin)
            stack.callback(following.close)
            return following

        yield start


@pytest.fixture
def folder(tmp_path):
    put_live(GOOD, tmp_path / "store")
    put_live(BAD, tmp_path / "store")
    return str(tmp_path / "store")


@pytest.fixture
def fetches(monkeypatch):
    """Counts each version's downloads. That of a version in `.stalled` does not end before the test does."""
    counts, fetch, over = Counter(), Store.fetch, threading.Event()
    counts.stalled = set()

    def counted_fetch(store, release, *others):
        is_stalled = release.version in counts.stalled
        counts[release.version] += 1
        if is_stalled:
            over.wait(120)
        fetch(store, release, *others)

    monkeypatch.setattr(Store, "fetch", counted_fetch)
    yield counts
    over.set()


def test_a_rollback_needs_no_download_and_waits_for_none(start, folder, fetches, cache_dir):
    put_live(OTHER, folder, "cvr")
    put(CATALOG, open_store(folder, "catalogs"))
    server = start(folder)
    server.caches(GOOD, cache_dir)
    files = dict(server.follower.files)

    fetches.stalled = {NEXT.version}
    put_live(NEXT, folder, "cvr")
    wait_until(lambda: server.look() and fetches[NEXT.version], "the slow download begins")
    assert server.look().models["cvr"].loading
    open_store(folder).rollback()
    server.serves(default=GOOD, cvr=OTHER)

    assert set(fetches.values()) == {1}
    assert sum(server.follower.files.get(key) is file for key, file in files.items()) == 3  # cvr, its table, the ads.


def test_a_rollback_does_not_wait_for_a_download_of_low_priority(start, folder, fetches, monkeypatch):
    monkeypatch.setattr(loader, "_LARGE_MODEL_BYTES", 0)
    fetches.stalled = {GOOD.version}
    server = start(folder)
    wait_until(lambda: server.look() and fetches[GOOD.version], "the previous version is on its way")
    fetches.stalled = set()
    open_store(folder).rollback()
    server.serves(default=GOOD)


def test_a_slow_table_holds_up_no_rollback(start, folder, monkeypatch, cache_dir):
    put(CATALOG, open_store(folder, "catalogs"))
    built, build = threading.Event(), Copier.table

    def slow_table(copier, model, catalog):
        if fmserve.Model.map(model).version == GOOD.version:
            built.wait(120)
        return build(copier, model, catalog)

    monkeypatch.setattr(Copier, "table", slow_table)
    monkeypatch.setattr(loader, "_SLOW_SECONDS", 0.1)
    server = start(folder)
    server.serves(default=BAD)
    open_store(folder).rollback()
    server.serves(default=GOOD)
    assert server.look().routes["default"].live.catalog is None
    built.set()
    wait_until(lambda: server.look().routes["default"].live.catalog, "the catalog comes back")


def test_a_large_download_waits_its_turn_unless_it_is_a_rollback(start, folder, fetches, monkeypatch):
    monkeypatch.setattr(loader, "_SPREAD_BYTES_A_SECOND", 1e-3)
    monkeypatch.setattr(loader.random, "uniform", lambda least, most: 1000 * most)
    server = start(folder)
    server.serves(default=BAD)
    put_live(NEXT, folder)
    wait_until(lambda: server.look().models["default"].loading, "it has seen the new version")
    time.sleep(0.1)
    assert (server.look().routes["default"].live.version, fetches[NEXT.version]) == (BAD.version, 0)
    open_store(folder).rollback()
    open_store(folder).rollback()
    server.serves(default=GOOD)


def test_the_store_is_read_no_more_often_than_it_asks(start, folder, monkeypatch):
    reads, snapshot = [], Store.snapshot
    monkeypatch.setattr(Store, "snapshot", lambda store, **known: reads.append(store) or snapshot(store, **known))
    monkeypatch.setattr("fmserve.store.folder.FolderBackend.poll_seconds", 1000)
    start(folder).serves(default=BAD)
    assert len(reads) == 1


def test_names_come_and_go_and_a_broken_one_stands_alone(start, folder, tmp_path):
    put_live(OTHER, folder, "cvr")
    (stored,) = tmp_path.glob(f"store/**/{OTHER.version}*")
    stored.unlink()
    server = start(folder)
    problem = server.reload()["model"]
    assert (problem.model, problem.message.endswith("Serving nothing as 'cvr'")) == ("cvr", True)
    assert server.look().ready
    put_live(OTHER, folder, "cvr")
    wait_until(lambda: server.look().generation == open_store(folder).snapshot().generation, "it sees the repair")
    assert not server.follower.status.problems  # Or `publish --wait` would take the old refusal for its own.
    put_live(NEXT, folder, "video")
    server.serves(default=BAD, cvr=OTHER, video=NEXT)
    open_store(folder, name="cvr").retire()
    open_store(folder).retire(delete=True)
    server.serves(video=NEXT)
    assert not server.reload()


def test_a_garbled_index_is_no_refused_model(start, folder, tmp_path):
    server = start(folder)
    server.serves(default=BAD)
    (tmp_path / "store/models/index.json").write_text("{")
    (problem,) = server.reload().values()
    assert (problem.kind, problem.message.endswith(f"Still serving {BAD.version}")) == ("index", True)
    assert server.look().refused == 0


def test_a_store_that_goes_back_undoes_no_rollback_even_across_a_restart(start, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "backup")
    open_store(folder).rollback()
    start(folder).serves(default=GOOD)
    shutil.copytree(tmp_path / "backup", folder, dirs_exist_ok=True)
    put(CATALOG, open_store(folder, "catalogs"))

    server = start(folder)
    assert "fmserve activate VERSION --store" in server.reload()["behind"].message
    live = server.look().routes["default"].live
    assert (live.version, live.catalog, server.look().models["default"].held) == (GOOD.version, CATALOG.version, True)
    open_store(folder).activate(BAD.version)
    assert not server.reload()
    server.serves(default=BAD)


def test_a_restart_hides_no_damage_to_the_live_file(start, folder, tmp_path):
    start(folder).serves(default=BAD)
    (stored,) = tmp_path.glob(f"store/**/{BAD.version}*")
    stored.write_bytes(stored.read_bytes()[::-1])
    server = start(folder)
    server.serves(default=BAD)
    assert "is damaged" in server.reload()["model"].message


def test_a_pinned_version_that_is_cleared_goes_on_from_the_cache(start, folder):
    server = start(folder, GOOD.version[:6])
    server.serves(default=GOOD)
    for model in OTHER, NEXT:
        put(model, open_store(folder), keep=2)
    for each in server, start(folder, GOOD.version[:6]):
        (problem,) = each.reload().values()
        each.serves(default=GOOD)
        assert each.look().ready
        assert problem.message.endswith(f"Still serving {GOOD.version}")


def test_a_replica_whose_link_is_down_is_reported(start):
    with RedisServer("--repl-diskless-sync-delay", 0) as primary, RedisServer() as replica:
        put_live(GOOD, primary.url)
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_until(lambda: replica.client.info()["master_link_status"] == "up", "the replica has the store")
        server = start(replica.url)
        assert not server.reload()
        primary.stop()
        wait_until(lambda: "behind" in server.reload(), "the link is reported")
        server.serves(default=GOOD)
