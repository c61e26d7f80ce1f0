"""Calibration and ROC, side by side."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError
from fmserve.evaluation.metrics import Probabilities, auc, roc
from fmserve.files import save_atomically

_FORMATS = ("png", "svg", "pdf")
_MOST_POINTS = 2000


def plot_format(path: Path) -> str:
    if (name := path.suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"{path}: --plot takes a name that ends in .png, .svg or .pdf")
    return name


def save_plot(path: Path, p: Probabilities, outcomes: Outcomes, title: str) -> None:
    if not outcomes.fewest_of_a_kind():
        raise InputError("--plot needs a log with both clicks and non-clicks")
    figure = Figure(figsize=(10, 4.8), dpi=120, layout="constrained")
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    _draw_calibration(left, p, outcomes)
    _draw_roc(right, p, outcomes)
    for axes in (left, right):
        axes.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1)
        axes.grid(alpha=0.25)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    save_atomically(path, lambda file: figure.savefig(file, format=plot_format(path)))


def _draw_calibration(axes: Axes, p: Probabilities, outcomes: Outcomes) -> None:
    p, outcomes = p[outcomes.impressions > 0], outcomes.at(outcomes.impressions > 0)
    weights = outcomes.weighted_impressions
    # Equal scores stay in one group, or the order of the log would split them into better and worse halves.
    edges = np.quantile(p, np.linspace(0, 1, int(np.clip(outcomes.clicks.sum() // 50, 2, 20)), endpoint=False))
    group = np.unique(np.searchsorted(edges, p, "right"), return_inverse=True)[1]
    totals = np.bincount(group, weights)
    predicted, hits = np.bincount(group, weights * p) / totals, np.bincount(group, outcomes.weighted_clicks)
    observed = hits / totals
    share_clicked = np.bincount(group, outcomes.clicks) / np.bincount(group, outcomes.impressions)
    errors = 2 * np.sqrt(np.bincount(group, outcomes.weights * outcomes.weighted_clicks) * (1 - share_clicked)) / totals
    axes.errorbar(predicted, observed, errors, marker="o", markersize=4, capsize=2)
    top = min(1, 1.05 * max(predicted.max(), (observed + errors).max()))
    axes.set(title="Calibration, ± 2 standard errors", xlim=(0, top), ylim=(0, top))
    axes.set(xlabel="Predicted click rate", ylabel="Observed click rate")


def _draw_roc(axes: Axes, p: Probabilities, outcomes: Outcomes) -> None:
    false_share, true_share = roc(p, outcomes)
    shown = np.linspace(0, len(true_share) - 1, min(len(true_share), _MOST_POINTS)).round().astype(int)
    axes.plot(false_share[shown], true_share[shown])
    axes.set(title=f"ROC, AUC {auc(p, outcomes):.4f}", xlim=(0, 1), ylim=(0, 1))
    axes.set(xlabel="Non-clicks above the threshold", ylabel="Clicks above the threshold")
