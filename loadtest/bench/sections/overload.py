"""Three times the auction capacity and then half of it, on a whole core and on a slow one; and probes in a surge."""

import http.client
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import inf
from typing import NamedTuple

from loadtest.bench.generators import UNANSWERED, UNSENT, Phase, Trace, WhenBusy, trace_of
from loadtest.bench.report import Target, spread, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.processes import LOOPBACK, LoadTestError, Server

CONNECTIONS, OVERLOAD = 512, 3
SURGE_CONNECTIONS, SURGE = 1500, 2
WHOLE_CORE, SHARED_CORE = "A whole core", "A core shared with a busy loop"
# No worse than fmserve 0.2.0 in its worst round: the share of capacity that is scored, and the p99 in ms.
GOALS = {WHOLE_CORE: (0.85, 10.4), SHARED_CORE: (0.57, 22.3)}
PROBE_GOAL_MS = 92.2
CLIENTS: dict[WhenBusy, str] = {"drop": "give up", "retry": "retry at once"}
SECOND = 1e9
CALM_SECONDS = 1.5
# The server has recovered from the first of five windows in a row in which all is scored, and soon enough.
WINDOW_SECONDS, HEALTHY_WINDOWS, HEALTHY_P99_MS = 0.1, 5, 10


class Round(NamedTuple):
    capacity: float
    scored: float  # This and the next three are a second, while overloaded.
    shed: float
    unsent: float
    unanswered: float
    p99_ms: float
    lateness_ms: float
    recovery_seconds: float


def measure(rig: Rig) -> Iterator[str]:
    with rig.fmserve() as server:
        rig.warm_up(server, rig.auction)
        cores = {WHOLE_CORE: _overload(rig, server)}
        probes = [_slowest_probe_ms(rig, server) for _ in range(rig.rounds)]
        with _busy_loop(rig):
            cores[SHARED_CORE] = _overload(rig, server)

    titles = [f"{title}, a second" for title in ("Capacity", "Scored", "503", "Not sent", "No reply")]
    titles += ["p99 of scored, ms", "p99 of the generator's delay, ms", "Recovery, s"]
    targets = []
    for core, rounds in cores.items():
        columns = [[spread(values) for values in zip(*measured, strict=True)] for measured in rounds.values()]
        yield table([f"{core}, and clients that", *CLIENTS.values()], zip(titles, *columns, strict=True))
        share, p99_ms = GOALS[core]
        for busy, runs in rounds.items():
            case = f"{core.lower()}, clients {CLIENTS[busy]}"
            targets += [
                Target(f"{case}: scored against capacity", [run.scored / run.capacity for run in runs], "≥", share),
                Target(f"{case}: p99 of scored requests", [run.p99_ms for run in runs], "≤", p99_ms, " ms"),
                Target(f"{case}: the slowest recovery", [max(run.recovery_seconds for run in runs)], "≤", 1, " s"),
            ]
    what = f"the slowest probe on a new connection, with {SURGE_CONNECTIONS:,} others at {SURGE} times capacity"
    yield verdicts([*targets, Target(what, [max(probes)], "≤", PROBE_GOAL_MS, " ms")])


def _overload(rig: Rig, server: Server) -> dict[WhenBusy, list[Round]]:
    rounds: dict[WhenBusy, list[Round]] = {busy: [] for busy in CLIENTS}
    for _ in range(rig.rounds):
        capacity = rig.generators.flat_out(server, rig.auction, 1).rate
        phases = [Phase(OVERLOAD * capacity, rig.seconds), Phase(capacity / 2, CALM_SECONDS)]
        for busy, measured in rounds.items():
            trace = rig.generators.paced(server, rig.auction, phases, CONNECTIONS, busy)
            measured.append(_summarise(trace, capacity, rig.seconds))
    return rounds


@contextmanager
def _busy_loop(rig: Rig) -> Iterator[None]:
    """On the server's core. It ends with its parent, however that ends."""
    spin = "import os; parent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    with subprocess.Popen([*map(str, rig.on_server_core), sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def _slowest_probe_ms(rig: Rig, server: Server) -> float:
    """From before the surge's connections open until it is over, each probe on a connection of its own."""
    phases = [Phase(SURGE * rig.generators.flat_out(server, rig.auction, 1).rate, rig.seconds)]
    slowest = 0.0
    with rig.generators.pacing(server, rig.auction, phases, SURGE_CONNECTIONS, "retry") as surge:
        while not select.select([surge.stdout], [], [], 0.01)[0]:
            began = time.monotonic()
            with closing(http.client.HTTPConnection(LOOPBACK, server.port, timeout=30)) as connection:
                connection.request("GET", "/health/live")
                if (status := connection.getresponse().status) != 200:
                    raise LoadTestError(f"a probe got {status}")
            slowest = max(slowest, time.monotonic() - began)
        trace_of(surge)
    return 1000 * slowest


def _summarise(trace: Trace, capacity: float, seconds: float) -> Round:
    relief = trace.start + seconds * SECOND
    flood = trace.due_between(trace.start, relief)
    scored, shed, unsent, unanswered = (flood.count(status) / seconds for status in (200, 503, UNSENT, UNANSWERED))
    delays = flood.latency_ms(99), flood.lateness_ms(99)
    return Round(capacity, scored, shed, unsent, unanswered, *delays, recovery_seconds(trace, relief))


def recovery_seconds(trace: Trace, relief: float) -> float:
    """How long after `relief` the server was healthy again."""
    step, streak = WINDOW_SECONDS * SECOND, 0
    for index in range(round(CALM_SECONDS / WINDOW_SECONDS)):
        window = trace.due_between(relief + index * step, relief + (index + 1) * step)
        streak = streak + 1 if not window.unscored and window.latency_ms(99) < HEALTHY_P99_MS else 0
        if streak == HEALTHY_WINDOWS:
            return (index + 1 - streak) * WINDOW_SECONDS
    return inf
