"""The values whose clicks are further from what the model expects than chance would put any of the log's values."""

import math

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import Probabilities, logistic, logit, shift_to_rate
from fmserve.training.fit.data import Sample, total_by_feature
from fmserve.training.fit.descent import Examples

_LOGS_FOR_A_FALSE_ALARM = 100


def find_moved(rows: Examples, feature_count: int, sample: Sample, p: Probabilities) -> NDArray[np.bool_]:
    """By Poisson's likelihood ratio, once the scores `p` have been brought to the level of the `sample`."""
    outcomes = sample.outcomes
    if not outcomes.fewest_of_a_kind():
        return np.zeros(feature_count, bool)
    margins, impressions = logit(p[sample.rows]), outcomes.weighted_impressions
    predicted = impressions * logistic(margins + shift_to_rate(margins, impressions, outcomes.click_rate()))
    observed, expected, squares = (
        total_by_feature(rows, feature_count, sample.rows, amounts) + 1e-12
        for amounts in (outcomes.weighted_clicks, predicted, predicted * outcomes.weights)
    )
    # A click that weighs 10 is still one observation.
    surprise = (observed * np.log(observed / expected) - observed + expected) / np.maximum(squares / expected, 1)
    return np.asarray(surprise > math.log(_LOGS_FOR_A_FALSE_ALARM * feature_count))
