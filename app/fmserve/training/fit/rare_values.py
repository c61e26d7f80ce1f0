"""The weights of new values that are too rare to be fitted by themselves.

In the fit they all use their field's row for unseen values, which so learns what a new value usually does. Each then
starts from that row, and its w moves as far as its own few impressions warrant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import logistic
from fmserve.training.fit.prior import Weights

_LONGEST_STEP = (
    1.5  # Where clicks are rare, one step of Newton's method would go much too far for a value that has one.
)


class RareValues(NamedTuple):
    """Those of one field. Row `rows[i]` of the log has the feature `features[i]`."""

    rows: NDArray[np.int64]
    features: NDArray[np.int32]
    unseen: int


def learn_rare_values(
    weights: Weights,
    fields: Sequence[RareValues],
    margins: NDArray[np.float64],
    outcomes: Outcomes,
    penalties: NDArray[np.float32],
) -> None:
    """Change `weights` in place, and `margins`, which has one for each row of the log."""
    for rows, features, unseen in fields:
        own, codes = np.unique(features, return_inverse=True)
        slopes, curvatures = derivatives(margins[rows], outcomes.at(rows))
        steps = newton_steps(np.bincount(codes, slopes), np.bincount(codes, curvatures), penalties[unseen])
        weights.w[own], weights.V[own] = weights.w[unseen] + steps, weights.V[unseen]
        np.add.at(margins, rows, steps[codes])


def derivatives(margins: NDArray[np.float64], outcomes: Outcomes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The first and the second of each row's loss, by its margin."""
    p, impressions = logistic(margins), outcomes.weighted_impressions
    return impressions * p - outcomes.weighted_clicks, impressions * p * (1 - p)


def newton_steps(slopes: NDArray[np.number], curvatures: NDArray[np.number], penalty: float) -> NDArray[np.float64]:
    """For weights that start at zero, given the sums of their rows' derivatives."""
    return np.asarray(np.clip(-slopes / (curvatures + penalty), -_LONGEST_STEP, _LONGEST_STEP))
