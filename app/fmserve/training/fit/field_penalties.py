"""A penalty for each field, learnt from the weights that a fit gave it.

A penalty λ says that a field's weights have a variance of 1 / λ. MacKay's estimate of that, with a weak prior, is

    λ = (Σ H / (H + λ) + 1) / (Σ w² + 1 / b)

over the field's features, where H is the curvature that the rows give a feature. The first sum counts the weights that
the rows have settled. Fitting and estimating in turn leads to the penalties under which the log is likeliest.
"""

import numpy as np
from numpy.typing import NDArray

from fmserve.training.fit.data import FitData
from fmserve.training.fit.prior import Hyperparameters

# b is the penalty of a field that nothing is known of. A short log cannot show that a field is useless, and warm starts
# inherit its penalties. So b grows with the curvature of all the rows, which is about their number of clicks.
_LEAST_B, _MOST_B, _CURVATURE_FOR_ONE = 10, 50, 50
_LEAST, _MOST = 0.05, 1000.0


def reestimated(
    data: FitData, settings: Hyperparameters, w: NDArray[np.float32], curvatures: NDArray[np.float64]
) -> Hyperparameters:
    """`w` was fitted under `settings`, and `curvatures` has each feature's H from the rows alone."""
    firsts, penalties = np.cumsum(data.field_sizes) - data.field_sizes, data.w_penalties(settings)
    if data.prior:
        curvatures = curvatures + data.evidence_left(settings) * data.prior.curvatures[:, 0]
        # A new value starts from its field's row for unseen values. What is left of that in its weight is not spread.
        shares = (curvatures > 0) * penalties / (curvatures + penalties)
        starts = np.add.reduceat(shares * w, firsts) / (np.add.reduceat(shares**2, firsts) + 1)
        w = (curvatures > 0) * (w - shares * starts.repeat(data.field_sizes))
    impressions = data.sample.outcomes.weighted_impressions.sum() + (data.prior.impressions if data.prior else 0)
    b = np.clip(impressions * data.click_rate * (1 - data.click_rate) / _CURVATURE_FOR_ONE, _LEAST_B, _MOST_B)
    settled = np.add.reduceat(curvatures / (curvatures + penalties), firsts)
    estimates = (settled + 1) / (np.add.reduceat(np.square(w, dtype=float), firsts) + 1 / b)
    return settings._replace(field_penalties=np.clip(estimates, _LEAST, _MOST).astype(np.float32), w_scale=1.0)
