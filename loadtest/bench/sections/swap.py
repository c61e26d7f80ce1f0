"""Latency while one model of 1 GB replaces another under half load, from disk and from Redis."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fmserve.models.model import Model
from fmserve.store import Store, open_store
from loadtest.bench.generators import Phase, trace_of
from loadtest.bench.report import Target, figure, spread, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.bench.workloads import Market, Shape, Workload
from loadtest.processes import LOOPBACK, Command, LoadTestError, Server, free_port, running

SHAPE = Shape(features=9 * 2**20)
CONNECTIONS = 64
BEFORE_SECONDS = 1
# The old model is let go after the new one first answers, and that is part of the swap.
AFTER_SECONDS = 4
LONGEST_SECONDS = 120
MOST_ROUNDS = 3  # A round lasts as long as a gigabyte takes to load.


class Round(NamedTuple):
    rate: float
    seconds: float
    p99_before_ms: float
    slowest_before_ms: float
    p99_ms: float
    slowest_ms: float
    unscored: int


TITLES = (
    "Auctions a second, half of capacity",
    "From going live to first reply, s",
    "p99 before, ms",
    "Slowest before, ms",
    "p99 during, ms",
    "Slowest during, ms",
    "Not scored",
)


def measure(rig: Rig) -> Iterator[str]:
    if not shutil.which("redis-server"):
        raise LoadTestError("this section needs redis-server. On Debian: apt-get install redis-server")
    market = Market(SHAPE)
    auctions, paths = market.auctions(), [rig.model_file(market), rig.folder / "next.fm"]
    first = Model.load(paths[0])
    second = Model.build(first.w0 + 0.1, first.w, first.V, first.vocabulary, copy=False)
    second.save(paths[1])
    files = dict(zip([first.version, second.version], paths, strict=True))

    rounds = {"disk": _rounds(rig, str(rig.folder / "swap-store"), files, auctions)}
    with _redis(rig.folder) as url:
        rounds["Redis"] = _rounds(rig, url, files, auctions)

    columns = [[spread(values) for values in zip(*measured, strict=True)] for measured in rounds.values()]
    header = [f"A model of {figure(paths[1].stat().st_size / 1e9)} GB, from", *rounds]
    yield table(header, zip(TITLES, *columns, strict=True))
    targets = []
    for store, measured in rounds.items():
        targets += [
            Target(f"from {store}: p99 during a swap", [run.p99_ms for run in measured], "≤", 5, " ms"),
            Target(f"from {store}: slowest request", [run.slowest_ms for run in measured], "≤", 20, " ms"),
            Target(f"from {store}: not scored, in all rounds", [sum(run.unscored for run in measured)], "≤", 0, ""),
        ]
    yield verdicts(targets)


def _rounds(rig: Rig, location: str, files: dict[str, Path], auctions: Workload) -> list[Round]:
    """Each round swaps to the version that is not live."""
    versions = list(files)
    with open_store(location) as store:
        for version, path in files.items():
            with path.open("rb") as file:
                store.publish(file, version, activate=version == versions[0])
        with rig.fmserve(location) as server:
            os.sync()  # Or the publisher's gigabytes would be written out in the middle of a round.
            rig.warm_up(server, auctions)
            rate = rig.generators.flat_out(server, auctions, rig.seconds).rate / 2
            turns = [versions[(1 + turn) % 2] for turn in range(min(rig.rounds, MOST_ROUNDS))]
            return [_swap(rig, server, store, version, auctions, rate) for version in turns]


def _swap(rig: Rig, server: Server, store: Store, version: str, auctions: Workload, rate: float) -> Round:
    def activate() -> int:
        # Activating reads the whole file, which is a publisher's work, and must not hold the generator up.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # On Linux, of this thread alone.
        store.activate(version)
        return time.monotonic_ns()

    with rig.generators.pacing(server, auctions, [Phase(rate, LONGEST_SECONDS)], CONNECTIONS) as generator:
        time.sleep(BEFORE_SECONDS)
        asked = time.monotonic_ns()
        with ThreadPoolExecutor(1) as publisher:
            live = publisher.submit(activate).result()
        while not _serves(server, version, auctions):
            if time.monotonic_ns() - asked > (LONGEST_SECONDS - BEFORE_SECONDS - AFTER_SECONDS) * 1e9:
                raise LoadTestError(f"the swap from {store.name} took more than {LONGEST_SECONDS} s")
            time.sleep(0.2)
        served = time.monotonic_ns()
        time.sleep(AFTER_SECONDS)
        generator.terminate()
        trace = trace_of(generator)

    before, during = trace.due_between(0, asked), trace.due_between(live, served + AFTER_SECONDS * 1e9)
    calm, busy = ((part.latency_ms(99), part.latency_ms(100)) for part in (before, during))
    return Round(rate, (served - live) / 1e9, *calm, *busy, trace.unscored)


def _serves(server: Server, version: str, auctions: Workload) -> bool:
    """Asked with one more auction, since a slower route would show in the p99."""
    with suppress(LoadTestError):  # It may be shed, like any other.
        return bool(server.post(auctions.path, auctions.bodies[0])["version"] == version)
    return False


@contextmanager
def _redis(folder: Path) -> Iterator[str]:
    """Redis shares the generator's core, so it runs only when the generator has nothing to do."""
    port = free_port()
    options: Command = ("--bind", LOOPBACK, "--port", port, "--save", "", "--dir", folder)
    with running("Redis", ["chrt", "--idle", 0, "redis-server", *options], port, None):
        yield f"redis://{LOOPBACK}:{port}/0"
