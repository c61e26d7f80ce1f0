"""How good some probabilities are, given the clicks."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float64]
Clicks = NDArray[np.bool_]

_CLIP = 1e-15


class Difference(NamedTuple):
    mean: float
    standard_error: float


def row_losses(p: Probabilities, clicks: Clicks) -> NDArray[np.float64]:
    return -np.log(np.maximum(np.where(clicks, p, 1 - p), _CLIP))


def row_weights(clicks: Clicks, negative_rate: float) -> NDArray[np.float64]:
    """How many impressions each row stands for, in a log that kept only a share of the non-clicks."""
    return np.where(clicks, 1, 1 / negative_rate)


def loss_difference(
    losses: NDArray[np.float64], others: NDArray[np.float64], weights: NDArray[np.float64] | None = None
) -> Difference:
    """By how much `losses` exceed `others` on the same rows. Pairing the rows takes out most of the noise."""
    shares = np.full(len(losses), 1 / len(losses)) if weights is None else weights / weights.sum()
    excess = losses - others
    mean = float((shares * excess).sum())
    return Difference(mean, math.sqrt(np.square(shares * (excess - mean)).sum()))


def roc(p: Probabilities, clicks: Clicks) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The shares of non-clicks and of clicks that score at or above each distinct p. The log must have both."""
    order = np.argsort(-p)
    ends = np.append(np.flatnonzero(np.diff(p[order])), len(p) - 1)
    hits = np.cumsum(clicks[order])[ends]
    misses = ends + 1 - hits
    return np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1])


def auc(p: Probabilities, clicks: Clicks) -> float:
    """The chance that a click outscores a non-click. A tie counts half."""
    false_share, true_share = roc(p, clicks)
    return float(np.trapezoid(true_share, false_share))
