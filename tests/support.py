"""What tests share: the real command, free ports, patient waits, and parts that may be absent."""

import io
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parent.parent
FMSERVE = [sys.executable, "-m", "fmserve"]


def run_fmserve(*arguments, check=True, **options):
    result = subprocess.run([*FMSERVE, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def call_fmserve(*arguments, check=True, env=()):
    """As `run_fmserve`, in this process. It saves a second or two where another process would prove nothing."""
    from fmserve.cli import main

    with (
        mock.patch.object(sys, "argv", ["fmserve", *map(str, arguments)]),
        mock.patch.dict(os.environ, env),
        mock.patch.object(main, "gc"),  # The command tunes the collector for a process that is about to end.
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ended,
    ):
        main.main()
    assert not check or not ended.value.code, err.getvalue()
    return subprocess.CompletedProcess(arguments, ended.value.code or 0, out.getvalue(), err.getvalue())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60):
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.1)  # Asking often takes the processor from what is waited for.
    return result


def need_program(name, package):
    """The path of a program. Without it the test is skipped by name, or fails in CI."""
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{name} is not installed: get it from the package `{package}`")


def need_shared(relative):
    """A path in the folder of real logs beside the checkout, which cannot be redistributed."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path
