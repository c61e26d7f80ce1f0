"""A network and a field-aware model go round the whole loop, on a server that began with an FM."""

import numpy as np
import pandas as pd
import pytest

import fmserve
from tests.cli.commands import printed_by, run
from tests.families import random_ffm, random_network
from tests.servers import Server

CONTEXT = {"f0": "v1", "f1": ["v2", "v3"], "f2": "v4"}
ADS = [{"id": f"ad{ad}", "f3": f"v{ad % 7}", "f4": f"v{ad // 7}"} for ad in range(40)]


def rows_of(ads):
    return [{"f3": ad["f3"], "f4": ad["f4"]} for ad in ads]


def test_the_loop_works_for_every_family(tmp_path):
    store, network, ffm = tmp_path / "store", random_network(numbers=0), random_ffm()
    fmserve.publish(fmserve.Model.build(-1, network.w, network.V, network.vocabulary), store)
    fmserve.publish_catalog(fmserve.Catalog.of_records(ADS, "id"), store)
    log = pd.DataFrame({f"f{f}": np.random.default_rng(f).choice(["v1", "v2", "v3"], 3000) for f in range(5)})
    log["click"] = np.random.default_rng(9).random(3000) < network.predict(candidates=log.to_dict("records"))
    log.to_csv(tmp_path / "gate.csv", index=False)
    network.save(tmp_path / "network.fm")

    with Server(store, "--log-dir", tmp_path / "log") as server:
        run("publish", tmp_path / "network.fm", "--gate", tmp_path / "gate.csv", "--store", store)
        run("trial", fmserve.publish(ffm, store, activate=False), "--share", 0.5, "--store", store)
        server.reload()
        models, seen = {model.version: model for model in (network, ffm)}, set()
        for unit in range(40):
            body = {"features": CONTEXT, "unit": str(unit)}
            reply = server.predict(**body, ads=[ad["id"] for ad in ADS], id=str(unit))
            expected = models[reply["version"]].predict(CONTEXT, rows_of(ADS))
            assert reply["p_click"] == pytest.approx(expected, abs=1e-6)
            assert server.post("/rank", json=body | {"top": 1}).json()["ads"] == [ADS[expected.argmax()]["id"]]
            explained = server.post("/explain", json=body | {"ad": "ad8"}).json()
            assert explained["p_click"] == pytest.approx(expected[8], abs=1e-6)
            assert {part["field"]: part["values"] for part in explained["fields"]}["f4"] == ["v1"]
            assert server.post("/embed", json=body).status_code == (422 if reply["version"] == ffm.version else 200)
            seen.add(reply["version"])
        assert seen == set(models)

    pd.DataFrame({"id": range(40), "ad": "ad3", "click": [0, 1] * 20}).to_csv(tmp_path / "outcomes.csv", index=False)
    run("join", tmp_path / "log", tmp_path / "outcomes.csv", "-o", tmp_path / "joined.parquet", "--wait", 0)
    joined = pd.read_parquet(tmp_path / "joined.parquet")
    for version, model in models.items():
        rows = joined[joined["_version"] == version]
        assert fmserve.Model(model.container).score(rows) == pytest.approx(rows["_p_click"].tolist(), abs=1e-6)
    assert "network (DeepFM) with hidden layers of 24, 9" in printed_by("inspect", store)
