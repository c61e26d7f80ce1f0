"""What the sections share: two cores, a scratch folder, the standard workloads, and a way to start each server."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from loadtest.bench.forms import AUCTION, PLAIN, SINGLE, Form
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


class Choices(NamedTuple):
    """What the command line asks for."""

    reports: Path
    rounds: int
    seconds: int
    servers: list[str]
    forms: list[str]
    habits: list[str]
    networks: list[str]
    paths: list[str]
    requests: list[str]


class Rig:
    """Making one pins this process, and so every generator, to one core. Servers get another."""

    def __init__(self, folder: Path, choices: Choices) -> None:
        self.folder, self.choices, self.rounds, self.seconds = folder, choices, choices.rounds, choices.seconds
        if missing := [program for program in ("wrk", "cc", "taskset") if not shutil.which(program)]:
            raise LoadTestError(f"the benchmark needs {', '.join(missing)}. On Debian: apt-get install wrk gcc")
        self._cores = cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise LoadTestError("the benchmark needs two cores: one for the server, one for the load")
        self.on_all_cores: Command = ("taskset", "--cpu-list", ",".join(map(str, cores)))
        self.on_server_core: Command = ("taskset", "--cpu-list", _on_another_core(cores))
        os.sched_setaffinity(0, cores[:1])
        self.generators = Generators(folder)
        self._markets: dict[Shape, Market] = {}
        self._workloads: dict[tuple[Form, str], Workload] = {}
        self._model_files: dict[Shape, Path] = {}

    @property
    def market(self) -> Market:
        """That of the plain form."""
        return self.market_of(PLAIN)

    @property
    def single(self) -> Workload:
        return self.workload(PLAIN, SINGLE)

    @property
    def auction(self) -> Workload:
        return self.workload(PLAIN, AUCTION)

    def market_of(self, form: Form) -> Market:
        if form.shape not in self._markets:
            self._markets[form.shape] = Market(form.shape)
        return self._markets[form.shape]

    def workload(self, form: Form, request: str) -> Workload:
        if (form, request) not in self._workloads:
            self._workloads[form, request] = form.workload(self.market_of(form), request)
        return self._workloads[form, request]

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

    def server(self, name: str, market: Market) -> AbstractContextManager[Server]:
        if name == FMSERVE:
            return self.fmserve(self.model_file(market))
        return running_peer(name, self.peer_weights(market), self.on_server_core)

    def peer_weights(self, market: Market) -> Path:
        if not (path := self.model_file(market).with_suffix(".npz")).exists():
            market.save_for_peers(path)
        return path

    @contextmanager
    def using_all_cores(self) -> Iterator[None]:
        """For work in this process that needs no generator."""
        os.sched_setaffinity(0, self._cores)
        try:
            yield
        finally:
            os.sched_setaffinity(0, self._cores[:1])


def _on_another_core(cpus: list[int]) -> int:
    """The last CPU that is not a second thread of the first one's core, if there is such a CPU."""

    def siblings(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()

    return max(cpus[1:], key=lambda cpu: (siblings(cpu) != siblings(cpus[0]), cpu))
