"""How each peer is installed and started. docs/performance.md says what other settings were tried."""

import shutil
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from fmserve.cli.terminal import say
from loadtest.processes import LOOPBACK, ROOT, Command, Server, free_port, output_of, running

FLOOR, FASTAPI, MOSEC, MOSEC_BATCHING, MLSERVER = PEERS = ("floor", "fastapi", "mosec", "mosec-batching", "mlserver")
PACKAGE = "loadtest.bench.peers"
ENVIRONMENT = ROOT / ".venv-peers"
REQUIREMENTS = Path(__file__).parent / "peers" / "requirements.txt"
# Half of the connections, so that one batch fills while another is scored.
MOSEC_BATCH = 16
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
    if name in (FLOOR, FASTAPI):
        app = f"{PACKAGE}.{'floor' if name == FLOOR else 'plain_fastapi'}:app"
        command = [sys.executable, "-m", "uvicorn", app, "--host", LOOPBACK, "--port", port, *UVICORN_OPTIONS]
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
        settings["PEER_BATCH"] = str(MOSEC_BATCH if name == MOSEC_BATCHING else 1)
    return running(name, [*launcher, *command], port, ready_path, settings)


def pinned_versions() -> list[str]:
    lines = REQUIREMENTS.read_text().splitlines()
    return [line.replace("==", " ") for line in lines if line.startswith(("mosec", "mlserver", "onnxruntime"))]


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


def installed(program: str) -> Path:
    """A program of the peers' environment, which is made anew whenever the requirements have changed."""
    receipt = ENVIRONMENT / REQUIREMENTS.name
    if not receipt.exists() or receipt.read_text() != REQUIREMENTS.read_text():
        say(f"Installing the peers in {ENVIRONMENT.name}")
        output_of([sys.executable, "-m", "venv", "--clear", ENVIRONMENT])
        output_of([ENVIRONMENT / "bin" / "pip", "install", "--requirement", REQUIREMENTS])
        shutil.copyfile(REQUIREMENTS, receipt)
    return ENVIRONMENT / "bin" / program
