"""Throughput and a lone request's latency, beside the peers."""

from collections.abc import Iterator
from typing import NamedTuple

from loadtest.bench.generators import CONNECTIONS, Throughput
from loadtest.bench.peer_servers import FASTAPI, FLOOR, MLSERVER, MOSEC, MOSEC_BATCHING
from loadtest.bench.report import Target, idle_warning, ratios, spread, table, verdicts
from loadtest.bench.rig import FMSERVE, Rig
from loadtest.bench.workloads import Workload
from loadtest.processes import Server


class Round(NamedTuple):
    throughput: Throughput
    lone_microseconds: float


def measure(rig: Rig) -> Iterator[str]:
    targets: list[Target] = []
    with rig.servers(rig.server_names) as servers:
        for workload in (rig.single, rig.auction):
            rounds = _rounds(rig, servers, workload)
            header = [workload.name, "Requests a second", "CPU µs a request", "Core busy", "Lone median, µs", "Failed"]
            yield table(header, [_row(name, measured) for name, measured in rounds.items()])
            yield idle_warning({name: [one.throughput for one in measured] for name, measured in rounds.items()})
            if FMSERVE in rounds:
                targets += _targets(workload.name, rounds)
    yield verdicts(targets)


def _rounds(rig: Rig, servers: dict[str, Server], workload: Workload) -> dict[str, list[Round]]:
    def once(name: str) -> Round:
        throughput = rig.generators.flat_out(servers[name], workload, rig.seconds)
        return Round(throughput, rig.generators.lone_microseconds(servers[name], workload, rig.seconds / 5))

    return rig.interleaved(servers, once)


def _row(name: str, rounds: list[Round]) -> list[str]:
    runs = [measured.throughput for measured in rounds]
    return [
        name,
        spread(run.rate for run in runs),
        spread(run.cpu_microseconds for run in runs),
        spread((run.busy_percent for run in runs), "%"),
        spread(measured.lone_microseconds for measured in rounds),
        f"{sum(run.failed for run in runs):,}",
    ]


def _targets(workload: str, rounds: dict[str, list[Round]]) -> Iterator[Target]:
    rates = {name: [measured.throughput.rate for measured in rounds[name]] for name in rounds}
    if mosecs := [rates[name] for name in (MOSEC, MOSEC_BATCHING) if name in rates]:
        rates[MOSEC] = max(mosecs, key=sum)
    single = workload == "single"
    for peer, title, goal in (
        (FLOOR, "the floor", 0.7 if single else 0.3),
        (FASTAPI, "plain FastAPI", 4 if single else 12),
        (MOSEC, "the faster mosec", 1 if single else 8),
        (MLSERVER, "MLServer", 1 if single else 8),
    ):
        if peer in rates:
            what = f"{workload}: requests a second against {title}"
            yield Target(what, ratios(rates[FMSERVE], rates[peer]), ">" if goal == 1 else "≥", goal)
    if FLOOR in rounds:
        ours, floor = ([measured.lone_microseconds for measured in rounds[name]] for name in (FMSERVE, FLOOR))
        yield Target(f"{workload}: lone latency against the floor's", ratios(ours, floor), "≤", 2 if single else 4)
    failed = sum(measured.throughput.failed for measured in rounds[FMSERVE])
    yield Target(f"{workload}: shed or failed on {CONNECTIONS} connections", [failed], "≤", 0, "")
