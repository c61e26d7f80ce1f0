"""Servers on loopback that a load test starts, talks to and stops."""

import http.client
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import psutil

from fmserve.errors import FmserveError

ROOT = Path(__file__).parent.parent
REPORTS = ROOT / "reports"
FMSERVE_COMMAND = (sys.executable, "-m", "fmserve")
COMPILE_COMMAND = (sys.executable, "-m", "fmserve.kernels.compile_all")
LOOPBACK = "127.0.0.1"
START_SECONDS, STOP_SECONDS = 180, 3

Command = Sequence[str | int | float | Path]


class LoadTestError(FmserveError):
    """A run cannot go on, or its figures would mean nothing."""


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    process: psutil.Process

    def get(self, path: str) -> Any:
        return self.post(path, None)

    def post(self, path: str, body: bytes | None, headers: dict[str, str] | None = None) -> Any:
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            headers = {"Content-Type": "application/json", **(headers or {})}
            connection.request("GET" if body is None else "POST", path, body, headers)
            reply = connection.getresponse()
            if reply.status != 200:
                raise LoadTestError(f"{self.name} answered {path} with {reply.status}: {reply.read()[:300]!r}")
            return json.load(reply)

    def cpu_seconds(self) -> float:
        """User and system time so far, of the server and all its workers."""
        times = [process.cpu_times() for process in (self.process, *self.process.children(recursive=True))]
        return sum(used.user + used.system for used in times)


def positive(text: str) -> int:
    """The type of an option that counts something."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as holder:
        return int(holder.getsockname()[1])


def output_of(command: Command, **settings: str) -> bytes:
    result = subprocess.run(list(map(str, command)), capture_output=True, env={**os.environ, **settings})
    if result.returncode:
        raise LoadTestError(f"`{shlex.join(result.args)}` failed:\n{result.stderr.decode(errors='replace')[-2000:]}")
    return result.stdout


def exit_with(main: Callable[[], bool]) -> NoReturn:
    """Run a program that says whether it succeeded. SIGTERM unwinds it as Ctrl-C does, so its servers are stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(0 if main() else 1)
    except (FmserveError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


@contextmanager
def running(
    name: str, command: Command, port: int, ready_path: str | None, settings: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Start a server, and yield it once `ready_path` answers 200 or, with no path, once its port is open.

    It gets `settings` as environment variables, and none of the caller's own settings of fmserve.
    """
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("FMSERVE_")}
    environment = {**inherited, **(settings or {})}
    with tempfile.NamedTemporaryFile() as log:
        process = psutil.Popen(list(map(str, command)), cwd=ROOT, env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(port, ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise LoadTestError(f"{name} did not start:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.1)
            yield Server(name, port, process)
        finally:
            _stop(process)


@contextmanager
def running_fmserve(store: str | Path, launcher: Command = (), **settings: str) -> Iterator[Server]:
    """`fmserve serve` with a cache of its own. `launcher` goes before the command, as `taskset` does."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="fmserve-cache-") as cache:
        command = [*launcher, *FMSERVE_COMMAND, "serve", "--store", store, "--port", port, "--cache-dir", cache]
        with running("fmserve", command, port, "/health/ready", {"FMSERVE_DRAIN_SECONDS": "0", **settings}) as server:
            yield server


def _answers(port: int, path: str | None) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        connection.connect()
        if path:
            connection.request("GET", path)
        return not path or connection.getresponse().status == 200
    return False


def _stop(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        workers = process.children(recursive=True)
        process.terminate()
        _, survivors = psutil.wait_procs([process, *workers], STOP_SECONDS)
        for survivor in survivors:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
    process.wait()
