"""`make loadtest`: run locust's scenarios for a bounded time, against a server of our own or a given host."""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from fmserve.cli.terminal import say
from fmserve.errors import InputError
from loadtest.options import MODEL, SCENARIO, SCENARIOS, SHARED, TOKEN_VARIABLE
from loadtest.processes import (
    FMSERVE_COMMAND,
    LOOPBACK,
    REPORTS,
    ROOT,
    exit_with,
    output_of,
    positive,
    running_fmserve,
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m loadtest.run",
        description="Load a server with locust, and check every reply. With no --host or --model, it serves the demo.",
    )
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(SCENARIOS)} (default: all)")
    add("--host", help="the URL of a running server, in place of one started here")
    MODEL.add_to(parser)
    add("--seconds", type=positive, default=10, help="the length of each scenario (default: 10)")
    add("--users", type=positive, default=20, help="callers, each on one connection (default: 20)")
    add("--workers", type=positive, default=1, help="of the server that is started here (default: 1)")
    add("--reports", type=Path, default=REPORTS, help="the folder for the HTML reports (default: reports)")
    for option in SHARED:
        option.add_to(parser)
    options = parser.parse_args()
    options.scenarios = options.scenarios or SCENARIOS
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(SCENARIOS)}")
    return options


@contextmanager
def own_server(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    """Serve from a scratch store that holds the model and a twin with another bias. Yields locust's settings."""
    from fmserve.models.model import Model
    from fmserve.store import open_store
    from loadtest.traffic import read_model

    with tempfile.TemporaryDirectory(prefix="fmserve-loadtest-") as folder:
        location, token = str(Path(folder, "store")), secrets.token_urlsafe()
        if not options.model:
            output_of([*FMSERVE_COMMAND, "demo", "--store", location])
        model = read_model(options.model or location)
        facts = json.loads(model.container.facts)
        twin = Model.of_family(
            *(model.family.name, model.w0 + 0.1, model.container.arrays, model.vocabulary),
            facts.get("family_settings"),
            link=model.link,
            normalize=model.normalize,
            negative_rate=model.negative_rate,
        )
        # The second name has the same two models the other way round, and a trial.
        for name, live, other in (("default", model, twin), ("second", twin, model)):
            with open_store(location, "models", name) as store:
                for each in (live, other):
                    with tempfile.TemporaryFile() as file:
                        each.write(file)
                        store.publish(file, each.version, negative_rate=each.negative_rate, activate=each is live)
                if name == "second":
                    store.start_trial(other.version, 0.5)
        settings = {
            TOKEN_VARIABLE: token,
            "FMSERVE_WORKERS": str(options.workers),
            "FMSERVE_LOG_DIR": str(Path(folder, "predictions")),
        }
        with running_fmserve(location, (), **settings) as server:
            yield {
                "LOCUST_HOST": f"http://{LOOPBACK}:{server.port}",
                MODEL.variable: location,
                "LOADTEST_SWAP_WITH": twin.version,
                TOKEN_VARIABLE: token,
            }


def given_server(options: argparse.Namespace) -> dict[str, str]:
    if not options.host.startswith(("http://", "https://")):
        raise InputError("--host is a URL that starts with http:// or https://")
    if not options.model:
        raise InputError(f"--host needs --model, to draw requests from and check replies by: {MODEL.help}")
    if "mix" in options.scenarios and not os.environ.get(TOKEN_VARIABLE):
        raise InputError(f"the mix reloads the server: set {TOKEN_VARIABLE}, or choose the scenarios `single auction`")
    return {"LOCUST_HOST": options.host.rstrip("/"), MODEL.variable: options.model}


def passes(scenario: str, options: argparse.Namespace, server: dict[str, str]) -> bool:
    # Settings travel as variables, so that no password or token shows in a list of processes.
    settings = {option.variable: str(getattr(options, option.name)) for option in SHARED}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, **settings, **server, SCENARIO.variable: scenario, "PYTHONPATH": path}
    report = options.reports / f"loadtest-{scenario}.html"
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "locust", "--locustfile", ROOT / "loadtest" / "locustfile.py", "--html", report]
    command += ["--users", options.users, "--spawn-rate", options.users, "--run-time", options.seconds]
    command += ["--headless", "--only-summary", "--loglevel", "WARNING"]
    passed = subprocess.run(list(map(str, command)), env=environment).returncode == 0
    say(f"{scenario}: {'passed' if passed else 'FAILED'}" + (f". The report is {report}" if report.exists() else ""))
    return passed


def main() -> bool:
    options = parse_options()
    options.reports.mkdir(parents=True, exist_ok=True)
    with nullcontext(given_server(options)) if options.host else own_server(options) as server:
        results = [passes(scenario, options, server) for scenario in options.scenarios]
    return all(results)


if __name__ == "__main__":
    exit_with(main)
