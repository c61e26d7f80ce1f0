"""DeepFM and DCN-v2 against ONNX Runtime, and a field-aware model against NumPy, in the usual auction."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import fmserve
from loadtest.bench.network_workloads import DcnV2, DeepFm, FieldAware, Served, ServedNetwork
from loadtest.bench.peer_servers import MOSEC, PACKAGE, installed, running_peer
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import PEER_TOLERANCE, Rig
from loadtest.bench.workloads import Market, Shape, Workload
from loadtest.processes import COMPILE_COMMAND, Server, output_of

CATALOG_ADS = 100_000
NETWORKS = {
    "deepfm-256-128": partial(DeepFm, hidden=(256, 128)),
    "deepfm-400-400-400": partial(DeepFm, hidden=(400, 400, 400)),
    "dcn-v2": partial(DcnV2, hidden=(256, 128)),
    "dcn-v2-stacked": partial(DcnV2, hidden=(256, 128), is_stacked=True),
}
FFM, GENERIC_PROCESSOR = "ffm", "generic"  # The second adds a server that is compiled for the oldest of processors.
CHOICES = (*NETWORKS, FFM, GENERIC_PROCESSOR)
OURS, RECURRING, BY_IDS = "fmserve", "fmserve, recurring ads", "fmserve, by ids"
GENERIC = "fmserve, NUMBA_CPU_NAME=generic"
BARE, BARE_SPLIT = "ONNX Runtime, bare", "ONNX Runtime, bare, split by hand"
MOSEC_ONNX, MOSEC_SPLIT, MOSEC_NUMPY = "mosec and ONNX Runtime", "mosec and the split graph", "mosec and NumPy"
GOALS = {  # The least that one of our rates should be against a peer's.
    "deepfm-256-128": {(OURS, BARE): 2.5, (RECURRING, BARE): 4, (BY_IDS, BARE): 4},
    "deepfm-400-400-400": {(OURS, BARE): 1.5},
    **{name: {(OURS, BARE): 1, (OURS, MOSEC_ONNX): 2} for name in ("dcn-v2", "dcn-v2-stacked")},
}

Rates = Mapping[str, list[float]]  # Auctions a second of CPU time, in each round.


def measure(rig: Rig) -> Iterator[str]:
    chosen, store = rig.choices.networks, rig.folder / "networks"
    models: list[Served] = [NETWORKS[name](name, rig.market) for name in chosen if name in NETWORKS]
    if FFM in chosen:
        models.append(FieldAware(Market(Shape(features=2**18, factors=4))))
    for served in models:
        fmserve.publish(served.model(), store, name=served.name)
    catalog = rig.market.draw(rig.market.ad, CATALOG_ADS)
    ads = [{"id": place, **ad} for place, ad in enumerate(rig.market.written_out(rig.market.ad, catalog))]
    fmserve.publish_catalog(fmserve.Catalog.of_records(ads, "id"), store)

    with ExitStack() as stack:
        servers = {OURS: stack.enter_context(rig.fmserve(store))}
        if GENERIC_PROCESSOR in chosen:
            # Compiling for another processor can take longer than a server is given to start.
            output_of([*rig.on_all_cores, *COMPILE_COMMAND], NUMBA_CPU_NAME="generic")
            servers[GENERIC] = stack.enter_context(rig.fmserve(store, NUMBA_CPU_NAME="generic"))
        for served in models:
            auctions = served.auctions()
            ours = {name: (server, auctions) for name, server in servers.items()}
            if isinstance(served, ServedNetwork):
                ours[RECURRING] = servers[OURS], served.auctions_of_recurring_ads()
                ours[BY_IDS] = servers[OURS], served.auctions_of_ids(catalog)
                yield from _network(rig, served, ours)
            else:
                rates = _rates(rig, served, ours, {MOSEC_NUMPY: "numpy_ffm:FieldAware"})
                yield _table("FFM, k = 4", rates, MOSEC_NUMPY)
                yield verdicts([Target(f"FFM against {MOSEC_NUMPY}", ratios(rates[OURS], rates[MOSEC_NUMPY]), "≥", 3)])


def _network(rig: Rig, network: ServedNetwork, ours: Mapping[str, tuple[Server, Workload]]) -> Iterator[str]:
    from loadtest.bench.peak import gigaflops  # It compiles kernels that no other section needs.

    title = network.title
    rates = _rates(rig, network, ours, {MOSEC_ONNX: "onnx_network:WholeRows", MOSEC_SPLIT: "onnx_network:Split"})
    yield _table(title, rates, BARE)
    speeds, peaks = zip(*(gigaflops(network.timed_layers) for _ in range(rig.rounds)), strict=True)
    yield f"Its layers do {spread(speeds)} GFLOP/s, and the core's peak is {spread(peaks)}."
    targets = [
        Target(f"{title}: {name}, against {peer}", ratios(rates[name], rates[peer]), "≥", goal)
        for (name, peer), goal in GOALS[network.name].items()
    ]
    shares = [100 * share for share in ratios(speeds, peaks)]
    yield verdicts([*targets, Target(f"{title}: its layers' share of the peak", shares, "≥", 70, "%")])


def _rates(rig: Rig, served: Served, ours: Mapping[str, tuple[Server, Workload]], scorers: Mapping[str, str]) -> Rates:
    """Of our servers, of mosec with each of these scorers and, for a network, of the bare graphs."""
    weights, auctions = rig.folder / f"{served.name}.npz", ours[OURS][1]
    served.save_for_peers(weights)
    bare = _bare_graphs(rig, served, weights, auctions) if isinstance(served, ServedNetwork) else dict
    with ExitStack() as stack:
        servers = dict(ours)
        for name, scorer in scorers.items():
            servers[name] = stack.enter_context(running_peer(MOSEC, weights, rig.on_server_core, scorer)), auctions
        for server, workload in servers.values():
            workload.check(server, PEER_TOLERANCE)  # Our layers are float32 too.
        if RECURRING in servers:  # Its ads are new to the server for the first few thousand auctions.
            _rate(rig, *servers[RECURRING])
        rounds = [{name: _rate(rig, *servers[name]) for name in servers} | bare() for _ in range(rig.rounds)]
    return {name: [rates[name] for rates in rounds] for name in rounds[0]}


def _rate(rig: Rig, server: Server, workload: Workload) -> float:
    return 1e6 / rig.generators.flat_out(server, workload, rig.seconds).cpu_microseconds


def _bare_graphs(rig: Rig, network: ServedNetwork, weights: Path, auctions: Workload) -> Callable[[], dict[str, float]]:
    rows, unseen = rig.folder / "auctions.npz", len(network.market.w)
    contexts, ads = np.minimum(network.contexts, unseen), np.minimum(network.ads, unseen)
    np.savez(rows, contexts=contexts, ads=ads, answers=auctions.answers)
    command = [*rig.on_server_core, installed("python"), "-m", f"{PACKAGE}.onnx_network", rows, rig.seconds]
    run = partial(output_of, command, PEER_WEIGHTS=str(weights))
    return lambda: {name: 1e6 / float(time) for name, time in zip((BARE, BARE_SPLIT), run().split(), strict=True)}


def _table(title: str, rates: Rates, base: str) -> str:
    rows = [
        [name, spread(own), spread(1e6 / rate for rate in own), spread(ratios(own, rates[base]), "×")]
        for name, own in rates.items()
    ]
    return table([title, "Auctions a second", "µs an auction", f"Against {base}"], rows)
