"""What a fit believes before it sees a row: where each weight lies, and how firmly.

From scratch that is zero, as firmly as the penalty says. A warm start adds what earlier logs taught, as one parabola
for each weight. Its curvature is the feature's evidence times the curvature that one impression gives it in the new
log.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import Probabilities


class Hyperparameters(NamedTuple):
    w_penalty: float
    v_penalty: float
    w_step: float
    v_step: float
    inertia: float = 1.0  # What an impression of an earlier log counts for, beside one of this log.


class Weights(NamedTuple):
    w0: float
    w: NDArray[np.float32]
    V: NDArray[np.float32]


class Prior(NamedTuple):
    """What the previous model taught, laid out for the new model's features. A new field has zeros."""

    weights: Weights
    evidence: NDArray[np.float32]  # How many impressions stand behind each feature's weights.
    kept: NDArray[np.float32]  # The share of those that has not faded, and is not in the new log again.
    curvatures: NDArray[np.float32]  # Of one impression, along each feature's w and along its v.
    is_anchored: NDArray[np.bool_]  # Whether its penalty pulls it to these weights, and not to zero.
    impressions: float  # How many it still remembers that are not in the new log.
    p: Probabilities  # What that model predicts for each row of the new log, as the log was sampled.


class Parabolas(NamedTuple):
    penalties: NDArray[np.float32]
    shrinkage: NDArray[np.float32]  # Each one's centre is the earlier weight times this.


def parabolas(prior: Prior, settings: Hyperparameters) -> tuple[Parabolas, Parabolas]:
    """For w, and for V. As evidence goes, the penalty has its way again, and the centre returns to zero."""
    found = []
    for penalty, curvatures in zip((settings.w_penalty, settings.v_penalty), prior.curvatures.T, strict=True):
        firmness = np.float32(settings.inertia) * prior.evidence * curvatures
        penalties = np.float32(penalty) + prior.kept * firmness
        shrinkage = prior.kept * (np.float32(penalty) + firmness) / np.maximum(penalties, np.float32(1e-9))
        shrinkage[prior.is_anchored] = 1
        found.append(Parabolas(penalties, shrinkage))
    return found[0], found[1]
