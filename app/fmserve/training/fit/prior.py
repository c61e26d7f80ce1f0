"""What a fit believes before it sees a row: where each weight lies, and how firmly.

From scratch that is zero, as firmly as the weight's penalty λ says. A warm start adds what earlier logs taught, as one
parabola for each weight, whose curvature is λ + F. F is the feature's evidence times the curvature that one impression
gives it in the new log.

The true weights are taken to drift, as in a Kalman filter. From one log to the next, a share d of each one's variance
is replaced by chance:

    centre ← √(1 − d) · centre        1 / curvature ← (1 − d) / curvature + d / λ

So a common value, which is known precisely, can follow the traffic, and a rare one keeps nearly all that it has learnt.

A new λ moves no centre. Values that come together share what their rows taught, and each would claim all of it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import Probabilities

FIRST_PENALTY = 10.0  # For a field whose own has not been learnt.


class Hyperparameters(NamedTuple):
    field_penalties: NDArray[np.float32]  # On the w of each field's features.
    w_scale: float = 1.0  # Multiplies all of those.
    v_penalty: float = 30.0
    w_step: float = 0.1
    v_step: float = 0.2
    drift: float = 0.005  # d, for a log of the usual length.


class Weights(NamedTuple):
    w0: float
    w: NDArray[np.float32]
    V: NDArray[np.float32]


class Prior(NamedTuple):
    """What the previous model taught, laid out for the new model's features. A new field has zeros."""

    weights: Weights
    evidence: NDArray[np.float32]  # How many impressions it would take to know each feature's weights as well.
    curvatures: NDArray[np.float32]  # Of one impression, along each feature's w and along its v.
    is_anchored: NDArray[np.bool_]  # Whether its penalty pulls it to these weights, and not to zero.
    impressions: float  # How many the model still remembers.
    log_length: float  # That of the new rows, as a share of the usual, and at most 1.
    p: Probabilities  # What that model predicts for each row of the new log, as the log was sampled.
    pair_terms: NDArray[np.float32]  # What the V above adds to each row's margin.


class Parabolas(NamedTuple):
    w_penalties: NDArray[np.float32]
    v_penalties: NDArray[np.float32]
    w_shrinkage: NDArray[np.float32]  # Each centre is the earlier weight times this.
    v_shrinkage: NDArray[np.float32]
    evidence: NDArray[np.float32]  # What is left of the prior's.


def parabolas(
    prior: Prior, w_penalties: NDArray[np.float32], settings: Hyperparameters, relearnt: NDArray[np.float32] | float
) -> Parabolas:
    """`relearnt` says how many impressions of each feature are fitted again. The prior gives up what they taught."""
    drift, (w_curvatures, v_curvatures) = settings.drift * prior.log_length, prior.curvatures.T
    evidence = np.maximum(prior.evidence - relearnt, 0)
    kept = np.where(prior.evidence > 0, evidence / np.maximum(prior.evidence, 1e-9), 1)

    def shrinkage(penalties: NDArray[np.float32] | float, curvatures: NDArray[np.float32]) -> NDArray[np.float32]:
        ratios = kept * (penalties + prior.evidence * curvatures) / (penalties + evidence * curvatures)
        return np.asarray(math.sqrt(1 - drift) * np.where(prior.is_anchored, 1, ratios), np.float32)

    w_shrinkage, v_shrinkage = shrinkage(w_penalties, w_curvatures), shrinkage(settings.v_penalty, v_curvatures)
    left = evidence * (1 - drift) / (1 + drift * evidence * w_curvatures / w_penalties)
    return Parabolas(
        w_penalties + left * w_curvatures, settings.v_penalty + left * v_curvatures, w_shrinkage, v_shrinkage, left
    )
