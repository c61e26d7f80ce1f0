"""What the prediction log costs a server of typical auctions."""

from collections.abc import Iterator
from contextlib import ExitStack

from loadtest.bench.forms import AUCTION, TYPICAL
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import Rig

SHARES = {"no log": 0.0, "a tenth": 0.1, "every auction": 1.0}


def measure(rig: Rig) -> Iterator[str]:
    model, workload = rig.model_file(rig.market_of(TYPICAL)), rig.workload(TYPICAL, AUCTION)
    with ExitStack() as stack:
        servers = {}
        for name, share in SHARES.items():
            settings = {"FMSERVE_LOG_DIR": str(rig.folder / f"log-{share}"), "FMSERVE_LOG_SHARE": str(share)}
            servers[name] = stack.enter_context(rig.fmserve(model, **(settings if share else {})))
            rig.warm_up(servers[name], workload)
        rounds = rig.interleaved(servers, lambda name: rig.generators.flat_out(servers[name], workload, rig.seconds))
        dropped = sum(server.get("/model")["log"]["dropped"] for name, server in servers.items() if SHARES[name])
    costs = {name: [run.cpu_microseconds for run in runs] for name, runs in rounds.items()}
    rows = [[name, spread(run.rate for run in rounds[name]), spread(costs[name])] for name in rounds]
    yield table(["Logging", "Auctions a second", "CPU µs an auction"], rows)
    yield verdicts(
        [
            Target("logging every auction against none", ratios(costs["no log"], costs["every auction"]), "≥", 0.7),
            Target("logging a tenth against none", ratios(costs["no log"], costs["a tenth"]), "≥", 0.95),
            Target("records dropped", [dropped], "≤", 0, ""),
        ]
    )
