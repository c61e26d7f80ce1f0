"""Each form of an impression and of an auction, beside the peers: flat out, and at half of each server's capacity."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from statistics import median
from typing import NamedTuple

from loadtest.bench import encodings
from loadtest.bench.forms import AUCTION, FORMS, PLAIN, SINGLE, UNIQUE, Form
from loadtest.bench.generators import CONNECTIONS, Phase, Throughput
from loadtest.bench.peer_servers import TRITON, can_take, mosec_batch
from loadtest.bench.report import Target, figure, ratios, spread, table, verdicts
from loadtest.bench.rig import FMSERVE, Rig
from loadtest.bench.sections.ranking import served_catalog
from loadtest.bench.workloads import Workload
from loadtest.processes import Server

ENCODINGS = "encodings"  # The plain auction as columns, as tensors and as ids, which only fmserve is sent.
CATALOG_ADS = 100_000
STALL_MS = 500
PLAIN_ROWS = "plain auction"
# The least lead over the fastest mosec.
GOALS = {
    "typical single": 3.5,
    "typical auction": 8,
    "unique auction": 4.5,
    "nested single": 3,
    "nested auction": 6,
    "plain single": 3.5,
    PLAIN_ROWS: 9,
    f"{PLAIN_ROWS} as columns": 9,
    f"{PLAIN_ROWS} as binary tensors": 9,
}

Runs = dict[tuple[str, str], tuple[Workload, Server]]  # By the names of the workload and the server.


class Round(NamedTuple):
    flat_out: Throughput
    half_load_cpu_microseconds: float
    half_load_median_ms: float
    half_load_p99_ms: float
    failed: int


Rounds = Mapping[str, Sequence[Round]]  # Of one workload, by server.


def measure(rig: Rig) -> Iterator[str]:
    chosen = {PLAIN.name if name == ENCODINGS else name for name in rig.choices.forms}
    results: dict[str, dict[str, list[Round]]] = {}
    for _, forms in groupby((form for form in FORMS.values() if form.name in chosen), lambda form: form.shape):
        with ExitStack() as stack:
            runs = start(rig, list(forms), stack)
            if ENCODINGS in rig.choices.forms and (PLAIN_ROWS, FMSERVE) in runs:
                runs |= _encodings(rig, runs[PLAIN_ROWS, FMSERVE][1], stack)
            for (workload, server), rounds in _rounds(rig, runs).items():
                results.setdefault(workload, {})[server] = rounds
        for name in dict.fromkeys(name for name, _ in runs):
            workload, _ = runs[name, next(iter(results[name]))]
            yield _table(f"{name}, {figure(workload.mean_bytes() / 1e3)} KB", results[name])
    yield verdicts(list(_targets(results)))


def start(rig: Rig, forms: Sequence[Form], stack: ExitStack) -> Runs:
    """The chosen servers with the model that these forms share, each checked on every workload that it can take."""
    workloads = [
        rig.workload(form, request)
        for form in forms
        for request in rig.choices.requests
        if (form, request) != (UNIQUE, SINGLE)  # It would be the typical one again.
    ]
    runs: Runs = {}
    for name in rig.choices.servers:
        if own := [workload for workload in workloads if can_take(name, workload)]:
            server = stack.enter_context(rig.server(name, rig.market_of(forms[0])))
            for workload in map(encodings.as_one_tensor, own) if name == TRITON else own:
                rig.warm_up(server, workload)
                runs[workload.name, name] = workload, server
    order = [workload.name for workload in workloads]
    return dict(sorted(runs.items(), key=lambda run: order.index(run[0][0])))


def _encodings(rig: Rig, server: Server, stack: ExitStack) -> Runs:
    catalog = stack.enter_context(served_catalog(rig, rig.market, CATALOG_ADS))
    writers = encodings.as_columns, encodings.as_binary_tensors, encodings.as_json_tensors
    runs = [(write(rig.workload(PLAIN, AUCTION)), server) for write in writers]
    runs.append((encodings.of_ids(catalog), catalog.server))
    for workload, own_server in runs:
        rig.warm_up(own_server, workload)
    return {(workload.name, FMSERVE): (workload, own_server) for workload, own_server in runs}


def _rounds(rig: Rig, runs: Runs) -> dict[tuple[str, str], list[Round]]:
    def once(key: tuple[str, str]) -> Round:
        workload, server = runs[key]
        flat_out = rig.generators.flat_out(server, workload, rig.seconds)
        before = server.cpu_seconds()
        trace = rig.generators.paced(server, workload, [Phase(flat_out.rate / 2, rig.seconds / 2)], CONNECTIONS)
        cpu_microseconds = (server.cpu_seconds() - before) / len(trace) * 1e6
        failed = flat_out.failed + trace.unscored
        return Round(flat_out, cpu_microseconds, trace.latency_ms(50), trace.latency_ms(99), failed)

    return rig.interleaved(runs, once)


def _costs(rounds: Sequence[Round]) -> list[float]:
    """Leads go by CPU time, so that a peer loses nothing by waiting for a batch or for the generator."""
    return [measured.flat_out.cpu_microseconds for measured in rounds]


def _table(title: str, rounds: Rounds) -> str:
    header = [title, "Requests a second", "CPU µs a request", "fmserve's lead", "Core busy"]
    header += ["At half load: CPU µs", "Median, ms", "p99, ms", "Failed"]
    rows = []
    for server, own in rounds.items():
        flat_out, *half_load, failed = zip(*own, strict=True)
        lead = spread(ratios(_costs(own), _costs(rounds[FMSERVE])), "×") if FMSERVE in rounds else ""
        rate, busy = spread(run.rate for run in flat_out), median(run.busy_percent for run in flat_out)
        cells = [rate, spread(_costs(own)), lead, f"{busy:.0f}%", *map(spread, half_load), f"{sum(failed):,}"]
        rows.append([server, *cells])
    return table(header, rows)


def _targets(results: Mapping[str, Rounds]) -> Iterator[Target]:
    for workload, goal in GOALS.items():
        peers = results.get(PLAIN_ROWS if workload.startswith(PLAIN_ROWS) else workload, {})
        mosecs = {server: _costs(own) for server, own in peers.items() if mosec_batch(server)}
        if mosecs and FMSERVE in results.get(workload, {}):
            fastest = min(mosecs, key=lambda server: median(mosecs[server]))
            lead = ratios(mosecs[fastest], _costs(results[workload][FMSERVE]))
            yield Target(f"{workload}: the lead over {fastest}", lead, "≥", goal)
    rounds = [(server, one) for own in results.values() for server in own for one in own[server]]
    failed = sum(one.failed for server, one in rounds if server == FMSERVE)
    yield Target(f"requests that fmserve shed or failed on {CONNECTIONS} connections", [failed], "≤", 0, "")
    stalls = sum(one.failed > 0 or one.flat_out.slowest_ms > STALL_MS for server, one in rounds if server != FMSERVE)
    yield Target(f"rounds in which a peer failed a request, or stalled for {STALL_MS} ms", [stalls], "≤", 0, "")
