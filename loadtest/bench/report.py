"""Figures as Markdown: medians with their spread, and targets met or missed."""

import math
import operator
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Literal, NamedTuple

_RELATIONS = {"≥": operator.ge, "≤": operator.le, ">": operator.gt, "<": operator.lt}


class Target(NamedTuple):
    what: str
    rounds: Sequence[float]  # The verdict goes by their median.
    relation: Literal["≥", "≤", ">", "<"]
    goal: float
    unit: str = "×"

    @property
    def met(self) -> bool:
        return bool(_RELATIONS[self.relation](median(self.rounds), self.goal))


class Comparison(NamedTuple):
    """The times of each round: ours, and those of what we are set against."""

    what: str
    ours: Sequence[float]
    theirs: Sequence[float]
    goal: float | None  # The most times theirs.


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    if not math.isfinite(value):
        return "∞"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}" if rounded else "0"


def spread(rounds: Iterable[float], unit: str = "") -> str:
    """The median, then the least and the most."""
    values = sorted(rounds)
    middle = figure(median(values)) + unit
    return middle if values[0] == values[-1] else f"{middle} ({figure(values[0])}–{figure(values[-1])})"


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    """Round by round, since the machine's speed drifts less within a round than between rounds."""
    return [a / b for a, b in zip(above, below, strict=True)]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def verdicts(targets: Sequence[Target]) -> str:
    rows = [[target.what, *_judged(target)] for target in targets]
    return table(["Target", "Measured", "Goal", "Verdict"], rows) if rows else ""


def comparisons(ours: str, theirs: str, found: Iterable[Comparison]) -> str:
    rows = []
    for what, our_times, their_times, goal in found:
        against = ratios(our_times, their_times)
        judged = _judged(Target(what, against, "≤", goal)) if goal else [spread(against, "×"), "", ""]
        rows.append([what, spread(our_times), spread(their_times), *judged])
    return table([ours, "fmserve", theirs, "Ratio", "Goal", "Verdict"], rows)


def _judged(target: Target) -> list[str]:
    goal = f"{target.relation} {target.goal:g}{target.unit}"
    return [spread(target.rounds, target.unit), goal, "met" if target.met else "**missed**"]
