import json
import os
import subprocess

import numpy as np
import pytest

from fmserve.store import open_store
from tests import plain
from tests.features.test_tensors import request_of
from tests.server.stores import put, put_live
from tests.servers import Server
from tests.support import ROOT, need_program, run_fmserve

MODEL, LIVE, CHALLENGER = (plain.make_model(seed) for seed in range(3))
TOKEN = "a-callers-token"
INFER = "/v2/models/default/infer"
COUNT = 20
COLUMNS = {
    "city": (["上海"], "object"),
    "mobile": ([True], "bool"),
    "slot": (list(range(-3, COUNT - 3)), "int64"),
    "age": ([index / 10 for index in range(COUNT)], "float32"),
    "标签": ([["x", "y" * (index % 2)] for index in range(COUNT)], "object"),
}
AS_JSON = {
    "features": {name: values[0] for name, (values, _) in COLUMNS.items() if len(values) == 1},
    "candidates": {name: values for name, (values, _) in COLUMNS.items() if len(values) > 1},
}
SLOT = {"name": "slot", "shape": [2], "datatype": "INT32", "data": [7, 0]}
OUTPUT = {"name": "p_click", "parameters": {"content_type": "np"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inference")
    put_live(MODEL, folder / "store")
    put_live(LIVE, folder / "store", "cvr")
    with open_store(str(folder / "store"), "models", "cvr") as store:
        put(CHALLENGER, store, activate=False)
        store.start_trial(CHALLENGER.version, 0.5)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder / "store", token=TOKEN) as running:
        running.client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield running


def post_binary(server, arrays, **rest):
    body, length = request_of([(name, array, True) for name, array in arrays.items()], **rest)
    return server.post(INFER, content=body, headers={"Inference-Header-Content-Length": str(length)})


def test_tritons_and_kserves_clients_get_the_scores_of_predict(server):
    python = need_program(ROOT / ".venv-clients/bin/python", "make .venv-clients/installed")
    command = [
        python,
        ROOT / "tests/clients/calls.py",
        f"127.0.0.1:{server.port}",
        TOKEN,
        MODEL.version,
        json.dumps(COLUMNS),
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, env={"PATH": os.environ["PATH"]})
    assert result.returncode == 0, result.stderr
    triton, kserve = json.loads(result.stdout.splitlines()[-1]).values()
    expected = server.predict(**AS_JSON)["p_click"]
    assert len(set(expected)) > 5
    assert (triton["scores"], kserve["scores"]) == ([expected] * 4, [expected] * 2)
    assert triton["ready"] == kserve["ready"] == [True, True, True, False]
    assert triton["unknown"] == ["404", "there is no model 'other'. The models are 'cvr', 'default'"]
    assert "binary_tensor_data" in triton["server"]["extensions"]
    assert triton["metadata"]["versions"] == [MODEL.version]
    assert [tensor["datatype"] for tensor in triton["metadata"]["inputs"]] == ["BYTES"] * 4 + ["FP64"] * 2
    assert [tensor["name"] for tensor in triton["config"]["input"]] == plain.FIELDS


def test_a_reply_names_its_request_its_version_and_what_was_ignored(server):
    before = server.metric("fmserve_requests_total", route="/v2/models/{model}/infer", status="200")
    reply = server.post(INFER, json={"id": "a", "inputs": [SLOT, SLOT | {"name": "new"}], "outputs": [OUTPUT]}).json()
    p_click = MODEL.predict(candidates={"slot": SLOT["data"]}).tolist()
    assert reply == {
        "model_name": "default",
        "model_version": MODEL.version,
        "id": "a",
        "outputs": [{"name": "p_click", "datatype": "FP64", "shape": [2], "data": p_click}],
        "parameters": {"ignored": "new"},
    }
    assert server.metric("fmserve_requests_total", route="/v2/models/{model}/infer", status="200") == before + 1


def test_a_unit_gets_the_side_that_predict_gives_it_unless_the_path_names_a_version(server):
    def version(path, unit):
        return server.post(path, json={"inputs": [SLOT], "parameters": {"unit": unit}}).json()["model_version"]

    sides = [server.predict(features={}, model="cvr", unit=unit)["version"] for unit in range(30)]
    assert [version("/v2/models/cvr/infer", unit) for unit in range(30)] == sides
    assert server.get("/v2/models/cvr").json()["versions"] == [LIVE.version, CHALLENGER.version]
    for chosen, query in ((LIVE.version, ""), (CHALLENGER.version, ""), (CHALLENGER.version, "?a=1")):
        assert {version(f"/v2/models/cvr/versions/{chosen}/infer{query}", unit) for unit in range(10)} == {chosen}


def test_a_request_whose_json_outgrows_its_body_is_scored(server):
    reply = post_binary(server, {"slot": np.full((10_000, 30), 7, np.int8)})
    assert reply.json()["outputs"][0]["data"] == MODEL.predict({"slot": [7] * 30}).tolist() * 10_000


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "message"),
    [
        (INFER, {"inputs": [SLOT | {"shape": [3]}]}, {}, 400, "input 'slot': the shape [3] needs 3 values, not 2"),
        (INFER, {"inputs": [SLOT | {"datatype": "BYTES"}]}, {}, 400, "does not fit its datatype"),
        (INFER, {"inputs": [SLOT | {"shape": [10_001]}]}, {}, 413, "past the limit"),
        (
            INFER,
            {"inputs": [SLOT | {"name": "price", "data": [1, 2**30]}]},
            {},
            400,
            "input 'price', row 1: the number",
        ),
        (INFER, {"inputs": [SLOT | {"name": "new"}]}, {}, 400, "none of these fields: 'new'"),
        (INFER, {"inputs": [SLOT], "outputs": [{"name": "y"}]}, {}, 400, "the only output is 'p_click'"),
        (
            INFER,
            {"inputs": [SLOT], "outputs": [OUTPUT | {"parameters": {"classification": 2}}]},
            {},
            400,
            "parameter 'classification' is not served",
        ),
        (INFER, {"inputs": [SLOT], "id": "a" * 300}, {}, 413, "256 characters"),
        (INFER, {"features": {}}, {}, 400, "unknown field `features`"),
        (INFER, {"inputs": [SLOT]}, {"Inference-Header-Content-Length": "999"}, 400, "must be a count of bytes"),
        (INFER, {"inputs": [SLOT]}, {"X-Deadline-Ms": "0"}, 503, "deadline"),
        (INFER, {"inputs": [SLOT]}, {"Authorization": "Bearer wrong"}, 401, "FMSERVE_TOKEN"),
        ("/v2/models/default/versions/1/infer", {"inputs": [SLOT]}, {}, 404, f"'default' has '{MODEL.version}'"),
        ("/v2/repository/index", {}, {}, 404, "Not Found"),
    ],
)
def test_errors_have_the_protocols_form(server, path, body, headers, status, message):
    reply = server.post(path, json=body, headers=headers)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert message in reply.json()["error"]


def test_a_logged_request_is_joined_by_its_id(folder):
    with Server(folder / "store", "--log-dir", folder / "log") as server:
        arrays = {name: np.array(*column) for name, column in COLUMNS.items()}
        p_click = post_binary(server, arrays, id="auction-9").json()["outputs"][0]["data"]
        server.process.terminate()
        server.process.wait(60)
    (folder / "shown.csv").write_text("id,candidate,click\nauction-9,1,1\nauction-9,10,0\n")
    run_fmserve("join", "log", "shown.csv", "-o", "joined.parquet", "--wait", "0s", cwd=folder)
    scored = MODEL.score(folder / "joined.parquet")
    assert sorted(scored) == pytest.approx(sorted([p_click[1], p_click[10]]), abs=1e-12)
