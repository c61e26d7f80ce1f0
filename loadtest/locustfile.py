"""Scenarios for locust, alone or as master and workers. docs/load-testing.md says how to run them.

From the root of a checkout:  locust -f loadtest/locustfile.py --host URL --model MODEL --scenario auction
"""

import argparse
import gc
import logging
import os
import random
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

import gevent
from gevent.event import Event
from locust import FastHttpUser, events, task
from locust.contrib.fasthttp import FastHttpSession
from locust.env import Environment
from locust.runners import WorkerRunner

from fmserve.errors import FmserveError, InputError
from fmserve.models.model import Model
from loadtest import traffic
from loadtest.options import MODEL, SCENARIO, SCENARIOS, SHARED, TOKEN_VARIABLE
from loadtest.processes import FMSERVE_COMMAND, output_of
from loadtest.rows import drawn_rows, logged_rows

KINDS = {"single": ("single",), "auction": ("auction",), "mix": ("single", "auction"), "models": ("models",)}
RELOAD = "reload"
HEADERS = {"Content-Type": "application/json"}
if callers_token := os.environ.get("FMSERVE_TOKEN"):
    HEADERS["Authorization"] = f"Bearer {callers_token}"
logger = logging.getLogger("loadtest")


@events.init_command_line_parser.add_listener
def add_options(parser: argparse.ArgumentParser, **_: Any) -> None:
    # Hidden from the web page, since a store's URL may hold a password and a path is not the page's to choose.
    MODEL.add_to(parser, include_in_web_ui=False, is_secret=True)
    SCENARIO.add_to(parser, choices=SCENARIOS, include_in_web_ui=False)
    for option in SHARED:
        option.add_to(parser, include_in_web_ui=False)


@cache
def _models(source: str, swap_with: str) -> list[Model]:
    if not source:
        raise InputError(f"give {MODEL.flag} or {MODEL.variable}: {MODEL.help}")
    return [traffic.read_model(source), *([traffic.read_model(source, swap_with)] if swap_with else [])]


@cache
def _named_models(source: str) -> dict[str, list[Model]]:
    return traffic.read_named_models(source)


@cache
def _requests(
    kind: str, source: str, swap_with: str, log: str, columns: str, candidates: int, ad_fields: str
) -> list[traffic.Request]:
    models = _models(source, swap_with)
    if log:
        rows = logged_rows(models[0], traffic.ROWS, Path(log), _names(columns) or None)
    else:
        rows = drawn_rows(models[0], traffic.ROWS)
    if kind == "single":
        return traffic.singles(models, rows)
    if kind == "models":
        models = [model for served in _named_models(source).values() for model in served]
    return traffic.auctions(models, rows, candidates, _names(ad_fields))


def _requests_by_kind(options: argparse.Namespace) -> dict[str, list[traffic.Request]]:
    settings = options.model, options.swap_with, options.log, options.columns, options.candidates, options.ad_fields
    return {kind: _requests(kind, *settings) for kind in KINDS[options.scenario]}


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


@events.init.add_listener
def prepare(environment: Environment, **_: Any) -> None:
    """Build the requests before the clock starts. A worker without --model waits for its master's options."""
    options, is_worker = environment.parsed_options, isinstance(environment.runner, WorkerRunner)
    try:
        if options.scenario not in SCENARIOS:
            raise InputError(f"a scenario is one of {', '.join(SCENARIOS)}, not {options.scenario!r}")
        if options.model or not is_worker:
            _requests_by_kind(options)
        if options.scenario == "mix" and not is_worker:
            Reloader(environment).listen()
    except (FmserveError, OSError) as error:
        sys.exit(f"error: {error}")
    # A full collection of Numba's objects would stall every user, and be counted against the server.
    gc.freeze()


class Caller(FastHttpUser):
    insecure = False
    network_timeout = connection_timeout = 10

    def on_start(self) -> None:
        self.requests = _requests_by_kind(self.environment.parsed_options)

    def wait_time(self) -> float:
        # Even waits would keep users that started together in step, and the load would come in bursts.
        return random.expovariate(self.environment.parsed_options.user_rate)

    @task
    def predict(self) -> None:
        kind = random.choice(list(self.requests))
        request = random.choice(self.requests[kind])
        body, find_fault = request.body, request.fault
        if kind == "models":
            names = list(_named_models(self.environment.parsed_options.model))
            body, find_fault = request.body_for(names), partial(request.fault_for, names)
        with self.client.post("/predict", body, name=kind, headers=HEADERS, catch_response=True) as reply:
            if fault := _refusal(reply) or find_fault(reply.content):
                reply.failure(fault)


def _refusal(reply: Any) -> str | None:
    if reply.status_code == 200:
        return None
    return f"status {reply.status_code}: {reply.text[:200]!r}" if reply.status_code else f"no reply: {reply.error!r}"


class Reloader:
    """Asks for a reload every few seconds, from the master alone. A store is changed only under --swap-with."""

    def __init__(self, environment: Environment) -> None:
        self.options = environment.parsed_options
        # Read now, so that the token never goes to a host that is typed into locust's web page.
        self.host = environment.host
        self.versions = [model.version for model in _models(self.options.model, self.options.swap_with)]
        self.stopping = Event()
        self.loop = gevent.spawn(lambda: None)
        if not (self.host and os.environ.get(TOKEN_VARIABLE)):
            raise InputError(f"the mix reloads the server, so give --host, and its admin token in {TOKEN_VARIABLE}")

    def listen(self) -> None:
        events.test_start.add_listener(self.start)
        events.test_stopping.add_listener(self.stop)

    def start(self, **_: Any) -> None:
        self.stopping.clear()
        self.loop = gevent.spawn(self.reload_until_stopped)

    def stop(self, **_: Any) -> None:
        self.stopping.set()
        self.loop.join()

    def reload_until_stopped(self) -> None:
        client = FastHttpSession(self.host, events.request, None, insecure=False)
        live = 0
        while not self.stopping.wait(self.options.reload_seconds):
            live = (live + 1) % len(self.versions)
            self.reload(client, self.versions[live])
        if live:
            self.reload(client, self.versions[0])

    def reload(self, client: FastHttpSession, version: str) -> None:
        if swapping := self.options.swap_with:
            output_of([*FMSERVE_COMMAND, "activate", version], FMSERVE_STORE=self.options.model)
        headers = {"Authorization": f"Bearer {os.environ[TOKEN_VARIABLE]}"}
        with client.post(
            "/admin/reload", name=RELOAD, headers=headers, catch_response=True, allow_redirects=False
        ) as reply:
            if fault := _refusal(reply):
                reply.failure(fault)
            elif swapping and version not in reply.text:
                reply.failure(f"{version} is live, but the reload answered {reply.text[:200]!r}")


@events.quitting.add_listener
def judge(environment: Environment, **_: Any) -> None:
    """Locust itself fails a run that had a failed request. This adds the latency goal, and a run that did nothing."""
    if isinstance(environment.runner, WorkerRunner):
        return
    options, faults = environment.parsed_options, []
    for kind in KINDS[options.scenario]:
        stats = environment.stats.get(kind, "POST")
        if not stats.num_requests:
            faults.append(f"no {kind} was sent")
        elif (p99 := stats.get_response_time_percentile(0.99)) > options.p99_ms:
            faults.append(f"the p99 of {kind} is {p99:g} ms, and the goal is {options.p99_ms:g}")
    if options.scenario == "mix" and not environment.stats.get(RELOAD, "POST").num_requests:
        faults.append("the run ended before its first reload")
    for fault in faults:
        logger.error(fault)
        environment.process_exit_code = 1
