import fcntl
import os
import stat

import pytest

from fmserve.errors import InputError
from fmserve.server.supervisor.cache import Cache
from fmserve.server.supervisor.slots import Slots


def test_a_volume_may_force_its_own_owner_on_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with (cache := Cache(tmp_path, "store")).new_file("name") as file:
        file.write(b"bytes")
    file.close()
    assert (cache.folder / "name").read_bytes() == b"bytes"


def test_a_folder_that_another_user_made_is_refused(tmp_path, monkeypatch):
    stranger, fstat = tmp_path.stat().st_uid, os.fstat

    def owned_by_us(descriptor):
        fields = list(fstat(descriptor))
        fields[stat.ST_UID] = stranger + 1
        return os.stat_result(fields)

    monkeypatch.setattr(os, "geteuid", lambda: stranger + 1)
    monkeypatch.setattr(os, "fstat", owned_by_us)
    with pytest.raises(InputError, match="belongs to another user"):
        Cache(tmp_path, "store")


def test_only_abandoned_files_are_cleared_under_the_locking_rules_of_nfs(tmp_path, monkeypatch):
    flock = fcntl.flock

    def flock_of_nfs(file, operation):
        if operation & fcntl.LOCK_EX and not file.writable():
            raise OSError(9, "Bad file descriptor")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock_of_nfs)
    cache = Cache(tmp_path, "store")
    with cache.new_file("slow") as slow:
        (cache.folder / "of-a-killed-server.partial").touch()
        with Cache(tmp_path, "store").new_file("quick") as quick:
            pass
    slow.close()
    quick.close()
    assert {path.name for path in cache.folder.iterdir()} == {"slow", "quick"}


def test_a_label_keeps_its_slot_until_another_needs_it():
    slots = Slots(3)
    assert slots.assign("ab") == {"a": 0, "b": 1}
    assert slots.assign("cb") == {"b": 1, "c": 2}
    assert slots.assign("a") == {"a": 0}
    assert slots.assign("da") == {"a": 0, "d": 1}
