"""A DeepFM against ONNX Runtime, and a field-aware model against NumPy, in the usual auction."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import fmserve
from loadtest.bench.network_workloads import DeepFm, FieldAware, Served
from loadtest.bench.peer_servers import MOSEC, PACKAGE, installed, running_peer
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import PEER_TOLERANCE, Rig
from loadtest.bench.workloads import Market, Shape, Workload
from loadtest.processes import Server, output_of

CATALOG_ADS = 100_000
# For each DeepFM's hidden layers, the goals against the bare forward pass: written out, and by ids.
GOALS = {(256, 128): (2.5, 4), (400, 400, 400): (1.5, None)}
OURS, BY_IDS, GENERIC = "fmserve", "fmserve, by ids", "fmserve, NUMBA_CPU_NAME=generic"
BARE, BARE_SPLIT = "ONNX Runtime, bare", "ONNX Runtime, bare, split by hand"
MOSEC_ONNX, MOSEC_SPLIT, MOSEC_NUMPY = "mosec and ONNX Runtime", "mosec and the split graph", "mosec and NumPy"
_COMPILE = "import fmserve.server.worker.main; fmserve.models.model.load_families()"

Rates = Mapping[str, list[float]]  # Auctions a second, in each round.


def measure(rig: Rig) -> Iterator[str]:
    from loadtest.bench.peak import gigaflops  # It compiles kernels that no other section needs.

    networks = [DeepFm(rig.market, hidden) for hidden in GOALS]
    field_aware = FieldAware(Market(Shape(features=2**18, factors=4)))
    catalog, store = rig.market.draw(rig.market.ad, CATALOG_ADS), rig.folder / "networks"
    for served in (*networks, field_aware):
        fmserve.publish(served.model(), store, name=served.name)
    ads = [{"id": place, **ad} for place, ad in enumerate(rig.market.written_out(rig.market.ad, catalog))]
    fmserve.publish_catalog(fmserve.Catalog.of_records(ads, "id"), store)

    # Compiling for another processor can take longer than a server is given to start.
    output_of([sys.executable, "-c", _COMPILE], NUMBA_CPU_NAME="generic")
    targets = []
    with rig.fmserve(store) as ours, rig.fmserve(store, NUMBA_CPU_NAME="generic") as generic:
        for network, (goal, goal_by_ids) in zip(networks, GOALS.values(), strict=True):
            title, auctions = f"DeepFM {', '.join(map(str, network.hidden))}", network.auctions()
            servers = {
                OURS: (ours, auctions),
                BY_IDS: (ours, network.auctions_of_ids(catalog)),
                GENERIC: (generic, auctions),
            }
            rates = _rates(
                rig, network, servers, {MOSEC_ONNX: "onnx_deepfm:WholeRows", MOSEC_SPLIT: "onnx_deepfm:Split"}
            )
            yield _table(title, rates, BARE)
            speeds, peaks = zip(*(gigaflops(network.layers[:-1]) for _ in range(rig.rounds)), strict=True)
            yield f"Its layers do {spread(speeds)} GFLOP/s, and the core's peak is {spread(peaks)}."
            targets.append(Target(f"{title} against {BARE}", ratios(rates[OURS], rates[BARE]), "≥", goal))
            if goal_by_ids:
                targets.append(
                    Target(f"{title} by ids, against the same", ratios(rates[BY_IDS], rates[BARE]), "≥", goal_by_ids)
                )
            shares = [100 * share for share in ratios(speeds, peaks)]
            targets.append(Target(f"{title}: its layers' share of the peak", shares, "≥", 70, "%"))
        auctions = field_aware.auctions()
        rates = _rates(
            rig,
            field_aware,
            {OURS: (ours, auctions), GENERIC: (generic, auctions)},
            {MOSEC_NUMPY: "numpy_ffm:FieldAware"},
        )
    yield _table("FFM, k = 4", rates, MOSEC_NUMPY)
    targets.append(Target(f"FFM against {MOSEC_NUMPY}", ratios(rates[OURS], rates[MOSEC_NUMPY]), "≥", 3))
    yield verdicts(targets)


def _rates(rig: Rig, served: Served, ours: Mapping[str, tuple[Server, Workload]], scorers: Mapping[str, str]) -> Rates:
    """Of our servers, of mosec with each of these scorers and, for a DeepFM, of the bare graphs."""
    weights, auctions = rig.folder / f"{served.name}.npz", ours[OURS][1]
    served.save_for_peers(weights)
    bare = _bare_graphs(rig, served, weights, auctions) if isinstance(served, DeepFm) else dict
    with ExitStack() as stack:
        servers = dict(ours)
        for name, scorer in scorers.items():
            servers[name] = stack.enter_context(running_peer(MOSEC, weights, rig.on_server_core, scorer)), auctions
        for server, workload in servers.values():
            workload.check(server, PEER_TOLERANCE)  # Our layers are float32 too.
        rounds = [{name: _rate(rig, *servers[name]) for name in servers} | bare() for _ in range(rig.rounds)]
    return {name: [rates[name] for rates in rounds] for name in rounds[0]}


def _rate(rig: Rig, server: Server, workload: Workload) -> float:
    return rig.generators.flat_out(server, workload, rig.seconds).rate


def _bare_graphs(rig: Rig, network: DeepFm, weights: Path, auctions: Workload) -> Callable[[], dict[str, float]]:
    rows, unseen = rig.folder / "auctions.npz", len(network.market.w)
    contexts, ads = np.minimum(network.contexts, unseen), np.minimum(network.ads, unseen)
    np.savez(rows, contexts=contexts, ads=ads, answers=auctions.answers)
    command = [*rig.on_server_core, installed("python"), "-m", f"{PACKAGE}.onnx_deepfm", rows, rig.seconds]
    run = partial(output_of, command, PEER_WEIGHTS=str(weights))
    return lambda: {name: 1e6 / float(time) for name, time in zip((BARE, BARE_SPLIT), run().split(), strict=True)}


def _table(title: str, rates: Rates, base: str) -> str:
    rows = [
        [name, spread(own), spread(1e6 / rate for rate in own), spread(ratios(own, rates[base]), "×")]
        for name, own in rates.items()
    ]
    return table([title, "Auctions a second", "µs an auction", f"Against {base}"], rows)
