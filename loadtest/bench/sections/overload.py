"""Twice the auction capacity on 512 connections, then half of it, with and without clients that retry at once."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from loadtest.bench.generators import UNANSWERED, UNSENT, Phase, Trace, WhenBusy
from loadtest.bench.report import Target, spread, table, verdicts
from loadtest.bench.rig import Rig

CONNECTIONS = 512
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
    rounds: dict[WhenBusy, list[Round]] = {busy: [] for busy in CLIENTS}
    with rig.fmserve() as server:
        rig.warm_up(server, rig.auction)
        for _ in range(rig.rounds):
            capacity = rig.generators.flat_out(server, rig.auction, 1).rate
            phases = [Phase(2 * capacity, rig.seconds), Phase(capacity / 2, CALM_SECONDS)]
            for busy, measured in rounds.items():
                trace = rig.generators.paced(server, rig.auction, phases, CONNECTIONS, busy)
                measured.append(_summarise(trace, capacity, rig.seconds))

    titles = ["Capacity", "Scored", "503", "Not sent", "No reply"]
    titles = [f"{title}, a second" for title in titles] + ["p99 of scored, ms", "p99 of the generator's delay, ms"]
    columns = [[spread(values) for values in zip(*measured, strict=True)] for measured in rounds.values()]
    yield table(["Clients that", *CLIENTS.values()], zip([*titles, "Recovery, s"], *columns, strict=True))

    targets = []
    for busy, measured in rounds.items():
        clients = f"clients {CLIENTS[busy]}"
        targets += [
            Target(f"{clients}: scored against capacity", [run.scored / run.capacity for run in measured], "≥", 0.5),
            Target(f"{clients}: p99 of scored requests", [run.p99_ms for run in measured], "<", 50, " ms"),
            Target(f"{clients}: recovery", [run.recovery_seconds for run in measured], "≤", 1, " s"),
        ]
    yield verdicts(targets)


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
