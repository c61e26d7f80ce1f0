"""What can be checked of the image, the Compose file and the Kubernetes example without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import typer
import yaml

from fmserve.cli.main import app
from fmserve.server.http.transport.server import FINISH_SECONDS
from fmserve.server.ports import listen
from fmserve.serving.settings import Settings
from tests.support import ROOT, need_program

DOCKERFILE = (ROOT / "Dockerfile").read_text()


@pytest.mark.parametrize("name", ["Dockerfile", "docker-compose.yml", "deploy/kubernetes.yml"])
def test_every_variable_is_a_setting(name):
    variables = {found.lower() for found in re.findall(r"FMSERVE_(\w+)", (ROOT / name).read_text())}
    assert variables
    assert variables <= set(Settings.model_fields)


def test_the_build_context_holds_just_what_is_copied():
    copies = [line.split()[1:-1] for line in DOCKERFILE.splitlines() if re.match("COPY (?!--from)", line)]
    sources = {word for words in copies for word in words if not word.startswith("--")}
    assert sources == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in sources)


def test_the_modules_that_the_build_compiles_exist():
    modules = ", ".join(re.findall(r'"import (fmserve.*?)[;"]', DOCKERFILE)).split(", ")
    assert all((ROOT / "app" / f"{module.replace('.', '/')}.py").is_file() for module in modules)


def test_compose_by_default_opens_only_the_server_and_publishes_no_demo():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert {name for name, service in services.items() if "profiles" not in service} == {"fmserve", "redis"}
    assert "ports" not in services["redis"]
    assert all(service["read_only"] for service in services.values())
    grace = int(services["fmserve"]["stop_grace_period"].removesuffix("s"))
    assert grace > Settings.model_fields["drain_seconds"].default + FINISH_SECONDS


def test_compose_accepts_the_file():
    has_plugin = shutil.which("docker") and not subprocess.run(["docker", "compose"], capture_output=True).returncode
    compose = ["docker", "compose"] if has_plugin else [need_program("docker-compose", "docker-compose, 2 or later")]
    command = [*compose, "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FMSERVE_")}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("token", ["FMSERVE_TOKEN", "FMSERVE_ADMIN_TOKEN"])
def test_each_token_reaches_the_server_and_its_load_test(token):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert {services[name]["environment"].get(token) for name in ("fmserve", "locust-worker")} == {f"${{{token}:-}}"}
    deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yml").read_text())
    assert token in [variable["name"] for variable in deployment["spec"]["template"]["spec"]["containers"][0]["env"]]


def test_the_hourly_jobs_give_retrain_what_it_needs_in_an_image_that_has_the_extra():
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["retrain"]
    assert f"COPY --from=build-{service['build']['target']}" in DOCKERFILE
    *_, job = yaml.safe_load_all((ROOT / "deploy/kubernetes.yml").read_text())
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert set(re.findall(r"\$\((\w+)\)", str(container["args"]))) <= {
        variable["name"] for variable in container["env"]
    }

    script = 'fmserve() { echo "$@"; return 1; }; sleep() { exit 0; }\n' + service["command"][0].replace("$$", "$")
    environment = {"FMSERVE_LOG_DIR": "/predictions", "RETRAIN_WAIT": "1h"}
    in_compose = subprocess.check_output(["/bin/sh", "-c", script], env=environment, text=True).split()
    for name, *arguments in (container["args"], in_compose):
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        assert (name, len(given["shown"]), len(given["clicks"]), given["wait"]) == ("retrain", 1, 1, "1h")
    assert "keeps a log" in subprocess.run(["/bin/sh", "-c", script], env={}, capture_output=True, text=True).stderr


def test_a_pod_is_given_time_to_drain():
    deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    settings = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
    assert pod["terminationGracePeriodSeconds"] > int(settings["FMSERVE_DRAIN_SECONDS"]) + FINISH_SECONDS


def test_a_pod_may_write_to_a_persistent_volume_and_outlasts_a_load_balancers_connections():
    deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yml").read_text())
    context = deployment["spec"]["template"]["spec"]["securityContext"]
    assert context["fsGroup"] == context["runAsGroup"]
    assert Settings.model_fields["idle_seconds"].default > 600  # Google's.


@pytest.mark.parametrize(("host", "loopback"), [("0.0.0.0", "127.0.0.1"), ("::", "::1"), ("127.0.0.2", "127.0.0.2")])
def test_the_health_check_asks_where_the_server_listens(host, loopback):
    with listen(loopback, 0, None) as listener:
        listener.settimeout(60)
        environment = os.environ | {"FMSERVE_HOST": host, "FMSERVE_PORT": str(listener.getsockname()[1])}
        for status, code in ((200, 0), (503, 1)):
            command = [sys.executable, "-I", "-S", ROOT / "deploy/health-check.py"]
            with subprocess.Popen(command, env=environment) as check, listener.accept()[0] as connection:
                assert connection.recv(1000).startswith(b"GET /health/ready ")
                connection.sendall(b"HTTP/1.1 %d X\r\ncontent-length: 0\r\n\r\n" % status)
            assert check.returncode == code


def test_kernels_are_copied_once_for_each_image_and_the_command_runs_in_any_case(tmp_path):
    for folder in "bin", "kernels":
        (tmp_path / folder).mkdir()
    script = shutil.copy(ROOT / "deploy/with-kernels", tmp_path / "bin")
    cached = tmp_path / "cache/kernels/score"

    def start(image, cache=cached.parent):
        for name in "kernels.id", "kernels/score":
            (tmp_path / name).write_text(image)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        result = subprocess.run(["sh", script, "echo", "a  b"], env=environment, capture_output=True, text=True)
        assert result.stdout == "a  b\n"
        return result.stderr

    assert (start("first"), cached.read_text()) == ("", "first")
    cached.write_text("compiled here")
    assert (start("first"), cached.read_text()) == ("", "compiled here")
    assert (start("second"), cached.read_text()) == ("", "second")
    assert "mount a volume" in start("second", cache=cached / "not a folder")
