"""The two load generators: wrk for a server's capacity, and paced.c for latency at a given rate."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadtest.bench.workloads import Workload
from loadtest.processes import LOOPBACK, Command, LoadTestError, Server, output_of

HERE = Path(__file__).parent
CONNECTIONS = 32
UNSENT, UNANSWERED = 0, 1  # What paced.c records in place of an HTTP status.
RECORD = np.dtype([(name, np.int64) for name in ("due", "sent", "ended", "status")])

WhenBusy = Literal["wait", "drop", "retry"]


class Phase(NamedTuple):
    rate: float  # Requests a second. At 0, each connection sends as soon as it is answered.
    seconds: float


class Throughput(NamedTuple):
    rate: float  # Of 200s, a second.
    cpu_microseconds: float  # The server's, for each 200.
    failed: int
    slowest_ms: float

    @property
    def busy_percent(self) -> float:
        """Of the server's core. Well under 100, something else set the pace: the generator, or another process."""
        return self.rate * self.cpu_microseconds / 1e4


@dataclass(frozen=True)
class Trace:
    """Every request of a paced run, with times in the nanoseconds of `time.monotonic_ns`."""

    records: NDArray[Any]

    def __len__(self) -> int:
        return len(self.records)

    @property
    def start(self) -> int:
        return int(self.records["due"].min())

    def due_between(self, start: float, end: float) -> "Trace":
        return Trace(self.records[(start <= self.records["due"]) & (self.records["due"] < end)])

    def count(self, status: int) -> int:
        return int((self.records["status"] == status).sum())

    @property
    def unscored(self) -> int:
        return len(self) - self.count(200)

    def latency_ms(self, percentile: float) -> float:
        """Of scored requests, from when each was due. Infinite if none was scored."""
        scored = self.records[self.records["status"] == 200]
        return float(np.percentile(scored["ended"] - scored["due"], percentile)) / 1e6 if len(scored) else np.inf

    def lateness_ms(self, percentile: float) -> float:
        """How long after they were due requests left: the part of latency that the generator may have added."""
        return float(np.percentile(self.records["sent"] - self.records["due"], percentile)) / 1e6


class Generators:
    """Both run on the cores that this process may use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paced = folder / "paced"
        self._files: dict[int, tuple[Workload, Path]] = {}
        output_of(["cc", "-O2", "-o", self._paced, HERE / "paced.c"])

    def flat_out(self, server: Server, workload: Workload, seconds: int, connections: int = CONNECTIONS) -> Throughput:
        options = ["--threads=1", f"--connections={connections}", f"--duration={seconds}s", "--timeout=10s"]
        target: Command = [f"http://{LOOPBACK}:{server.port}", "--", self._file(workload)]
        before = server.cpu_seconds()
        counts = json.loads(output_of(["wrk", *options, "--script", HERE / "replay.lua", *target]).splitlines()[-1])
        cpu_seconds = server.cpu_seconds() - before
        if (scored := counts["replies"] - counts["refused"]) == 0:
            raise LoadTestError(f"{server.name} scored no {workload.name} in {seconds} s: {counts}")
        failed = counts["refused"] + counts["broken"]
        return Throughput(
            scored / counts["microseconds"] * 1e6, cpu_seconds / scored * 1e6, failed, counts["slowest"] / 1e3
        )

    def lone_microseconds(self, server: Server, workload: Workload, seconds: float) -> float:
        """The median latency with one request in flight at a time."""
        trace = self.paced(server, workload, [Phase(0, seconds)], connections=1)
        if trace.unscored:
            raise LoadTestError(f"{server.name} failed {trace.unscored:,} of {len(trace):,} lone requests")
        return trace.latency_ms(50) * 1000

    def paced(
        self, server: Server, workload: Workload, phases: Sequence[Phase], connections: int, busy: WhenBusy = "wait"
    ) -> Trace:
        with self.pacing(server, workload, phases, connections, busy) as process:
            return trace_of(process)

    @contextmanager
    def pacing(
        self, server: Server, workload: Workload, phases: Sequence[Phase], connections: int, busy: WhenBusy = "wait"
    ) -> Iterator[subprocess.Popen[bytes]]:
        """The running generator, for `trace_of`. Its `terminate` ends the schedule early and keeps the trace."""
        schedule = [number for phase in phases for number in phase]
        command = [self._paced, server.port, self._file(workload), connections, busy, *schedule]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()

    def _file(self, workload: Workload) -> Path:
        if id(workload) not in self._files:
            path = self._folder / f"requests-{len(self._files)}"
            workload.save(path)
            self._files[id(workload)] = workload, path  # Holding the workload keeps its id from being reused.
        return self._files[id(workload)][1]


def trace_of(process: subprocess.Popen[bytes]) -> Trace:
    records, complaint = process.communicate()
    if process.returncode:
        raise LoadTestError(f"the load generator failed: {complaint.decode().strip()}")
    return Trace(np.frombuffer(records, RECORD))
