"""A model of 1 GB replaces another under half load, from disk and from Redis, and is rolled back."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fmserve.models.model import Model
from fmserve.store import Release, Store, open_store
from loadtest.bench.forms import PLAIN
from loadtest.bench.generators import Phase, trace_of
from loadtest.bench.report import Target, figure, spread, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.bench.workloads import Market, Shape, Workload
from loadtest.processes import LOOPBACK, Command, LoadTestError, Server, free_port, running

SHAPE = Shape(features=9 * 2**20)
CONNECTIONS = 64
BEFORE_SECONDS = 2
# The old model is let go after the new one first answers, and that is part of the swap.
AFTER_SECONDS = 1.5
LONGEST_SECONDS = 180
P99_FACTOR, P99_FLOOR_MS, ROLLBACK_SECONDS = 2, 5, 3
SWAP_SECONDS = {"disk": 17.4, "Redis": 26.2}  # No worse than fmserve 0.2.0 in its worst round.


class Round(NamedTuple):
    rate: float
    seconds: float
    p99_before_ms: float
    p99_ms: float
    slowest_ms: float
    rollback_seconds: float
    rollback_p99_ms: float
    unscored: int

    @property
    def share_of_allowed_p99(self) -> float:
        return self.p99_ms / max(P99_FACTOR * self.p99_before_ms, P99_FLOOR_MS)


TITLES = (
    "Auctions a second, half of capacity",
    "From going live to first reply, s",
    "p99 before, ms",
    "p99 during, ms",
    "Slowest during, ms",
    "From a rollback to first reply, s",
    "p99 during the rollback, ms",
    "Not scored",
)


def measure(rig: Rig) -> Iterator[str]:
    if not shutil.which("redis-server"):
        raise LoadTestError("this section needs redis-server. On Debian: apt-get install redis-server")
    market = Market(SHAPE)
    auctions, paths = PLAIN.auctions(market), [rig.model_file(market), rig.folder / "next.fm"]
    first = Model.load(paths[0])
    second = Model.build(first.w0 + 0.1, first.w, first.V, first.vocabulary, copy=False)
    second.save(paths[1])
    files = dict(zip([first.version, second.version], paths, strict=True))

    # A round lasts as long as a gigabyte takes to load, so the two stores share the rounds.
    rounds = {"disk": _rounds(rig, str(rig.folder / "swap-store"), files, auctions, (rig.rounds + 1) // 2)}
    with _redis(rig.folder) as url:
        rounds["Redis"] = _rounds(rig, url, files, auctions, max(rig.rounds // 2, 1))

    columns = [[spread(values) for values in zip(*measured, strict=True)] for measured in rounds.values()]
    header = [f"A model of {figure(paths[1].stat().st_size / 1e9)} GB, from", *rounds]
    yield table(header, zip(TITLES, *columns, strict=True))
    runs = [run for measured in rounds.values() for run in measured]
    allowed = f"{P99_FACTOR} times that before or {P99_FLOOR_MS} ms"
    yield verdicts(
        [
            *(
                Target(f"a swap from {store} is served", [r.seconds for r in rounds[store]], "≤", goal, " s")
                for store, goal in SWAP_SECONDS.items()
            ),
            Target(
                f"p99 during a swap over {allowed}, worst round", [max(r.share_of_allowed_p99 for r in runs)], "≤", 1
            ),
            Target(
                "a rollback is served, worst round",
                [max(r.rollback_seconds for r in runs)],
                "≤",
                ROLLBACK_SECONDS,
                " s",
            ),
            Target("not scored, in all rounds", [sum(run.unscored for run in runs)], "≤", 0, ""),
        ]
    )


def _rounds(rig: Rig, location: str, files: dict[str, Path], auctions: Workload, count: int) -> list[Round]:
    """A version that is rolled back leaves the server's cache, so each round downloads it again."""
    old, new = files
    with open_store(location) as store:
        for version, path in files.items():
            with path.open("rb") as file:
                store.publish(file, version, activate=version == old)
        with rig.fmserve(location) as server:
            os.sync()  # Or the publisher's gigabytes would be written out in the middle of a round.
            rig.warm_up(server, auctions)
            rate = rig.generators.flat_out(server, auctions, rig.seconds).rate / 2
            return [_swap_and_roll_back(rig, server, store, new, auctions, rate) for _ in range(count)]


def _swap_and_roll_back(rig: Rig, server: Server, store: Store, version: str, auctions: Workload, rate: float) -> Round:
    def commit(command: Callable[[], Release]) -> tuple[str, int]:
        # A command reads the whole file first, which is a publisher's work, and must not hold the generator up.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # On Linux, of this thread alone.
        return command().version, time.monotonic_ns()

    def change(command: Callable[[], Release]) -> tuple[int, int]:
        """When the store had the change, and when the server first answered with it."""
        with ThreadPoolExecutor(1) as publisher:
            wanted, live = publisher.submit(commit, command).result()
        while not _serves(server, wanted, auctions):
            if time.monotonic_ns() - asked > (LONGEST_SECONDS - BEFORE_SECONDS - 2 * AFTER_SECONDS) * 1e9:
                raise LoadTestError(f"a round on {store.name} took more than {LONGEST_SECONDS} s")
            time.sleep(0.1)
        served = time.monotonic_ns()
        time.sleep(AFTER_SECONDS)
        return live, served

    with rig.generators.pacing(server, auctions, [Phase(rate, LONGEST_SECONDS)], CONNECTIONS) as generator:
        time.sleep(BEFORE_SECONDS)
        asked = time.monotonic_ns()
        spans = change(lambda: store.activate(version)), change(store.rollback)
        generator.terminate()
        trace = trace_of(generator)

    swap, rollback = (trace.due_between(live, served + AFTER_SECONDS * 1e9) for live, served in spans)
    swap_seconds, rollback_seconds = ((served - live) / 1e9 for live, served in spans)
    return Round(
        rate,
        swap_seconds,
        trace.due_between(0, asked).latency_ms(99),
        swap.latency_ms(99),
        swap.latency_ms(100),
        rollback_seconds,
        rollback.latency_ms(99),
        trace.unscored,
    )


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
