"""Imported models, published and asked over HTTP, against their trainers' own predictions."""

import csv
import gzip
import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby

import numpy as np
import pytest

from fmserve import Catalog, Model, publish_catalog
from fmserve.registry.publishing import publish
from tests.cli.commands import run
from tests.importers.golden import CASES, LIBFM, RAW_CASES
from tests.server.stores import put_live
from tests.servers import Server
from tests.support import need_shared

CONNECTIONS = 8
ODD_ROWS = slice(185, None)  # unknown features, repeats, zeros and short rows


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    publish(LIBFM.model(), folder)
    return folder


@pytest.fixture(scope="module")
def server(store):
    with Server(store) as running:
        yield running


def serve(model, server, store):
    """These models have no fields in common, so `publish` would store them and not activate them."""
    put_live(model, store)
    assert server.reload() == model.version


def scores(server, bodies):
    """Post the bodies in turn on one connection. httpx would take several times as long over thousands."""
    p_click = []
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        for body in bodies:
            connection.request("POST", "/predict", json.dumps(body).encode())
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            p_click += json.load(reply)["p_click"]
    return p_click


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_golden_models_match_their_trainers(case, server, store):
    serve(case.model(), server, store)
    rows, expected = case.requests(), case.expected()
    np.testing.assert_allclose(scores(server, [{"candidates": rows}]), expected, rtol=0, atol=case.tolerance)
    np.testing.assert_allclose(one_by_one(server, rows[ODD_ROWS]), expected[ODD_ROWS], rtol=0, atol=case.tolerance)
    assert len(scores(server, [server.get("/model").json()["example"]])) == 1


@pytest.mark.parametrize(
    "case", [case for name, case in CASES.items() if re.search("ffm|torchfm|deepctr|fuxictr|hashed", name)], ids=str
)
def test_models_that_keep_fields_apart_match_however_a_row_is_split(case, server, store):
    serve(case.model(), server, store)
    random, bodies = np.random.default_rng(0), []
    for row in case.requests():
        shared, own = [], []
        for item in row.items() if isinstance(row, dict) else row:
            (shared if random.random() < 0.5 else own).append(item)
        bodies.append({"features": type(row)(shared), "candidates": [type(row)(own)]})
    np.testing.assert_allclose(scores(server, bodies), case.expected(), rtol=0, atol=case.tolerance)


@pytest.mark.parametrize("case", RAW_CASES, ids=str)
def test_raw_rows_match_by_catalog_id_and_as_a_table(case, server, store, tmp_path):
    model, rows = Model(case.model().container), case.requests()
    np.testing.assert_allclose(model.score(case.check[0]), case.expected(), rtol=0, atol=case.tolerance)
    serve(model, server, store)
    for is_file, of_ads in enumerate([{"ad", "tags", "price", "floor"}, {"ad", "tags", "city", "mobile"}]):
        ads = [{"id": id_, **{name: row[name] for name in of_ads & row.keys()}} for id_, row in enumerate(rows)]
        if is_file:
            (tmp_path / "ads.jsonl").write_text("\n".join(map(json.dumps, ads)))
            run("catalog", tmp_path / "ads.jsonl", "--id", "id", "--store", store)
        else:
            publish_catalog(Catalog.of_records(ads, "id"), store)
        server.reload()
        contexts = [{name: row[name] for name in row.keys() - of_ads} for row in rows]
        bodies = [{"features": context, "ads": [id_]} for id_, context in enumerate(contexts)]
        np.testing.assert_allclose(scores(server, bodies), case.expected(), rtol=0, atol=case.tolerance)


def one_by_one(server, rows):
    return scores(server, ({"features": row} for row in rows))


def concurrently(server, rows):
    p_click = np.empty(len(rows))
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        shares = pool.map(lambda first: one_by_one(server, rows[first::CONNECTIONS]), range(CONNECTIONS))
        for first, share in enumerate(shares):
            p_click[first::CONNECTIONS] = share
    return p_click


def as_auctions(server, rows):
    def placement(row):
        return {field: value for field, value in row.items() if field.startswith(("site_", "app_", "banner_"))}

    bodies = [
        {"features": shared, "candidates": [{field: row[field] for field in row if field not in shared} for row in run]}
        for shared, run in groupby(rows, placement)
    ]
    assert max(len(body["candidates"]) for body in bodies) > 1
    return scores(server, bodies)


def with_integers_as_numbers(server, rows):
    def typed(text):
        return int(text) if re.fullmatch("0|-?[1-9][0-9]*", text) else text

    return one_by_one(server, [{field: typed(text) for field, text in row.items()} for row in rows])


@pytest.fixture(scope="module")
def avazu_model(tmp_path_factory):
    folder, model = need_shared("clicks/avazu"), tmp_path_factory.mktemp("avazu") / "avazu.fm"
    names = folder / "libfm-vocabulary.tsv.gz"
    run("import", "libfm", folder / "libfm-model.txt.gz", "--vocabulary", names, "--link=logistic", "-o", model)
    return model


@pytest.mark.parametrize("send", [one_by_one, concurrently, as_auctions, with_integers_as_numbers])
def test_real_avazu_rows_match_libfm(send, avazu_model, server, store):
    folder = need_shared("clicks/avazu")
    with gzip.open(folder / "test.csv.gz", "rt", newline="") as log:
        rows = list(csv.DictReader(log))
    assert len(rows) == 5850
    serve(Model.load(avazu_model), server, store)
    np.testing.assert_allclose(send(server, rows), np.loadtxt(folder / "libfm-expected.txt"), rtol=0, atol=1e-5)
