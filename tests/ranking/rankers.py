"""A Ranker without a server, asked with the bodies of requests."""

import json

import msgspec

from fmserve import Catalog
from fmserve.ranking.ad_table import AdTable, build_table
from fmserve.ranking.ranker import Ranker, rank_by_product
from fmserve.serving.data_plane import CAPACITY
from fmserve.serving.requests import PredictBody, RankRequest
from tests.outcomes import outcomes, rows_of


def make_ranker(model, ads, bid="bid"):
    return ranker_of(model, Catalog.of_records(ads, "id", bid).checked())


def ranker_of(model, catalog):
    return Ranker(model, catalog, AdTable.of(build_table(model, catalog)), CAPACITY, model.new_tally())


def start(ranker, **body):
    return ranker.rank(msgspec.json.decode(json.dumps(body), type=RankRequest))


def start_together(rankers, **body):
    return rank_by_product(
        dict(zip("abc", rankers, strict=False)), msgspec.json.decode(json.dumps(body), type=RankRequest)
    )


def finish(search):
    return take_turns([search])[0]


def take_turns(searches, between=lambda: None):
    """Each search's result, when they are run one slice at a time in rotation."""
    results = {}
    while len(results) < len(searches):
        for number, search in enumerate(searches):
            try:
                if number not in results:
                    next(search)
                    between()
            except StopIteration as stop:
                results[number] = stop.value
    return [results[number] for number in range(len(searches))]


def score(ranker, *bodies):
    decoded = [msgspec.json.decode(json.dumps(body), type=PredictBody) for body in bodies]
    rows = rows_of(*((body.features, b"") for body in decoded))
    return outcomes(ranker.score(rows, [body.ads for body in decoded], 10**6))
