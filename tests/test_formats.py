"""What a release stored must open in every later one. formats/N has files of format N, which never change."""

import json

import pandas as pd
import pytest

from fmserve import Model, train
from tests import plain
from tests.servers import Server
from tests.support import ROOT


def test_a_store_of_format_1_is_served_whole():
    features = {"city": "a-value-longer-than-sixteen-bytes", "age": 0.2, "mobile": True}
    ads = [{"slot": 7, "标签": ["x", "y"]}, {"price": 300}]
    (path,) = (ROOT / "tests/formats/1/models/versions").iterdir()
    expected = [plain.score(Model.load(path), features | ad) for ad in ads]
    with Server(ROOT / "tests/formats/1") as server:
        reply = server.predict(features=features, ads=["a-long-id-for-an-ad", 2])
        assert reply == {"version": path.stem, "p_click": pytest.approx(expected, abs=1e-12)}
        assert server.post("/rank", json={"features": {}, "by": "value", "where": {"标签": ["y"]}}).json()["ads"] == [
            "a-long-id-for-an-ad"
        ]


def test_a_store_of_format_3_is_served_whole():
    with Server(ROOT / "tests/formats/3/store") as server:
        ranked = server.post("/rank", json={"features": {"city": "Oslo"}, "by": "value", "where": {"geo": ["US"]}})
        info = server.get("/model").json()
    assert (ranked.json()["ads"], ranked.json()["bid"], info["catalog"]["paused"]) == (["a"], [1], 1)
    assert ranked.json()["p_click"] == [pytest.approx(0.40334058)]
    assert info["models"]["default"]["learnt_until"] == "2026-01-01T00:49:58Z"


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/formats/*/scores.json")), ids=lambda path: path.parent.name)
def test_models_of_every_family_score_as_they_did(path):
    for name, recorded in json.loads(path.read_text()).items():
        model = Model.load(path.with_name(f"{name}.fm"))
        assert model.container.format == int(path.parent.name)
        assert model.predict(candidates=recorded["rows"]) == pytest.approx(recorded["p_click"], abs=1e-6), name


@pytest.mark.parametrize(
    ("file", "fields"),
    [("store", {"city": "Oslo", "ad": "a"}), ("corrected.fm", {"f0": "v1", "f1": "v2", "f2": "v7"})],
)
def test_a_model_of_format_3_can_be_trained_further(file, fields):
    model = Model.load(ROOT / "tests/formats/3" / file)
    log = pd.DataFrame([fields | {"click": row % 2} for row in range(20)])
    later = train(log, init=model, accept_shift=True)
    assert (later.about["init"], later.fields()) == (model.version, model.fields())
    assert model.predict(fields) < later.predict(fields) < 0.6
