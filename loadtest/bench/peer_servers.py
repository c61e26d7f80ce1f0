"""How each peer is installed and started."""

import os
import shutil
import sys
import sysconfig
from contextlib import AbstractContextManager
from pathlib import Path

from fmserve.cli.terminal import say
from loadtest.bench.workloads import Workload
from loadtest.processes import LOOPBACK, ROOT, Command, Server, free_port, output_of, running

FLOOR, TRITON, MLSERVER, FASTAPI = "floor", "triton", "mlserver", "fastapi"
MOSEC = "mosec-1"  # Without batching.
PEERS = (MOSEC, "mosec-4", "mosec-32", TRITON, MLSERVER, FASTAPI, FLOOR)
PACKAGE = "loadtest.bench.peers"
SOURCES = Path(__file__).parent / "peers"
# Each environment's requirements. Triton needs an older NumPy than the others have.
PEERS_ENVIRONMENT, TRITON_ENVIRONMENT = ROOT / ".venv-peers", ROOT / ".venv-triton"
REQUIREMENTS = {
    PEERS_ENVIRONMENT: SOURCES / "requirements.txt",
    TRITON_ENVIRONMENT: SOURCES / "triton-requirements.txt",
}
# mosec's worker takes a short read of its socket for a whole one. So sooner or later it hangs if a batch does not fit
# in the socket's buffer, which is 208 KiB on Linux, with its overhead.
MOSEC_BATCH_BYTES = 180_000
UVICORN_OPTIONS = (
    *("--loop", "uvloop", "--http", "httptools", "--lifespan", "off", "--timeout-keep-alive", 120),
    *("--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header"),
)


def running_peer(
    name: str, weights: Path, launcher: Command, scorer: str = "scorer:Scorer"
) -> AbstractContextManager[Server]:
    """`scorer` is the class in `peers/` that mosec calls."""
    port = free_port()
    settings = {"PEER_WEIGHTS": str(weights), "PEER_SCORER": f"{PACKAGE}.{scorer}"}
    ready_path = None
    command: Command
    if name == FLOOR:
        command = [sys.executable, "-m", f"{PACKAGE}.floor", LOOPBACK, port]
    elif name == FASTAPI:
        app = f"{PACKAGE}.plain_fastapi:app"
        command = [sys.executable, "-m", "uvicorn", app, "--host", LOOPBACK, "--port", port, *UVICORN_OPTIONS]
    elif name == TRITON:
        command, of_triton = _triton(port, weights.parent / f"triton-{port}")
        settings |= of_triton
        ready_path = "/v2/models/default/ready"
    elif name == MLSERVER:
        command = [installed("mlserver"), "start", weights.parent]
        settings |= _mlserver_settings(port, weights.parent)
        ready_path = "/v2/models/default/ready"
    else:
        # mosec opens its port before its worker is ready, so the first request needs a long time-out.
        options: Command = ("--address", LOOPBACK, "--port", port, "--timeout", 60_000, "--log-level", "error")
        command = [
            installed("python"),
            "-m",
            f"{PACKAGE}.mosec_server",
            "--path",
            weights.parent / str(port),
            *options,
        ]
        settings["PEER_BATCH"] = str(mosec_batch(name))
    return running(name, [*launcher, *command], port, ready_path, settings)


def mosec_batch(name: str) -> int:
    """The most requests in a batch of this server, or 0 if it is no mosec."""
    size = name.removeprefix("mosec-")
    return int(size) if size != name and size.isdecimal() else 0


def can_take(name: str, workload: Workload) -> bool:
    return mosec_batch(name) * max(map(len, workload.bodies)) <= MOSEC_BATCH_BYTES


def pinned_versions() -> list[str]:
    lines = [line for path in REQUIREMENTS.values() for line in path.read_text().splitlines()]
    return [
        line.replace("==", " ") for line in lines if line.startswith(("mosec", "mlserver", "onnxruntime", "nvidia"))
    ]


def _triton(port: int, scratch: Path) -> tuple[Command, dict[str, str]]:
    """The command and the variables for the server inside PyTriton. HTTP on loopback is its only port."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    packages = installed("python", TRITON_ENVIRONMENT).parents[1] / "lib" / f"python{python}" / "site-packages"
    triton, model, backend = packages / "pytriton" / "tritonserver", scratch / "models" / "default", scratch / "python"
    (model / "1").mkdir(parents=True)
    shutil.copyfile(SOURCES / "triton_config.pbtxt", model / "config.pbtxt")
    shutil.copyfile(SOURCES / "triton_model.py", model / "1" / "model.py")
    # The backend comes with a program for each version of Python, and needs the right one beside it.
    backend.mkdir()
    for folder in (triton / "backends" / "python", triton / "python_backend_stubs" / python):
        for file in folder.iterdir():
            (backend / file.name).symlink_to(file)
    command = [
        triton / "bin" / "tritonserver",
        *(f"--model-repository={model.parent}", f"--backend-directory={scratch}", "--log-info=false"),
        *(f"--http-address={LOOPBACK}", f"--http-port={port}", "--http-thread-count=1"),
        *("--allow-grpc=false", "--allow-metrics=false", "--allow-sagemaker=false", "--allow-vertex-ai=false"),
    ]
    # The backend takes its environment from the first Python on the PATH, and ignores PYTHONPATH.
    (model / "1" / "loadtest").symlink_to(ROOT / "loadtest")
    path = os.pathsep.join([str(TRITON_ENVIRONMENT / "bin"), os.environ["PATH"]])
    return command, {"PATH": path, "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}


def _mlserver_settings(port: int, scratch: Path) -> dict[str, str]:
    return {
        "MLSERVER_MODEL_NAME": "default",
        "MLSERVER_MODEL_IMPLEMENTATION": f"{PACKAGE}.mlserver_model.Clicks",
        "MLSERVER_HOST": LOOPBACK,
        "MLSERVER_HTTP_PORT": str(port),
        "MLSERVER_GRPC_PORT": str(free_port()),
        "MLSERVER_METRICS_ENDPOINT": "",
        "MLSERVER_PARALLEL_WORKERS": "0",
        "MLSERVER_DEBUG": "false",
        "MLSERVER_GZIP_ENABLED": "false",
        "MLSERVER_METRICS_DIR": str(scratch / "mlserver-metrics"),
        "MLSERVER_ENVIRONMENTS_DIR": str(scratch / "mlserver-environments"),
    }


def installed(program: str, environment: Path = PEERS_ENVIRONMENT) -> Path:
    """A program of a peers' environment, which is made anew whenever its requirements have changed."""
    receipt, requirements = environment / "requirements.txt", REQUIREMENTS[environment]
    if not receipt.exists() or receipt.read_text() != requirements.read_text():
        say(f"Installing peers in {environment.name}")
        output_of([sys.executable, "-m", "venv", "--clear", environment.resolve()])
        output_of([environment / "bin" / "pip", "install", "--requirement", requirements])
        shutil.copyfile(requirements, receipt)
    return environment / "bin" / program
