"""The top 10 of a catalog against NumPy, by one model and by two, under filters and with ads paused; and its edits."""

import copy
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import fmserve
from loadtest.bench.fields import hex_digits
from loadtest.bench.generators import CONNECTIONS
from loadtest.bench.peers import numpy_top
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import OUR_TOLERANCE, Rig
from loadtest.bench.sections.targeting import TOP, Catalog, draw_targeting, measure_filters
from loadtest.bench.workloads import CHECKED_REQUESTS, Floats, Market, Shape, Workload, encode
from loadtest.processes import FMSERVE_COMMAND, LoadTestError, output_of

SIZES = (100_000, 1_000_000)
CONTEXTS = 2_000
PAUSED_ADS = 100_000
PATIENCE_SECONDS = 120
PUBLISH_GOAL = UPDATE_GOAL = 5  # Seconds: a third and a half of what fmserve 0.2.0 took with a million ads.
FLAT_OUT_GOAL = 2.67  # The lead over NumPy that fmserve 0.1.0 had, with 100,000 ads.


def measure(rig: Rig) -> Iterator[str]:
    rows, targets = [], []
    # Without linear weights the ads differ little but in direction, so a bound rules few of them out.
    for market, kind in ((rig.market, "ads"), (Market(Shape(linear_weights=False)), "ads, no linear weights")):
        for size in SIZES:
            with served_catalog(rig, market, size) as catalog:
                busy, lone, numpy = _top_ten(rig, catalog, [market])
                rows.append([f"{size:,} {kind}", spread(busy), spread(lone), spread(numpy)])
                if market is rig.market:
                    targets += [
                        Target(f"top {TOP} of {size:,} against NumPy, {how}", ratios(numpy, ours), "≥", goal)
                        for how, ours, goal in (("flat out", busy, FLAT_OUT_GOAL), ("a lone round trip", lone, 2))
                    ]
                if market is rig.market and size == SIZES[1]:
                    filters, of_filters = measure_filters(rig, catalog)
                    targets += [*of_filters, *measure_pauses(rig, catalog), *measure_products(rig, catalog, rows)]
                    targets += measure_commands(rig, catalog)
    yield table([f"Top {TOP} of", "Over HTTP, flat out, µs", "A lone round trip, µs", "NumPy alone, µs"], rows)
    yield filters
    yield verdicts(targets)


@contextmanager
def served_catalog(rig: Rig, market: Market, size: int) -> Iterator[Catalog]:
    ads, ids = market.draw(market.ad, size), [f"ad{number:06}" for number in range(size)]
    sides = market.side(ads)
    targeting = draw_targeting(sides[1]) if market is rig.market else {}
    with tempfile.TemporaryDirectory(dir=rig.folder) as folder:
        csv, store = Path(folder, "ads.csv"), Path(folder, "store")
        with csv.open("wb") as file:
            file.write(",".join(["id", "bid", *market.fields[market.ad], *targeting]).encode() + b"\n")
            numbers = [np.where(column < 0, b"", column.astype("S5")) for column in targeting.values()]
            cells = np.column_stack([np.array(ids, np.bytes_), _bids(size).astype("S8"), hex_digits(ads), *numbers])
            file.writelines(b",".join(row.tolist()) + b"\n" for row in cells)
        output_of([*FMSERVE_COMMAND, "publish", rig.model_file(market), "--store", store])
        output_of([*FMSERVE_COMMAND, "catalog", csv, "--id", "id", "--bid", "bid", "--store", store])
        with rig.fmserve(store) as server:
            yield Catalog(market, ids, sides, targeting, store, server)


def measure_products(rig: Rig, catalog: Catalog, rows: list[list[str]]) -> Iterator[Target]:
    """The second model has the first one's weights on other rows, so that the two are independent."""
    conversions = copy.copy(catalog.market)
    conversions.w, conversions.V = (np.roll(weights, 12_345, axis=0) for weights in (conversions.w, conversions.V))
    fmserve.publish(conversions.model(), catalog.store, name="cvr")
    _wait_until(lambda: catalog.server.get("/model")["models"].get("cvr", {}).get("catalog"), "the second model")
    for by in ("p_click", "value"):
        busy, lone, numpy = _top_ten(rig, catalog, [catalog.market, conversions], by)
        rows.append([f"{len(catalog.ids):,} ads, two models, by `{by}`", spread(busy), spread(lone), spread(numpy)])
        yield Target(f"two models by `{by}` against NumPy, a lone round trip", ratios(numpy, lone), "≥", 4)


def measure_pauses(rig: Rig, catalog: Catalog) -> Iterator[Target]:
    market, index = catalog.market, catalog.store / "models/index.json"
    contexts = market.written_out(market.shared, market.draw(market.shared, CONTEXTS))
    workload = Workload("ranking", "/rank", encode([{"features": features} for features in contexts]), [])

    def served_after(ids: list[str], is_pause: bool) -> float:
        """Seconds from the change of the store's index until a search shows it."""
        (body,) = encode([{"features": {}, "where": {"id": ids[:1]}}])
        with ThreadPoolExecutor(1) as thread:  # The command goes on after its change, to look for misspelt ids.
            command = thread.submit(fmserve.remove_ads if is_pause else fmserve.resume_ads, ids, catalog.store)
            _wait_until(lambda: bool(catalog.server.post("/rank", body)["ads"]) != is_pause, "a pause or its end")
            seconds = time.time() - index.stat().st_mtime
        command.result()
        return seconds

    delays, slowdowns, megabytes = [], [], []
    for _ in range(rig.rounds):
        many = [catalog.ids[ad] for ad in np.random.default_rng(3).choice(len(catalog.ids), PAUSED_ADS, replace=False)]
        before = rig.generators.lone_microseconds(catalog.server, workload, rig.seconds / 4)
        seconds = [served_after(many[:1], True), served_after(many[1:], True)]
        megabytes.append(max(path.stat().st_size for path in catalog.store.glob("paused/versions/*.fm")) / 1e6)
        slowdowns.append(rig.generators.lone_microseconds(catalog.server, workload, rig.seconds / 4) / before)
        delays.append(max(*seconds, served_after(many, False)))
    yield Target("a pause or a resume, from the store's change until served", delays, "≤", 1, " s")
    yield Target(f"the stored list of {PAUSED_ADS:,} paused ads", megabytes, "<", 1, " MB")
    yield Target(f"a search with {PAUSED_ADS:,} ads paused against none", slowdowns, "≤", 1.5)


def measure_commands(rig: Rig, catalog: Catalog) -> Iterator[Target]:
    """In a new store with a live model, which no server follows."""
    changes = rig.folder / "changes.csv"
    changes.write_text(f"id,country\n{catalog.ids[0]},moved\n")
    commands = [catalog.store.with_name("ads.csv"), "--bid", "bid"], [changes, "--update"]
    seconds: tuple[list[float], ...] = [], []
    for _ in range(rig.rounds):
        with tempfile.TemporaryDirectory(dir=rig.folder) as store:
            fmserve.publish(rig.model_file(catalog.market), store)
            for arguments, times in zip(commands, seconds, strict=True):
                started = time.monotonic()
                output_of([*rig.on_all_cores, *FMSERVE_COMMAND, "catalog", *arguments, "--id", "id", "--store", store])
                times.append(time.monotonic() - started)
    yield Target(f"`catalog` of {len(catalog.ids):,} ads", seconds[0], "≤", PUBLISH_GOAL, " s")
    yield Target("`catalog --update` of one of them", seconds[1], "≤", UPDATE_GOAL, " s")


def _bids(count: int) -> Floats:
    return np.random.default_rng(4).lognormal(0, 0.7, count).round(2).clip(0.01)


def _top_ten(
    rig: Rig, catalog: Catalog, markets: Sequence[Market], by: str = "p_click"
) -> tuple[list[float], list[float], list[float]]:
    """Microseconds of one ranking in each round: ours flat out, ours alone, and NumPy's on the same core."""
    market, count = catalog.market, len(catalog.ids)
    contexts, bids = market.draw(market.shared, CONTEXTS), _bids(count if by == "value" else 0)
    sides = [catalog.sides, *(other.side(market.draw(market.ad, count)) for other in markets[1:])]
    keys = {"top": TOP} | ({"models": ["default", "cvr"], "by": by} if markets[1:] else {})
    bodies = encode([{"features": features, **keys} for features in market.written_out(market.shared, contexts)])
    for body, context in zip(bodies[:CHECKED_REQUESTS], contexts, strict=False):
        reply, factors = catalog.server.post("/rank", body), map(Market.p_click, markets, [context] * len(sides), sides)
        values = np.prod([*factors, bids] if len(bids) else [*factors], axis=0)
        chosen = values[[int(ad.removeprefix("ad")) for ad in dict.fromkeys(reply["ads"])]]
        best, served = np.sort(np.partition(values, -TOP)[-TOP:])[::-1], reply.get("value") or reply["p_click"]
        if len(chosen) != TOP or not np.allclose([chosen, served], best, rtol=0, atol=OUR_TOLERANCE):
            raise LoadTestError(f"/rank gave {reply}, but by brute force the best values are {best}")

    # Each ad's own part of the margin rides in the product, as one more factor.
    arrays, of_contexts = rig.folder / "ranking.npz", [one.side(contexts) for one in markets]
    np.savez(
        arrays,
        ads=np.array([np.column_stack(side) for side in sides], np.float32),
        contexts=np.stack([np.column_stack([s, np.ones(len(s))]) for s, _ in of_contexts], axis=1),
        biases=market.w0 + np.column_stack([own for _, own in of_contexts]),
        bids=bids,
    )
    baseline = [*rig.on_server_core, sys.executable, numpy_top.__file__, arrays, rig.seconds / 2]
    workload, busy, lone, numpy = Workload("ranking", "/rank", bodies, []), [], [], []
    connections = 4 if markets[1:] else CONNECTIONS  # More of the longer searches would queue until they are shed.
    for _ in range(rig.rounds):
        busy.append(1e6 / rig.generators.flat_out(catalog.server, workload, 1, connections).rate)
        lone.append(rig.generators.lone_microseconds(catalog.server, workload, rig.seconds / 4))
        numpy.append(float(output_of(baseline, OPENBLAS_NUM_THREADS="1")))
    return busy, lone, numpy


def _wait_until(is_served: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_served():
        if time.monotonic() > deadline:
            raise LoadTestError(f"{what} was not served within {PATIENCE_SECONDS} s")
        time.sleep(0.01)
