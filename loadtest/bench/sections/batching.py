"""Throughput with the batch cap at one row, and at its default."""

from collections.abc import Iterator

from loadtest.bench.generators import Throughput
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import Rig

ONE_ROW, DEFAULT = "one row", "default"


def measure(rig: Rig) -> Iterator[str]:
    workloads = {workload.name: workload for workload in (rig.single, rig.auction)}
    with rig.fmserve(FMSERVE_BATCH_ROWS="1") as unbatched, rig.fmserve() as batched:
        servers = {ONE_ROW: unbatched, DEFAULT: batched}
        cases = [(workload, cap) for workload in workloads for cap in servers]
        for workload, cap in cases:
            rig.warm_up(servers[cap], workloads[workload])

        def once(case: tuple[str, str]) -> Throughput:
            return rig.generators.flat_out(servers[case[1]], workloads[case[0]], rig.seconds)

        rounds = rig.interleaved(cases, once)

    rates = {case: [run.rate for run in runs] for case, runs in rounds.items()}
    rows = [[*case, spread(rates[case]), spread(run.cpu_microseconds for run in rounds[case])] for case in cases]
    yield table(["Workload", "Batch cap", "Requests a second", "CPU µs a request"], rows)
    gains = {workload: ratios(rates[workload, DEFAULT], rates[workload, ONE_ROW]) for workload in workloads}
    yield verdicts([Target(f"{name}: the default against one row", gain, ">", 1) for name, gain in gains.items()])
