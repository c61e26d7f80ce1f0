"""Part of the section on ranking: searches under filters that leave from none to all of a catalog's ads."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog import catalog as catalog_file
from fmserve.ranking.ad_table import AdTable, build_table
from fmserve.ranking.ranker import Ranker
from fmserve.registry.publishing import load_model, load_release
from fmserve.server.http.protocols.body_reading import read_body
from fmserve.serving.data_plane import CAPACITY
from fmserve.serving.requests import RankRequest
from fmserve.store import open_store
from loadtest.bench.report import Target, figure, ratios, spread, table
from loadtest.bench.rig import OUR_TOLERANCE, Rig
from loadtest.bench.workloads import Floats, Market, Workload, encode
from loadtest.processes import LoadTestError, Server

TOP = 10
CAMPAIGNS, COUNTRIES = 10_000, 200
REQUESTS_A_FILTER = 50
UNFILTERED = "no filter"

Columns = dict[str, NDArray[np.int64]]  # A negative number stands for no value.
Where = dict[str, Any]


class Catalog(NamedTuple):
    market: Market
    ids: list[str]
    sides: tuple[Floats, Floats]
    targeting: Columns
    store: Path
    server: Server


def draw_targeting(own_margins: Floats) -> Columns:
    """Columns that the model does not use. `tenth` is 0 for the ads that score worst, and 9 for the best."""
    random, count = np.random.default_rng(1), len(own_margins)
    countries = (COUNTRIES ** random.random(count)).astype(np.int64)
    return {
        "campaign": random.integers(CAMPAIGNS, size=count),
        "country": np.where(random.random(count) < 0.3, -1, countries),
        "tenth": own_margins.argsort().argsort() * 10 // count,
    }


def measure_filters(rig: Rig, catalog: Catalog) -> tuple[str, list[Target]]:
    market, random = catalog.market, np.random.default_rng(2)
    contexts = market.draw(market.shared, REQUESTS_A_FILTER)
    drawn = [_draw_filters(random, catalog.ids) for _ in contexts]
    all_scores, workloads, shares = market.p_click(contexts[0], catalog.sides), {}, {}
    for name in drawn[0]:
        requests = [
            {"features": features, "top": TOP, "where": filters[name]}
            for features, filters in zip(market.written_out(market.shared, contexts), drawn, strict=True)
        ]
        qualifies = _qualifying(catalog, drawn[0][name])
        best = np.sort(all_scores[qualifies])[::-1][:TOP]
        workloads[name], shares[name] = Workload(name, "/rank", encode(requests), [best]), qualifies.mean()
        workloads[name].check(catalog.server, OUR_TOLERANCE)

    times = rig.interleaved(
        workloads, lambda name: rig.generators.lone_microseconds(catalog.server, workloads[name], rig.seconds / 5)
    )
    ranker = _ranker_of(catalog.store)
    slices = rig.interleaved(
        workloads, lambda name: max(_longest_slice(ranker, body) for body in workloads[name].bodies)
    )
    against = {name: ratios(times[name], times[UNFILTERED]) for name in workloads}
    header = [
        f"Top {TOP} of {len(catalog.ids):,}",
        "Qualify",
        "Round trip, µs",
        "Against no filter",
        "Longest slice, ms",
    ]
    rows = [
        [name, f"{figure(100 * shares[name])}%", spread(times[name]), spread(against[name], "×"), spread(slices[name])]
        for name in workloads
    ]
    dearest, longest = ([*map(max, zip(*figures.values(), strict=True))] for figures in (against, slices))
    return table(header, rows), [
        Target("the dearest filter against no filter", dearest, "≤", 5),
        Target("the longest slice of any search", longest, "≤", 0.5, " ms"),
    ]


def _draw_filters(random: np.random.Generator, ids: list[str]) -> dict[str, Where]:
    def campaigns(count: int) -> list[int]:
        return list(random.choice(CAMPAIGNS, count, replace=False).tolist())

    def some_ids(count: int) -> list[str]:
        return [ids[ad] for ad in random.choice(len(ids), count, replace=False).tolist()]

    country = [int(random.integers(1, 20)), None]
    return {
        UNFILTERED: {},
        "a value that no ad has": {"country": [COUNTRIES]},
        **{f"{count:,} ids": {"id": some_ids(count)} for count in (5, 10_000)},
        **{f"{count:,} of the campaigns": {"campaign": campaigns(count)} for count in (1, 100, 1000, 5000, CAMPAIGNS)},
        **{f"not {count:,} of them": {"campaign": {"not": campaigns(count)}} for count in (5000, CAMPAIGNS - 10)},
        "a country, or none": {"country": country},
        "the worse half": {"tenth": [0, 1, 2, 3, 4]},
        "three fields": {"country": country, "campaign": {"not": campaigns(100)}, "tenth": [1, 3, 5, 7]},
    }


def _qualifying(catalog: Catalog, where: Where) -> NDArray[np.bool_]:
    qualifies = np.ones(len(catalog.ids), bool)
    for field, condition in where.items():
        is_negated = isinstance(condition, dict)
        values = [-1 if value is None else value for value in (condition["not"] if is_negated else condition)]
        if field == "id":
            qualifies &= np.isin(np.arange(len(qualifies)), [int(ad.removeprefix("ad")) for ad in values])
        else:
            qualifies &= np.isin(catalog.targeting[field], values, invert=is_negated)
    return qualifies


def _ranker_of(store: Path) -> Ranker:
    with open_store(str(store), "catalogs") as catalogs:
        if (live := catalogs.state().live) is None:
            raise LoadTestError(f"{store} has no live catalog")
        model, catalog = load_model(store), load_release(catalog_file.Catalog, catalogs, live)
    return Ranker(model, catalog, AdTable.of(build_table(model, catalog)), CAPACITY, model.new_tally())


def _longest_slice(ranker: Ranker, body: bytes) -> float:
    """In milliseconds of CPU time. Each slice counts as the shorter of two runs, since an interrupt can hit any."""
    first, second = (np.diff([*_pauses(ranker, body)]) for _ in range(2))
    return float(np.minimum(first, second).max()) * 1000


def _pauses(ranker: Ranker, body: bytes) -> Iterator[float]:
    """The clock at the start, at each pause and at the end. The first slice includes decoding the body."""
    yield time.thread_time()
    for _ in ranker.rank(read_body(body, RankRequest)):
        yield time.thread_time()
    yield time.thread_time()
