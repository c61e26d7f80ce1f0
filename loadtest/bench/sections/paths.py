"""Python's `predict`, `/explain`, `/embed` and JSON tensors with spaces, each on small and large inputs."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

import fmserve
from loadtest.bench import encodings
from loadtest.bench.fields import plain_fields
from loadtest.bench.forms import PLAIN, TYPICAL
from loadtest.bench.peers.scorer import Scorer
from loadtest.bench.report import Comparison, comparisons
from loadtest.bench.rig import PEER_TOLERANCE, Rig
from loadtest.bench.sections import commands
from loadtest.bench.workloads import Market, Shape, Workload
from loadtest.processes import LoadTestError, Server

CONNECTIONS = 8  # Few enough that the largest requests do not queue until they are shed.


def measure(rig: Rig) -> Iterator[str]:
    for name in rig.choices.paths:
        yield PATHS[name](rig)


def _predict(rig: Rig) -> str:
    market = rig.market_of(TYPICAL)
    with mock.patch.dict(os.environ, PEER_WEIGHTS=str(rig.peer_weights(market))):
        scorers = fmserve.Model.load(rig.model_file(market)).predict, Scorer().score
    sizes = {
        "one row": (TYPICAL.singles(market, 2_000), 1.5),
        "100 candidates": (TYPICAL.auctions(market, 200), None),
        "10,000 candidates": (TYPICAL.auctions(market, 5, 10_000), None),
    }
    found = []
    for size, (workload, goal) in sizes.items():
        rows = [(request["features"], request.get("candidates")) for request in map(json.loads, workload.bodies)]
        for score in scorers:
            scores = [score(*row) for row in rows[: len(workload.answers)]]
            if not np.allclose(scores, workload.answers, rtol=0, atol=PEER_TOLERANCE):
                raise LoadTestError(f"{score.__qualname__} scored {size} wrongly")
        times = rig.interleaved(scorers, lambda score, rows=rows: _microseconds(score, rows, rig.seconds / 4))
        found.append(Comparison(size, *times.values(), goal))
    return comparisons("`model.predict`, µs", "dicts and NumPy", found)


def _microseconds(score: Callable[..., object], rows: list[tuple[Any, Any]], seconds: float) -> float:
    started, calls = time.thread_time(), 0
    while time.thread_time() < started + seconds:
        for row in rows:
            score(*row)
        calls += len(rows)
    return (time.thread_time() - started) / calls * 1e6


def _explain_and_embed(rig: Rig) -> str:
    """An explanation has a line for each pair of fields, so it cannot keep up with `/predict` on very many."""
    shapes = {
        Shape(2**14, plain_fields(8), 5): (6, 6),
        PLAIN.shape: (6, 6),
        Shape(2**18, plain_fields(150), 120): (None, 6),
    }
    found = []
    for shape, goals in shapes.items():
        market = Market(shape)
        predict = PLAIN.singles(market, 2_000)
        workloads = {path: replace(predict, path=path, answers=[]) for path in ("/explain", "/embed")}
        with rig.fmserve(rig.model_file(market)) as server:
            _check_explanation_and_vectors(server, market, predict)
            costs = _costs(rig, server, {**workloads, "/predict": predict})
        for path, goal in zip(workloads, goals, strict=True):
            found.append(Comparison(f"`{path}`, {len(shape.fields)} fields", costs[path], costs["/predict"], goal))
    return comparisons("A route, CPU µs", "`/predict`", found)


def _check_explanation_and_vectors(server: Server, market: Market, singles: Workload) -> None:
    body, rows = singles.bodies[0], market.draw(slice(None), len(singles.bodies))[0]
    vectors = [market.side(np.array([[row]]))[0][0] for row in rows]
    if not np.allclose(server.post("/explain", body)["p_click"], singles.answers[0]):
        raise LoadTestError("/explain gave a wrong score")
    if not np.allclose(server.post("/embed", body)["vectors"], vectors):
        raise LoadTestError("/embed gave wrong vectors")


def _tensors(rig: Rig) -> str:
    found = []
    with rig.fmserve() as server:
        for candidates in (2, 100, 2_000):
            auctions = PLAIN.auctions(rig.market, min(1_000, 100_000 // candidates), candidates)
            costs = _costs(rig, server, {has: encodings.as_json_tensors(auctions, has) for has in (True, False)})
            found.append(Comparison(f"{candidates:,} candidates", costs[True], costs[False], 1.3))
    return comparisons("JSON tensors from a default `json.dumps`, CPU µs", "without spaces", found)


def _costs(rig: Rig, server: Server, workloads: Mapping[Any, Workload]) -> dict[Any, list[float]]:
    for workload in workloads.values():
        rig.warm_up(server, workload)
    return rig.interleaved(
        workloads,
        lambda key: rig.generators.flat_out(server, workloads[key], rig.seconds, CONNECTIONS).cpu_microseconds,
    )


PATHS = {
    "predict": _predict,
    "explain": _explain_and_embed,
    "tensors": _tensors,
    "score": commands.score_and_evaluate,
    "publish": commands.publish,
    "compile": commands.first_compile,
}
