import os
import re
import subprocess
import sys

import numpy as np
import pytest

from fmserve.models.model import Model
from loadtest.processes import running_fmserve
from tests.support import ROOT, free_port

NAMES = [f"{field}={value}" for field in ("city", "hour", "site", "ad") for value in range(20)]
LOCUST = [sys.executable, "-m", "locust", "-f", "loadtest/locustfile.py", "--loglevel", "WARNING"]


def run(*arguments, command=(sys.executable, "-m", "loadtest.run"), **environment):
    result = subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env={**os.environ, **environment},
        timeout=240,
    )
    output = result.stdout + result.stderr
    assert "Traceback" not in output, output
    return result.returncode, output


def counts(output, name):
    """Requests and failures, from locust's summary."""
    return tuple(map(int, re.search(rf"POST +{name} +(\d+) +(\d+)\(", output).groups()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("model") / "model.fm"
    Model.build(-2, random.normal(0, 0.3, 80), random.normal(0, 0.3, (80, 4)), NAMES).save(path)
    return path


@pytest.fixture(scope="module")
def host(model):
    with running_fmserve(model) as server:
        yield f"http://127.0.0.1:{server.port}"


def test_the_mix_passes_while_models_are_swapped_and_so_do_several_models(model, tmp_path):
    timing = ["--seconds", 3, "--reload-seconds", 1, "--p99-ms", 60_000]
    status, output = run("mix", "models", "--model", model, "--users", 4, "--reports", tmp_path, *timing)
    assert status == 0, output
    for name in ("single", "auction", "reload", "models"):
        requests, failures = counts(output, name)
        assert requests >= 2
        assert failures == 0
    assert "<html" in (tmp_path / "loadtest-mix.html").read_text()


def test_failed_requests_fail_the_run(model, host, tmp_path):
    options = ["--seconds", 1, "--p99-ms", 60_000, "--reports", tmp_path]
    status, output = run("single", "--model", model, "--host", f"{host}/elsewhere", *options)
    assert status == 1
    assert "status 404" in output
    assert "single: FAILED" in output


def test_a_master_fails_the_run_when_its_worker_misses_the_goal(model, host, tmp_path):
    log, port = tmp_path / "clicks.csv", str(free_port())
    log.write_text("click,city,ad\n1,3,7\n0,4,unseen\n")
    settings = {"LOADTEST_MODEL": str(model), "LOADTEST_SCENARIO": "auction", "LOADTEST_LOG": str(log)}
    options = ["--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", port, "--expect-workers", 1]
    options += ["--headless", "--only-summary", "--host", host, "--run-time", 3, "--p99-ms", -1]
    command = [*LOCUST, "--worker", "--master-host", "127.0.0.1", "--master-port", port]
    with subprocess.Popen(command, cwd=ROOT, env={**os.environ, **settings}) as worker:
        try:
            status, output = run(*options, command=LOCUST, **settings)
        finally:
            worker.kill()
    requests, failures = counts(output, "auction")
    assert (status, failures) == (1, 0)
    assert requests > 0
    assert "the p99 of auction is" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["single"], "--host needs --model"), (["--model", "model.fm"], "set FMSERVE_ADMIN_TOKEN")],
)
def test_a_given_host_says_what_it_lacks(arguments, message, host, tmp_path):
    status, output = run(*arguments, "--host", host, "--reports", tmp_path, FMSERVE_ADMIN_TOKEN="")
    assert status == 1
    assert message in output
