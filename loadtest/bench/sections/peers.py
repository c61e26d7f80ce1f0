"""Throughput and a lone request's latency, beside the peers, for an impression and for each form of an auction."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from loadtest.bench import auction_forms
from loadtest.bench.generators import CONNECTIONS, Throughput
from loadtest.bench.peer_servers import FASTAPI, FLOOR, MLSERVER, MOSEC, MOSEC_BATCHING
from loadtest.bench.report import Target, idle_warning, ratios, spread, table, verdicts
from loadtest.bench.rig import FMSERVE, Rig
from loadtest.bench.sections.ranking import served_catalog
from loadtest.bench.workloads import Workload
from loadtest.processes import Server

CATALOG_ADS = 100_000
SINGLE, ROWS, COLUMNS, IDS = "single", "auction", "auction as columns", "auction by ids"
JSON_TENSORS, BINARY_TENSORS = "auction as JSON tensors", "auction as binary tensors"
PEER_TITLES = {FLOOR: "the floor", FASTAPI: "plain FastAPI", MOSEC: "the faster mosec", MLSERVER: "MLServer"}
# Our workload, the peer and its workload, and the least ratio of requests a second.
RATE_GOALS = (
    (SINGLE, FLOOR, SINGLE, 1.3),
    (SINGLE, FASTAPI, SINGLE, 4),
    (SINGLE, MOSEC, SINGLE, 1),
    (SINGLE, MLSERVER, SINGLE, 1),
    (ROWS, FLOOR, ROWS, 0.3),
    (ROWS, FASTAPI, ROWS, 12),
    (ROWS, MOSEC, ROWS, 8),
    (ROWS, MLSERVER, ROWS, 8),
    (COLUMNS, MOSEC, ROWS, 10),
    (BINARY_TENSORS, MOSEC, ROWS, 10),
    (JSON_TENSORS, MLSERVER, JSON_TENSORS, 12),  # MLServer takes no binary tensors.
    (IDS, FLOOR, IDS, 0.8),
)
LATENCY_GOALS = {SINGLE: 2, ROWS: 4}  # The most times the floor's.

Key = tuple[str, str]  # The names of a workload and a server.


class Round(NamedTuple):
    throughput: Throughput
    lone_microseconds: float


def measure(rig: Rig) -> Iterator[str]:
    with ExitStack() as stack:
        servers = stack.enter_context(rig.servers(rig.server_names))
        runs = [(workload, server) for workload in (rig.single, rig.auction) for server in servers.values()]
        if FMSERVE in servers:
            runs += _other_forms(rig, servers, stack)
        rounds = _rounds(rig, {(workload.name, server.name): (workload, server) for workload, server in runs})
    for workload in dict.fromkeys(workload for workload, _ in rounds):
        own = {server: measured for (name, server), measured in rounds.items() if name == workload}
        header = [workload, "Requests a second", "CPU µs a request", "Core busy", "Lone median, µs", "Failed"]
        yield table(header, [_row(name, measured) for name, measured in own.items()])
        yield idle_warning({name: [one.throughput for one in measured] for name, measured in own.items()})
    yield verdicts(list(_targets(rounds)) if FMSERVE in rig.server_names else [])


def _other_forms(rig: Rig, servers: dict[str, Server], stack: ExitStack) -> list[tuple[Workload, Server]]:
    catalog = stack.enter_context(served_catalog(rig, rig.market, CATALOG_ADS))
    json_tensors, ids = auction_forms.as_json_tensors(rig.auction), auction_forms.of_ids(catalog)
    ours = auction_forms.as_columns(rig.auction), auction_forms.as_binary_tensors(rig.auction), json_tensors
    runs = [*((workload, servers[FMSERVE]) for workload in ours), (ids, catalog.server)]
    runs += [
        (workload, servers[peer]) for workload, peer in ((ids, FLOOR), (json_tensors, MLSERVER)) if peer in servers
    ]
    for workload, server in runs:
        rig.warm_up(server, workload)
    return runs


def _rounds(rig: Rig, runs: dict[Key, tuple[Workload, Server]]) -> dict[Key, list[Round]]:
    def once(key: Key) -> Round:
        workload, server = runs[key]
        throughput = rig.generators.flat_out(server, workload, rig.seconds)
        return Round(throughput, rig.generators.lone_microseconds(server, workload, rig.seconds / 5))

    return rig.interleaved(runs, once)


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


def _targets(rounds: dict[Key, list[Round]]) -> Iterator[Target]:
    rates = {key: [measured.throughput.rate for measured in rounds[key]] for key in rounds}
    for workload in (SINGLE, ROWS):
        if mosecs := [rates[workload, name] for name in (MOSEC, MOSEC_BATCHING) if (workload, name) in rates]:
            rates[workload, MOSEC] = max(mosecs, key=sum)
    for workload, peer, its_workload, goal in RATE_GOALS:
        if (its_workload, peer) in rates:
            what = f"{workload}: requests a second against {PEER_TITLES[peer]}" + "'s rows" * (its_workload != workload)
            yield Target(
                what, ratios(rates[workload, FMSERVE], rates[its_workload, peer]), ">" if goal == 1 else "≥", goal
            )
    for workload, goal in LATENCY_GOALS.items():
        if (workload, FLOOR) in rounds:
            ours, floor = ([one.lone_microseconds for one in rounds[workload, name]] for name in (FMSERVE, FLOOR))
            yield Target(f"{workload}: lone latency against the floor's", ratios(ours, floor), "≤", goal)
    failed = sum(one.throughput.failed for (_, name), measured in rounds.items() if name == FMSERVE for one in measured)
    yield Target(f"shed or failed on {CONNECTIONS} connections", [failed], "≤", 0, "")
