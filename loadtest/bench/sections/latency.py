"""The p99 against offered load, for the typical form."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from loadtest.bench.forms import TYPICAL
from loadtest.bench.generators import Phase
from loadtest.bench.rig import FMSERVE, Rig
from loadtest.bench.sections import peers
from loadtest.bench.workloads import Floats
from loadtest.processes import LoadTestError

SHARES = (0.25, 0.5, 0.75, 0.9)  # Of each server's own capacity.
CONNECTIONS = 64
LEAST_ROUNDS = 3
PLOT = "latency.png"

Curves = dict[str, Floats]  # By server: [rounds, shares, (the rate, the p99 in ms)].


def measure(rig: Rig) -> Iterator[str]:
    if rig.rounds < LEAST_ROUNDS:
        raise LoadTestError(f"one run's p99 is mostly noise, so the plot needs --rounds {LEAST_ROUNDS} or more")
    with ExitStack() as stack:
        runs = peers.start(rig, [TYPICAL], stack)

        def curve(key: tuple[str, str]) -> list[tuple[float, float]]:
            workload, server = runs[key]
            rates = np.multiply(SHARES, rig.generators.flat_out(server, workload, 1).rate).tolist()
            traces = [
                rig.generators.paced(server, workload, [Phase(rate, rig.seconds / 2)], CONNECTIONS) for rate in rates
            ]
            return [(rate, trace.latency_ms(99)) for rate, trace in zip(rates, traces, strict=True)]

        panels: dict[str, Curves] = {}
        for (workload, server), rounds in rig.interleaved(runs, curve).items():
            panels.setdefault(workload, {})[server] = np.array(rounds)
    plot(panels, rig.choices.servers, rig.choices.reports / PLOT)
    yield f"![The p99 against offered load]({PLOT})"
    yield f"A line is the median of {rig.rounds} rounds, and its band runs from the least to the most."


def plot(panels: dict[str, Curves], servers: list[str], path: Path) -> None:
    picture, lines = Figure(figsize=(10, 4.2), layout="constrained"), {}
    (all_axes,) = picture.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (workload, curves) in zip(all_axes, panels.items(), strict=True):
        for name, rounds in curves.items():
            (rates, p99), color = np.median(rounds, axis=0).T, f"C{servers.index(name)}"
            width = 3 if name == FMSERVE else 1.3
            (lines[name],) = axes.loglog(rates, p99, "o-", markersize=4, color=color, linewidth=width)
            axes.fill_between(rates, rounds[..., 1].min(axis=0), rounds[..., 1].max(axis=0), color=color, alpha=0.15)
        axes.set(title=workload, xlabel="offered requests a second, one core")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(lambda rate, _: f"{rate / 1000:g}k")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    picture.axes[0].set_ylabel("p99 of scored requests, ms")
    picture.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=8, frameon=False)
    picture.savefig(path, dpi=110)
