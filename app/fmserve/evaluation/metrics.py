"""How good some probabilities are, given the outcomes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes

Probabilities = NDArray[np.float64]

_CLIP = 1e-15
_NEWTON_STEPS = 8


class Difference(NamedTuple):
    mean: float
    standard_error: float


def logistic(margins: NDArray[np.float64]) -> Probabilities:
    return np.asarray(1 / (1 + np.exp(-np.maximum(margins, -700))))


def logit(p: Probabilities | float) -> NDArray[np.float64]:
    clipped = np.clip(p, _CLIP, 1 - _CLIP)
    return np.asarray(np.log(clipped / (1 - clipped)))


def shift_to_rate(margins: NDArray[np.float64], weights: NDArray[np.float64], rate: float) -> float:
    """What to add to every margin for the mean probability to be `rate`."""
    shift, shares = 0.0, weights / weights.sum()
    for _ in range(_NEWTON_STEPS):
        p = logistic(margins + shift)
        step = float(np.clip((rate - (shares * p).sum()) / max((shares * p * (1 - p)).sum(), 1e-12), -1, 1))
        shift += step
        if abs(step) < 1e-3:
            break
    return shift


def row_losses(p: Probabilities, clicked: NDArray[np.bool_] | bool) -> NDArray[np.float64]:
    return -np.log(np.maximum(np.where(clicked, p, 1 - p), _CLIP))


def log_loss(p: Probabilities, outcomes: Outcomes) -> float:
    losses = outcomes.weighted_clicks * row_losses(p, True) + outcomes.weighted_non_clicks * row_losses(p, False)
    return float(losses.sum() / outcomes.weighted_impressions.sum())


def entropy(rate: float) -> float:
    """The log loss of always predicting the click rate, which is neither 0 nor 1."""
    return -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)


def excess_loss(p: Probabilities, other: Probabilities, outcomes: Outcomes) -> Difference:
    """By how much the log loss of `p` exceeds that of `other`. Pairing the rows takes out most of the noise."""
    if_clicked, if_not = (row_losses(p, clicked) - row_losses(other, clicked) for clicked in (True, False))
    total = outcomes.weighted_impressions.sum()
    mean = (outcomes.weighted_clicks * if_clicked + outcomes.weighted_non_clicks * if_not).sum() / total
    squares = outcomes.clicks * np.square(if_clicked - mean)
    squares += outcomes.non_clicks * np.square((if_not - mean) / outcomes.negative_rate)
    return Difference(float(mean), math.sqrt((np.square(outcomes.weights) * squares).sum()) / total)


def calibration(p: Probabilities, outcomes: Outcomes) -> float:
    """Predicted over observed clicks, of which there must be one."""
    return max(float((p * outcomes.weighted_impressions).sum() / outcomes.weighted_clicks.sum()), 1e-300)


def click_noise(outcomes: Outcomes) -> float:
    """The standard error of the click rate, as a share of it."""
    share_of_rows = outcomes.clicks.sum() / outcomes.impressions.sum()
    variance = (np.square(outcomes.weights) * outcomes.clicks).sum() * (1 - share_of_rows)
    return float(math.sqrt(variance) / outcomes.weighted_clicks.sum())


def roc(p: Probabilities, outcomes: Outcomes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The shares of non-clicks and of clicks that score at or above each distinct p. The log must have both."""
    order = np.argsort(-p)
    ends = np.append(np.flatnonzero(np.diff(p[order])), len(p) - 1)
    hits, misses = (np.cumsum(kind[order])[ends] for kind in (outcomes.weighted_clicks, outcomes.weighted_non_clicks))
    return np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1])


def auc(p: Probabilities, outcomes: Outcomes) -> float:
    """The chance that a click outscores a non-click. A tie counts half."""
    false_share, true_share = roc(p, outcomes)
    return float(np.trapezoid(true_share, false_share))
