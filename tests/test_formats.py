"""What a release stored must open in every later one. formats/N is a store in format N, and is never rewritten."""

import json

import pytest

from fmserve import Model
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


@pytest.mark.parametrize("name", ["separator", "deepfm", "nfm", "ffm", "ffm-numbered"])
def test_a_model_of_format_2_scores_as_it_did(name):
    model = Model.load(ROOT / f"tests/formats/2/{name}.fm")
    recorded = json.loads((ROOT / "tests/formats/2/scores.json").read_text())[name]
    assert model.container.format == 2
    assert model.predict(candidates=recorded["rows"]) == pytest.approx(recorded["p_click"], abs=1e-6)
