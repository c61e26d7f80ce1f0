"""Stores as releases left them. Format 1 is served as it is, and the first change migrates it."""

import hashlib
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from fmserve.registry.publishing import load_model
from fmserve.store import Trial, open_store
from fmserve.store.backend import CHUNK_SIZE
from tests.redis_server import RedisServer
from tests.store.places import THREE_CHUNKS, content, fetch, publish, versions
from tests.support import ROOT


class OldFolder:
    def __init__(self, root):
        self.location, self._root = str(root), root

    def write_index(self, section, index, spare_too=True):
        for name in ["index.json", "index.spare.json"][: 1 + spare_too]:
            (self._root / section / name).write_text(index)

    def write_file(self, section, version, data):
        (self._root / section / "versions").mkdir(parents=True, exist_ok=True)
        (self._root / section / "versions" / f"{version}.fm").write_bytes(data)

    def everything(self):
        return {str(path): path.read_bytes() for path in self._root.rglob("*") if path.is_file()}


class OldRedis:
    def __init__(self, server):
        self.location, self._client = server.url, server.client

    def write_index(self, section, index, spare_too=True):
        for name in ["index", "index:spare"][: 1 + spare_too]:
            self._client.set(f"fmserve:{section}:{name}", index)

    def write_file(self, section, version, data):
        self._client.set(f"fmserve:{section}:version:{version}:stamp", "an upload")
        for n, start in enumerate(range(0, len(data), CHUNK_SIZE)):
            self._client.set(f"fmserve:{section}:version:{version}:{n}", data[start : start + CHUNK_SIZE])

    def everything(self):
        return {key.decode(): self._client.get(key) for key in self._client.scan_iter()}


def write_format_1(old, section, files, history, held=False):
    releases = []
    for version, data in files.items():
        old.write_file(section, version, data)
        digest = hashlib.sha256(data).hexdigest()
        releases.append({"version": version, "size": len(data), "sha256": digest, "published_at": 1.5})
    index = {"format": 1, "generation": 7, "releases": releases, "history": list(history), "held": held}
    old.write_index(section, json.dumps(index))


@pytest.fixture(params=["folder", "redis"])
def empty(request, tmp_path):
    if request.param == "folder":
        yield OldFolder(tmp_path)
    else:
        with RedisServer() as server:
            yield OldRedis(server)


@pytest.fixture
def place(empty):
    """`c` was rolled back from, and `y` is the live catalog."""
    write_format_1(empty, "models", {version: content(version, THREE_CHUNKS) for version in "cba"}, "ba", held=True)
    write_format_1(empty, "catalogs", {version: content(version) for version in "yx"}, "yx")
    return empty


def assert_is_whole(store, live="b", catalog="y"):
    snapshot = store.snapshot()
    assert (store.state().live.version, store.state().held, snapshot.catalogs.live.version) == (live, True, catalog)
    assert all(fetch(store, version) == content(version, THREE_CHUNKS) for version in "abc")
    assert all(fetch(store.of("catalogs"), version) == content(version) for version in "xy")
    assert all(store.of(*file.series).fingerprint(file.release) for file in snapshot.files())


def test_format_1_is_read_and_left_as_it_is(place, store):
    before = place.everything()
    assert_is_whole(store)
    assert publish(store, "b", THREE_CHUNKS).live
    assert place.everything() == before


@pytest.mark.parametrize(
    ("change", "live", "catalog"),
    [
        (lambda store: store.rollback(), "a", "y"),
        (lambda store: store.of("catalogs").rollback(), "b", "x"),
        (lambda store: publish(store.of("models", "cvr"), "z"), "b", "y"),
    ],
)
def test_the_first_change_migrates_it_and_leaves_no_index_of_format_1(place, store, change, live, catalog):
    before = store.snapshot()
    change(store)
    assert_is_whole(store, live, catalog)
    indexes = [stored for name, stored in place.everything().items() if "index" in name[-16:] and stored]
    assert [json.loads(index)["format"] for index in indexes] == [3, 3]
    assert before.no_older_than(store.snapshot()) == store.snapshot()


def test_a_migration_that_release_0_2_0_left_unfinished_loses_nothing(place, store):
    place.write_index("catalogs", '{"format": 2, "see": "the index of the models"}', spare_too=False)
    assert_is_whole(store)
    store.rollback()
    assert_is_whole(store, "a")


@pytest.mark.parametrize("renames", range(2))
def test_a_migration_that_is_cut_short_loses_nothing(tmp_path, monkeypatch, renames):
    old = OldFolder(tmp_path)
    write_format_1(old, "models", {version: content(version, THREE_CHUNKS) for version in "cba"}, "ba", held=True)
    write_format_1(old, "catalogs", {version: content(version) for version in "yx"}, "yx")
    store, rename, allowed = open_store(old.location), Path.replace, iter(range(renames))

    def rename_or_die(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", rename_or_die)
        store.rollback()
    live = "b" if renames == 0 else "a"
    assert_is_whole(store, live)
    publish(store.of("models", "cvr"), "z")
    assert_is_whole(store, live)


def test_a_store_of_format_1_that_has_only_catalogs_keeps_them(empty):
    write_format_1(empty, "catalogs", {"x": content("x")}, "x")
    with open_store(empty.location) as store:
        assert "index" not in publish(store, "a").summary.replace(store.name, "")
        assert (versions(store), store.snapshot().catalogs.live.version) == (["a"], "x")


def test_a_store_of_format_2_opens_whole_and_can_be_changed(tmp_path):
    location = shutil.copytree(ROOT / "tests/formats/2/store", tmp_path / "store")
    store = open_store(str(location))
    snapshot = store.snapshot()
    default, cvr = snapshot.models["default"], snapshot.models["cvr"]
    assert (list(snapshot.retired), default.keep, cvr.held, snapshot.catalogs.live.version) == (
        ["old"],
        3,
        True,
        "e8f56a4c9b06",
    )
    assert default.trial == Trial(default.challenger, 0.25, default.trial.salt)
    assert [release.gate_objection for release in cvr.releases] == ["its log loss is higher", None, None]
    for file in snapshot.files():
        store.of(*file.series).fetch(file.release, io.BytesIO())
    assert load_model(location).version == "1f74f3ba4b80"
    assert load_model(location, "cvr").predict({"slot": 7}) == pytest.approx(0.5)
    assert store.activate(default.challenger) == default.get(default.challenger)


def test_format_2_stays_until_a_change_migrates_it_whole(tmp_path):
    location = shutil.copytree(ROOT / "tests/formats/2/store", tmp_path / "store")
    index, store = location / "models/index.json", open_store(str(location))
    written, before = index.read_bytes(), store.snapshot()
    store.of("models", "cvr").stop_trial()
    assert index.read_bytes() == written, "nothing has changed, so servers of 0.2.0 can still read it"
    store.start_trial(before.models["default"].challenger, 0.1)
    after = store.snapshot()
    assert json.loads(index.read_bytes())["format"] == 3
    assert after.models["default"].trial == replace(before.models["default"].trial, share=0.1)
    assert replace(after.with_state(store.series, before.models["default"]), generation=before.generation) == before
