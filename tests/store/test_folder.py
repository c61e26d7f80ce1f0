import io
import os
import resource
import stat
from contextlib import contextmanager

import pytest

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import folder, open_store
from tests.store.places import THREE_CHUNKS, content, fetch, publish


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@contextmanager
def room_for(size):
    """Make the kernel refuse writes past `size` bytes a file, as a full disk does, with no need to mount one."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [THREE_CHUNKS, 200, 10], ids=["large file", "buffered file", "index"])
def test_a_write_that_finds_no_room_changes_nothing(tmp_path, size):
    store = open_store(str(tmp_path))
    publish(store, "a")
    before = snapshot(tmp_path)
    with pytest.raises(StoreError, match=r"cannot write to .*: File too large"), room_for(100):
        publish(store, "b", size)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_who_may_read_follows_the_umask(tmp_path, umask):
    before = os.umask(umask)
    try:
        publish(open_store(str(tmp_path)), "a")
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}


def test_readers_need_only_the_index_and_the_file(tmp_path):
    store = open_store(str(tmp_path))
    publish(store, "a")
    for name in "index.lock", "index.spare.json":
        (tmp_path / "models" / name).unlink()
    before = snapshot(tmp_path)
    assert store.fingerprint(store.state().live)
    assert fetch(store, "a") == content("a") == (tmp_path / "models/versions/a.fm").read_bytes()
    assert snapshot(tmp_path) == before


def test_a_users_own_files_are_not_cleared(tmp_path):
    (tmp_path / "models/versions").mkdir(parents=True)
    own = [tmp_path / name for name in ("abc.fm", "models/abc.fm", "models/versions/notes.txt")]
    for path in own:
        path.touch()
    publish(open_store(str(tmp_path)), "a", keep=1)
    assert all(path.exists() for path in own)


def test_a_version_in_the_index_cannot_name_another_path(tmp_path):
    store = open_store(str(tmp_path))
    store.publish(io.BytesIO(b"x"), "zz")
    index = tmp_path / "models/index.json"
    index.write_text(index.read_text().replace("zz", "../zz"))
    with pytest.raises(StoreError, match="garbled"):
        store.state()


def test_a_stuck_writer_is_reported(tmp_path, monkeypatch):
    store = open_store(str(tmp_path))
    publish(store, "a")
    monkeypatch.setattr(folder, "LOCK_PATIENCE_SECONDS", 0)
    with (tmp_path / "models/index.lock").open() as lock:
        folder.fcntl.flock(lock, folder.fcntl.LOCK_EX)
        with pytest.raises(StoreError, match=r"another process has held .*index\.lock"):
            publish(store, "b")


def test_a_file_is_not_a_store(tmp_path):
    (tmp_path / "model.fm").touch()
    with pytest.raises(StoreError, match="a file stands where a folder is needed"):
        publish(open_store(str(tmp_path / "model.fm")), "a")


def test_spellings_of_one_folder_share_an_identity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {open_store(name).identity for name in ("s", "./s/", "t/../s", f"{tmp_path}/s")} == {f"{tmp_path}/s"}


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_a_folder_that_has_vanished_is_unreachable_until_it_is_back(tmp_path, mount_point_stays):
    store = open_store(str(tmp_path / "store"))
    publish(store, "a")
    seen = store.snapshot()
    (tmp_path / "store").rename(tmp_path / "away")
    if mount_point_stays:
        (tmp_path / "store").mkdir()
    with pytest.raises(StoreUnreachableError, match="has vanished"):
        store.snapshot(has_existed=True)
    (tmp_path / "away").replace(tmp_path / "store")
    assert store.snapshot(has_existed=True) == seen
