"""The loop as a whole: what the server logs scores the same offline, and the manual's page runs."""

import json
import random
import signal

import pyarrow.parquet
import pytest

import fmserve
from tests.cli.commands import printed_by, run
from tests.servers import Server

NAMES = ["device.geo.city=Oslo", "device.geo.city=7", "device.geo.city=", "imp.id=1", "imp.id=2", "age", "age="]
NAMES += ["size=big", "size=small", "size=", "price"]


def make_model(seed):
    draw = random.Random(seed)
    weights = [[draw.gauss(0, 0.3) for _ in range(4)] for _ in NAMES]
    return fmserve.Model.build(-2, [row[0] for row in weights], [row[1:] for row in weights], NAMES)


def make_catalog(sizes):
    ads = [{"ad": index, "size": size, "price": index / 3, "owner": "x"} for index, size in enumerate(sizes)]
    return fmserve.Catalog.of_records(ads, "ad")


def send_traffic(server, name, outcomes, scores):
    draw = random.Random(name)
    for number in range(60):
        features = {
            "device": {"geo": {"city": draw.choice(["Oslo", 7.0, "new\nline", None])}},
            "imp": [{"id": id_} for id_ in draw.sample([1, 2, 3], draw.randrange(3))],
            "age": draw.choice([None, 0.1, "1e-3", 2]),
            "unused": draw.choice([1, ["a", "b"], {"deep": True}]),
        }
        route, rows, shown = [
            ("/predict", {}, 0),
            (
                "/predict",
                {"candidates": [{"size": "big"}, {"price": draw.random(), "size": draw.choice(["", "x"])}]},
                1,
            ),
            ("/predict", {"candidates": {"size": ["big", "small"], "price": [1, None]}}, 1),
            ("/predict", {"ads": [0, "unknown", "2.0"]}, 2),
            ("/rank", {"top": 2}, 1),
        ][number % 5]
        body = {"id": f"{name}-{number}", "unit": number, "features": features, **rows}
        reply = server.post(route, content=json.dumps(body, indent=number % 2 or None)).json()
        scores[body["id"]] = reply["version"], reply["p_click"][shown]
        outcomes.append(
            {"id": body["id"], "click": number % 2}
            | ({"ad": reply["ads"][shown]} if "ads" in reply else {"candidate": shown})
        )


def test_the_joined_log_scores_as_the_server_did_across_swaps_and_a_trial(tmp_path):
    store, models, outcomes, scores = str(tmp_path / "store"), [make_model(seed) for seed in range(3)], [], {}
    fmserve.publish(models[0], store)
    fmserve.publish_catalog(make_catalog(["big", "small", None]), store)
    with Server(store, "--log-dir", tmp_path / "log") as server:
        send_traffic(server, "first", outcomes, scores)
        fmserve.publish(models[1], store)
        fmserve.publish_catalog(make_catalog(["small", None, "big"]), store)
        server.reload()
        send_traffic(server, "swapped", outcomes, scores)
        fmserve.publish(models[2], store, activate=False)
        run("trial", models[2].version, "--share", 0.5, "--store", store)
        server.reload()
        send_traffic(server, "trial", outcomes, scores)
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)
    (tmp_path / "outcomes.jsonl").write_text("\n".join(map(json.dumps, outcomes)))
    printed = printed_by(
        "join", tmp_path / "log", tmp_path / "outcomes.jsonl", "-o", tmp_path / "joined.parquet", "--wait", 0
    )
    assert f"The trial of {models[2].version}" in printed
    rows = pyarrow.parquet.read_table(tmp_path / "joined.parquet").to_pylist()
    assert {row["_id"]: (row["_version"], row["_p_click"]) for row in rows} == scores
    assert {"unused", "unused.deep", "owner"} < rows[0].keys()
    for model in models:
        offline = model.score(tmp_path / "joined.parquet")
        own = [(row["_p_click"], p) for row, p in zip(rows, offline, strict=True) if row["_version"] == model.version]
        assert len(own) > 15
        assert [p for _, p in own] == pytest.approx([logged for logged, _ in own], abs=1e-9, rel=0)


def test_each_model_of_a_ranking_by_several_is_joined_with_its_own_scores(tmp_path):
    store = str(tmp_path / "store")
    for seed, name in enumerate(["default", "cvr"]):
        fmserve.publish(make_model(seed), store, name=name)
    fmserve.publish_catalog(make_catalog(["big", "small", None]), store)
    with Server(store, "--log-dir", tmp_path / "log") as server:
        reply = server.post("/rank", json={"id": "r", "features": {"age": 1}, "models": ["default", "cvr"]}).json()
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)
    (tmp_path / "outcomes.csv").write_text(f"id,ad,click\nr,{reply['ads'][1]},1\n")
    for name, scores in reply["models"].items():
        joined = tmp_path / f"{name}.parquet"
        run("join", tmp_path / "log", tmp_path / "outcomes.csv", "-o", joined, "--wait", 0, "--name", name)
        (row,) = pyarrow.parquet.read_table(joined).to_pylist()
        assert (row["_version"], row["_p_click"]) == (scores["version"], scores["p_click"][1])
