"""The p99 against offered load."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from loadtest.bench.generators import Phase
from loadtest.bench.report import figure, table
from loadtest.bench.rig import FMSERVE, SERVERS, Rig
from loadtest.bench.workloads import Workload
from loadtest.processes import Server

SHARES = (0.25, 0.5, 0.75, 0.9, 1.1)  # Of each server's own capacity.
CONNECTIONS = 64
PLOT = "latency.png"


class Point(NamedTuple):
    rate: float
    p99_ms: float
    unscored_share: float

    def __str__(self) -> str:
        unscored = f", {figure(100 * self.unscored_share)}% not scored" if self.unscored_share else ""
        return f"{figure(self.p99_ms)} at {figure(self.rate)}{unscored}"


Curves = dict[str, list[Point]]


def measure(rig: Rig) -> Iterator[str]:
    with rig.servers(rig.server_names) as servers:
        panels = {workload.name: _curves(rig, servers, workload) for workload in (rig.single, rig.auction)}
    plot(panels, rig.reports / PLOT)
    yield f"![The p99 against offered load]({PLOT})"
    yield "The p99 in ms at a number of requests a second, for shares of each server's own capacity. One run a cell."
    for workload, curves in panels.items():
        header = [workload, *(f"{share:.0%}" for share in SHARES)]
        yield table(header, [[name, *map(str, points)] for name, points in curves.items()])


def _curves(rig: Rig, servers: dict[str, Server], workload: Workload) -> Curves:
    capacities = {name: rig.generators.flat_out(server, workload, 1).rate for name, server in servers.items()}
    curves: Curves = {name: [] for name in servers}
    for share in SHARES:
        for name, server in servers.items():
            rate = share * capacities[name]
            trace = rig.generators.paced(server, workload, [Phase(rate, 0.75 * rig.seconds)], CONNECTIONS)
            curves[name].append(Point(rate, trace.latency_ms(99), trace.unscored / len(trace)))
    return curves


def plot(panels: dict[str, Curves], path: Path) -> None:
    picture = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (workload, curves) in zip(picture.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for name, points in curves.items():
            style = {"color": f"C{SERVERS.index(name)}", "linewidth": 3 if name == FMSERVE else 1.3}
            axes.loglog([p.rate for p in points], [p.p99_ms for p in points], "o-", markersize=4, label=name, **style)
        axes.set(title=workload, xlabel="offered requests a second, one core")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(lambda rate, _: f"{rate / 1000:g}k")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    picture.axes[0].set_ylabel("p99 of scored requests, ms")
    picture.legend(*picture.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    picture.savefig(path, dpi=110)
