"""Every other family goes round the whole loop, on a server that began with an FM."""

import numpy as np
import pandas as pd
import pytest

import fmserve
from tests.cli.commands import printed_by, run
from tests.families import hashed_p_click, hashed_rows, random_ffm, random_hashed, random_network
from tests.server.stores import put_live
from tests.servers import Server
from tests.support import wait_until

CONTEXT = {"f0": "v1", "f1": "", "f2": "7.0", "n0": 0.5}
ADS = [{"id": f"ad{ad}", "f3": f"v{ad % 7}" if ad != 3 else "", "f4": f"v{ad // 7}"} for ad in range(40)]
ROWS = [{"f3": ad["f3"], "f4": ad["f4"]} for ad in ADS]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("families"), random_network()
    fmserve.publish(fmserve.Model.build(-1, network.w, network.V, network.vocabulary), folder / "store")
    fmserve.publish_catalog(fmserve.Catalog.of_records(ADS, "id"), folder / "store")
    with Server(folder / "store", "--log-dir", folder / "log") as running:
        running.folder = folder
        yield running


def go_round(server, live, challenger, tmp_path):
    """Gate one model, try the other beside it, and join what they served."""
    store, models, seen = server.folder / "store", {model.version: model for model in (live, challenger)}, set()
    log = pd.DataFrame({f"f{f}": np.random.default_rng(f).choice(["v1", "v2", "v3"], 3000) for f in range(5)})
    log["n0"] = 1
    log["click"] = np.random.default_rng(9).random(3000) < live.predict(candidates=log.to_dict("records"))
    log.to_csv(tmp_path / "gate.csv", index=False)
    live.save(tmp_path / "live.fm")
    run("publish", tmp_path / "live.fm", "--gate", tmp_path / "gate.csv", "--accept-shift", "--store", store)
    run("trial", fmserve.publish(challenger, store, activate=False), "--share", 0.5, "--store", store)
    server.reload()
    ids = [f"{live.version}-{unit}" for unit in range(30)]
    for id_ in ids:
        body = {"features": CONTEXT, "unit": id_}
        reply = server.predict(**body, ads=[ad["id"] for ad in ADS], id=id_)
        model = models[reply["version"]]
        expected = model.predict(CONTEXT, ROWS)
        assert reply["p_click"] == pytest.approx(expected, abs=1e-6)
        assert server.predict(**body, candidates=ROWS)["p_click"] == pytest.approx(expected, abs=1e-6)
        best = server.post("/rank", json=body | {"top": 5}).json()
        assert best["p_click"] == pytest.approx(np.sort(expected)[:-6:-1], abs=1e-6)
        explained = server.post("/explain", json=body | {"ad": "ad3"}).json()
        assert explained["p_click"] == pytest.approx(expected[3], abs=1e-6)
        values = {part["field"]: part["values"] for part in explained["fields"]}
        assert (values["f0"], values["f4"]) == (["v1"], ["v0"])
        assert model.family.name != "hashed" or [values[field] for field in ("f1", "f2", "f3")] == [[""], ["7.0"], [""]]
        assert server.post("/embed", json=body).status_code == (422 if model.family.name == "ffm" else 200)
        seen.add(reply["version"])
    assert seen == set(models)

    pd.DataFrame({"id": ids, "ad": "ad3", "click": [0, 1] * 15}).to_csv(tmp_path / "outcomes.csv", index=False)
    joined = tmp_path / "joined.parquet"

    def has_all():
        run("join", server.folder / "log", tmp_path / "outcomes.csv", "-o", joined, "--wait", 0)
        return len(pd.read_parquet(joined)) == len(ids)

    wait_until(has_all, "the log has every request")
    rows = pd.read_parquet(joined)
    for version, model in models.items():
        own, public = rows["_version"] == version, fmserve.Model(model.container)
        assert public.score(joined)[own] == pytest.approx(rows["_p_click"][own].tolist(), abs=1e-6)
        loss = -np.log(np.where(rows["click"], public.score(joined), 1 - public.score(joined))).mean()
        assert fmserve.evaluate(public, joined)["log_loss"] == pytest.approx(loss, abs=1e-4)
    run("trial", "--stop", "--store", store)
    return printed_by("inspect", store)


def test_a_network_and_a_field_aware_model(server, tmp_path):
    assert "network (DeepFM) with hidden layers of 24, 9" in go_round(server, random_network(), random_ffm(), tmp_path)


def test_a_dcn_v2_and_a_dcn(server, tmp_path):
    models = (random_network(pairs=False, cross=(kind, 3, ())) for kind in ("matrix", "vector"))
    assert "network (DCN-v2) with 3 cross layer(s) and hidden" in go_round(server, *models, tmp_path)


def test_two_hashed_models(server, tmp_path):
    assert "machine on hashed features" in go_round(server, random_hashed(11), random_hashed(500), tmp_path)


def test_ads_that_recur_still_collide_with_each_new_context(server):
    model, ads = random_hashed(11), [{name: row[name] for name in ("f3", "f4", "n1")} for row in hashed_rows(50)]
    put_live(model, server.folder / "store")
    assert server.reload() == model.version
    for row in hashed_rows(8, seed=1):
        context = {name: row[name] for name in ("f0", "f1", "f2", "n0")}
        expected = hashed_p_click(model, [context | ad for ad in ads])
        assert server.predict(features=context, candidates=ads)["p_click"] == pytest.approx(expected, abs=1e-8)
