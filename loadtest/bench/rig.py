"""What the sections share: two cores, a scratch folder, the standard workloads, and a way to start each server."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from loadtest.bench.generators import Generators
from loadtest.bench.peer_servers import FLOOR, PEERS, running_peer
from loadtest.bench.workloads import Market, Shape, Workload
from loadtest.processes import Command, LoadTestError, Server, running_fmserve

FMSERVE = "fmserve"
SERVERS = (FMSERVE, *PEERS)
# The peers sum in float32.
OUR_TOLERANCE, PEER_TOLERANCE = 1e-6, 1e-5

Key = TypeVar("Key")
Result = TypeVar("Result")


class Rig:
    """Making one pins this process, and so every generator, to one core. Servers get another."""

    def __init__(self, folder: Path, reports: Path, rounds: int, seconds: int, servers: Iterable[str]) -> None:
        self.folder, self.reports, self.rounds, self.seconds = folder, reports, rounds, seconds
        self.server_names = [name for name in SERVERS if name in servers]
        if missing := [program for program in ("wrk", "cc", "taskset") if not shutil.which(program)]:
            raise LoadTestError(f"the benchmark needs {', '.join(missing)}. On Debian: apt-get install wrk gcc")
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise LoadTestError("the benchmark needs two cores: one for the server, one for the load")
        self.on_server_core: Command = ("taskset", "--cpu-list", _on_another_core(cores))
        os.sched_setaffinity(0, cores[:1])
        self.generators = Generators(folder)
        self._model_files: dict[Shape, Path] = {}

    @cached_property
    def market(self) -> Market:
        return Market(Shape())

    @cached_property
    def single(self) -> Workload:
        return self.market.singles()

    @cached_property
    def auction(self) -> Workload:
        return self.market.auctions()

    def model_file(self, market: Market) -> Path:
        if market.shape not in self._model_files:
            self._model_files[market.shape] = path = self.folder / f"model-{len(self._model_files)}.fm"
            market.model().save(path)
        return self._model_files[market.shape]

    def interleaved(self, keys: Iterable[Key], measure: Callable[[Key], Result]) -> dict[Key, list[Result]]:
        """Measure each key once a round, so that a slow spell of the machine falls on all alike."""
        results: dict[Key, list[Result]] = {key: [] for key in keys}
        for _ in range(self.rounds):
            for key, measured in results.items():
                measured.append(measure(key))
        return results

    def fmserve(self, store: str | Path | None = None, **settings: str) -> AbstractContextManager[Server]:
        return running_fmserve(store or self.model_file(self.market), self.on_server_core, **settings)

    def warm_up(self, server: Server, workload: Workload) -> None:
        """Check a server's scores against the reference, and let it reach its steady speed."""
        if server.name != FLOOR:
            workload.check(server, OUR_TOLERANCE if server.name == FMSERVE else PEER_TOLERANCE)
        self.generators.lone_microseconds(server, workload, 0.2)

    @contextmanager
    def servers(self, names: Iterable[str]) -> Iterator[dict[str, Server]]:
        with ExitStack() as stack:
            servers = {name: stack.enter_context(self._start(name)) for name in names}
            for server in servers.values():
                self.warm_up(server, self.single)
                self.warm_up(server, self.auction)
            yield servers

    def _start(self, name: str) -> AbstractContextManager[Server]:
        if name == FMSERVE:
            return self.fmserve()
        weights = self.folder / "peer-weights.npz"
        if not weights.exists():
            self.market.save_for_peers(weights)
        return running_peer(name, weights, self.on_server_core)


def _on_another_core(cpus: list[int]) -> int:
    """The last CPU that is not a second thread of the first one's core, if there is such a CPU."""

    def siblings(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()

    return max(cpus[1:], key=lambda cpu: (siblings(cpu) != siblings(cpus[0]), cpu))
