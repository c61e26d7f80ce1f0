"""The top 10 of a catalog against NumPy and under filters, and an edit of one ad."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from loadtest.bench.fields import hex_digits
from loadtest.bench.peers import numpy_top
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import OUR_TOLERANCE, Rig
from loadtest.bench.sections.targeting import TOP, Catalog, draw_targeting, measure_filters
from loadtest.bench.workloads import CHECKED_REQUESTS, Market, Shape, Workload, encode
from loadtest.processes import FMSERVE_COMMAND, LoadTestError, output_of

SIZES = (100_000, 1_000_000)
CONTEXTS = 2_000
EDIT_PATIENCE_SECONDS = 60
FLAT_OUT_GOAL = 2.67  # The lead over NumPy that fmserve 0.1.0 had, with 100,000 ads.


def measure(rig: Rig) -> Iterator[str]:
    rows, targets = [], []
    # Without linear weights the ads differ little but in direction, so a bound rules few of them out.
    for market, kind in ((rig.market, "ads"), (Market(Shape(linear_weights=False)), "ads, no linear weights")):
        for size in SIZES:
            with served_catalog(rig, market, size) as catalog:
                busy, lone, numpy = _top_ten(rig, catalog)
                rows.append([f"{size:,} {kind}", spread(busy), spread(lone), spread(numpy)])
                if market is rig.market:
                    targets += [
                        Target(f"top {TOP} of {size:,} against NumPy, {how}", ratios(numpy, ours), "≥", goal)
                        for how, ours, goal in (("flat out", busy, FLAT_OUT_GOAL), ("a lone round trip", lone, 2))
                    ]
                if market is rig.market and size == SIZES[0]:
                    edits = _edits(rig, catalog)
                if market is rig.market and size == SIZES[1]:
                    filters, of_filters = measure_filters(rig, catalog)
    yield table([f"Top {TOP} of", "Over HTTP, flat out, µs", "A lone round trip, µs", "NumPy alone, µs"], rows)
    yield filters
    targets += [
        Target(f"`catalog {how}` of one ad in {SIZES[0]:,}, until served", seconds, "≤", 3, " s")
        for how, seconds in edits.items()
    ]
    yield verdicts(targets + of_filters)


@contextmanager
def served_catalog(rig: Rig, market: Market, size: int) -> Iterator[Catalog]:
    ads, ids = market.draw(market.ad, size), [f"ad{number:06}" for number in range(size)]
    sides = market.side(ads)
    targeting = draw_targeting(sides[1]) if market is rig.market else {}
    with tempfile.TemporaryDirectory(dir=rig.folder) as folder:
        csv, store = Path(folder, "ads.csv"), Path(folder, "store")
        with csv.open("wb") as file:
            file.write(",".join(["id", *market.fields[market.ad], *targeting]).encode() + b"\n")
            numbers = [np.where(column < 0, b"", column.astype("S5")) for column in targeting.values()]
            cells = np.column_stack([np.array(ids, np.bytes_), hex_digits(ads), *numbers])
            file.writelines(b",".join(row.tolist()) + b"\n" for row in cells)
        output_of([*FMSERVE_COMMAND, "publish", rig.model_file(market), "--store", store])
        output_of([*FMSERVE_COMMAND, "catalog", csv, "--id", "id", "--store", store])
        with rig.fmserve(store) as server:
            yield Catalog(market, ids, sides, targeting, store, server)


def _top_ten(rig: Rig, catalog: Catalog) -> tuple[list[float], list[float], list[float]]:
    """Microseconds of one ranking in each round: ours flat out, ours alone, and NumPy's on the same core."""
    market, contexts = catalog.market, catalog.market.draw(catalog.market.shared, CONTEXTS)
    bodies = encode([{"features": features, "top": TOP} for features in market.written_out(market.shared, contexts)])
    for body, context in zip(bodies[:CHECKED_REQUESTS], contexts, strict=False):
        reply, all_scores = catalog.server.post("/rank", body), market.p_click(context, catalog.sides)
        chosen = all_scores[[int(ad.removeprefix("ad")) for ad in dict.fromkeys(reply["ads"])]]
        best = np.sort(np.partition(all_scores, -TOP)[-TOP:])[::-1]
        if len(chosen) != TOP or not np.allclose([chosen, reply["p_click"]], best, rtol=0, atol=OUR_TOLERANCE):
            raise LoadTestError(f"/rank gave {reply}, but by brute force the best scores are {best}")

    # Each ad's own part of the margin rides in the product, as one more factor.
    arrays, s = rig.folder / "ranking.npz", market.side(contexts)[0]
    ads, vectors = np.column_stack(catalog.sides), np.column_stack([s, np.ones(len(s))])
    np.savez(arrays, ads=ads.astype(np.float32), contexts=vectors.astype(np.float32))
    baseline = [*rig.on_server_core, sys.executable, numpy_top.__file__, arrays, rig.seconds / 2]
    workload, busy, lone, numpy = Workload("ranking", "/rank", bodies, []), [], [], []
    for _ in range(rig.rounds):
        busy.append(1e6 / rig.generators.flat_out(catalog.server, workload, 1).rate)
        lone.append(rig.generators.lone_microseconds(catalog.server, workload, rig.seconds / 4))
        numpy.append(float(output_of(baseline, OPENBLAS_NUM_THREADS="1")))
    return busy, lone, numpy


def _edits(rig: Rig, catalog: Catalog) -> dict[str, list[float]]:
    """Seconds from starting each command until a search shows its change."""
    changes, unchanged = rig.folder / "changes.csv", iter(catalog.ids)

    def seconds(how: str) -> float:
        ad = next(unchanged)
        changes.write_text(f"id,country\n{ad},moved\n")
        arguments = [changes, "--id", "id", how] if how == "--update" else [how, ad]
        (body,) = encode([{"features": {}, "where": {"id": [ad], "country": {"not": ["moved"]}}}])
        if catalog.server.post("/rank", body)["ads"] != [ad]:
            raise LoadTestError(f"{ad} is not served before its edit")
        started = time.monotonic()
        output_of([*FMSERVE_COMMAND, "catalog", *arguments, "--store", catalog.store])
        while catalog.server.post("/rank", body)["ads"]:
            if time.monotonic() > started + EDIT_PATIENCE_SECONDS:
                raise LoadTestError(f"`catalog {how}` was not served within {EDIT_PATIENCE_SECONDS} s")
            time.sleep(0.02)
        return time.monotonic() - started

    return rig.interleaved(["--update", "--remove"], seconds)
