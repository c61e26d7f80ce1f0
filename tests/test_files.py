import os
import signal
import subprocess
import sys

import pytest

from fmserve.files import compression_of, save_atomically

KILLED_WHILE_SAVING = """
import os, sys
from fmserve.files import save_atomically
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
save_atomically(sys.argv[1], lambda file: (file.write(b"half"), file.flush(), os.kill(os.getpid(), 9)))
"""


def kill_while_saving(path, kind):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path, kind]).returncode == -signal.SIGKILL


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without names")
def test_a_killed_save_leaves_nothing(tmp_path):
    (path := tmp_path / "model.fm").write_bytes(b"old")
    kill_while_saving(path, "nameless")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_next_save_removes_what_a_killed_one_left_but_not_a_running_ones_file(tmp_path, monkeypatch):
    kill_while_saving(tmp_path / "killed.fm", "named")
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)

    def write_around_another_save(file):
        file.write(b"first")
        file.flush()
        save_atomically(tmp_path / "second.fm", lambda other: other.write(b"second"))

    save_atomically(tmp_path / "first.fm", write_around_another_save)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "first.fm": b"first",
        "second.fm": b"second",
    }


def test_the_length_of_a_safetensors_header_is_no_compression():
    assert compression_of((0x9C78).to_bytes(8, "little") + b'{"a') is None
