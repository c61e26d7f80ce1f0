"""The cost of an auction with ten times the candidates, the fields, k and the vocabulary."""

from collections.abc import Iterator
from contextlib import ExitStack

from loadtest.bench.fields import plain_fields
from loadtest.bench.forms import PLAIN
from loadtest.bench.report import Target, figure, ratios, spread, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.bench.workloads import Market, Shape

BASE = "standard"
USUAL = Shape()
# A shape, a number of distinct auctions, and the candidates in each. Every case sends about 32 MB in all.
CASES = {
    BASE: (USUAL, 2_000, 100),
    "10× the candidates": (USUAL, 200, 1_000),
    "10× the fields": (
        Shape(fields=plain_fields(10 * len(USUAL.fields)), shared_fields=10 * USUAL.shared_fields),
        200,
        100,
    ),
    "10× k": (Shape(factors=10 * USUAL.factors), 2_000, 100),
    "10× the vocabulary": (Shape(features=10 * USUAL.features), 2_000, 100),
}
# Few enough that the largest requests do not queue until they are shed.
CONNECTIONS = 8


def measure(rig: Rig) -> Iterator[str]:
    servers, workloads, sizes = {}, {}, {}
    with ExitStack() as stack:
        for case, (shape, count, candidates) in CASES.items():
            market = Market(shape)
            model, workloads[case] = rig.model_file(market), PLAIN.auctions(market, count, candidates)
            sizes[case] = [figure(model.stat().st_size / 1e6), figure(len(workloads[case].bodies[0]) / 1e3)]
            servers[case] = stack.enter_context(rig.fmserve(model))
            rig.warm_up(servers[case], workloads[case])
        seconds = max(1, rig.seconds // 2)
        rounds = rig.interleaved(
            CASES, lambda case: rig.generators.flat_out(servers[case], workloads[case], seconds, CONNECTIONS)
        )

    costs = {case: [run.cpu_microseconds for run in runs] for case, runs in rounds.items()}
    rows = [[case, *sizes[case], spread(run.rate for run in rounds[case]), spread(costs[case])] for case in CASES]
    yield table(["Auction", "Model, MB", "Body, KB", "Requests a second", "CPU µs a request"], rows)
    growth = {case: ratios(costs[case], costs[BASE]) for case in CASES if case != BASE}
    yield verdicts([Target(f"CPU a request with {case}", grown, "≤", 10) for case, grown in growth.items()])
