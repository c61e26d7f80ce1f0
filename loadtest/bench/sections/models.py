"""What further models cost, when they are only loaded and when a request names two; and what a token costs."""

import copy
import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fmserve import publish
from loadtest.bench.generators import Throughput
from loadtest.bench.report import Target, ratios, spread, table, verdicts
from loadtest.bench.rig import OUR_TOLERANCE, Rig
from loadtest.bench.workloads import Workload
from loadtest.processes import LoadTestError, Server

TOKEN = "a-token-of-an-ordinary-length-0123456789"
BIAS_SHIFTS = {"default": 0, "cvr": -2, "spare": 1}  # Each is a file of its own, so they share no memory.
ONE, THREE, BOTH, GUARDED = "one model", "three loaded", "two of three in a request", "one model and a token"


def measure(rig: Rig) -> Iterator[str]:
    store = rig.folder / "three-models"
    for name, shift in BIAS_SHIFTS.items():
        market = copy.copy(rig.market)
        market.w0 += shift
        publish(market.model(), store, name=name)

    rows, targets = [], []
    with rig.fmserve() as one, rig.fmserve(store) as three, rig.fmserve(FMSERVE_TOKEN=TOKEN) as guarded:
        for workload in (rig.single, rig.auction):
            rig.warm_up(one, workload)
            rig.warm_up(three, workload)
            with_token = replace(workload, headers=[{"Authorization": f"Bearer {TOKEN}"}])
            rig.warm_up(guarded, with_token)
            cases = {
                THREE: (three, workload),
                ONE: (one, workload),
                GUARDED: (guarded, with_token),
                BOTH: (three, _with_two_models(workload, three)),
            }
            rounds = _rounds(rig, cases)
            rates = {case: [run.rate for run in runs] for case, runs in rounds.items()}
            rows += [
                [workload.name, case, spread(rates[case]), spread(run.cpu_microseconds for run in runs)]
                for case, runs in rounds.items()
            ]
            targets += [
                Target(f"{workload.name}: time with {case}, against {ONE}", ratios(rates[ONE], rates[case]), "≤", goal)
                for case, goal in ((THREE, 1.03), (BOTH, 1.7), (GUARDED, 1.03))
            ]
    yield table(["Workload", "With", "Requests a second", "CPU µs a request"], rows)
    yield verdicts(targets)


def _rounds(rig: Rig, cases: dict[str, tuple[Server, Workload]]) -> dict[str, list[Throughput]]:
    return rig.interleaved(cases, lambda case: rig.generators.flat_out(*cases[case], rig.seconds))


def _with_two_models(workload: Workload, server: Server) -> Workload:
    """Having checked both models' scores."""
    names = ["default", "cvr"]
    bodies = [b'{"models":%s,%s' % (json.dumps(names).encode(), body[1:]) for body in workload.bodies]
    for body, p_click in zip(bodies, workload.answers, strict=False):
        replies = server.post(workload.path, body)["models"]
        for name in names:
            odds = p_click / (1 - p_click) * np.exp(BIAS_SHIFTS[name])
            if not np.allclose(replies[name]["p_click"], odds / (1 + odds), rtol=0, atol=OUR_TOLERANCE):
                raise LoadTestError(f"{name} scored {workload.name} wrongly beside another model")
    return replace(workload, bodies=bodies, answers=[])
