"""`make examples`: each caller is compiled, and run against a real server that answers, refuses, hangs and is gone."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.servers import Server
from tests.support import free_port, need_program, run_fmserve

HERE = Path(__file__).parent
GSON = os.environ.get("GSON_JAR", "/usr/share/java/gson.jar")
TOKEN = "a-callers-token"
FALLBACK = ("fallback", [0.001] * 3)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    run_fmserve("demo", cwd=(folder := tmp_path_factory.mktemp("demo")))
    with Server(folder / "model_store", token=TOKEN) as running:
        yield running


@pytest.fixture(scope="module", params=["go", "java"])
def command(request, tmp_path_factory):
    built = tmp_path_factory.mktemp(request.param)
    if request.param == "go":
        subprocess.run(
            [need_program("go", "golang-go"), "build", "-o", built / "caller", HERE / "go/main.go"], check=True
        )
        return [built / "caller"]
    javac = need_program("javac", "default-jdk-headless")
    subprocess.run([javac, "-cp", GSON, "-d", built, HERE / "java/Caller.java"], check=True)
    return ["java", "-cp", f"{GSON}:{built}", "Caller"]


def call(command, url, token=TOKEN, budget_ms=30_000):
    """Each auction's version and rates."""
    output = subprocess.check_output(
        [*command, url, str(budget_ms)], env=os.environ | {"FMSERVE_TOKEN": token}, text=True, timeout=60
    )
    lines = [line.replace(",", "").split(" ", 1) for line in output.splitlines()]
    return [(version, json.loads(rates.replace(" ", ","))) for version, rates in lines]


def test_it_gets_the_servers_scores_and_falls_back_for_an_unknown_ad(command, server):
    auction = {"features": {"occupation": "student", "city": "Shanghai", "age": 21}, "ads": ["disney", "loans"]}
    reply = server.post("/predict", json=auction, headers={"Authorization": f"Bearer {TOKEN}"}).json()
    assert call(command, server.url) == [(reply["version"], [*reply["p_click"], 0.001])] * 5


def test_it_falls_back_if_the_server_refuses_hangs_or_is_gone(command, server):
    assert call(command, server.url, token="wrong") == [FALLBACK] * 5
    assert call(command, f"http://127.0.0.1:{free_port()}") == [FALLBACK] * 5
    (worker,) = server.workers
    worker.suspend()
    try:
        assert call(command, server.url, budget_ms=100) == [FALLBACK] * 5
    finally:
        worker.resume()
