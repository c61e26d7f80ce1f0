import itertools

import numpy as np
import pytest

from fmserve.click_logs.outcomes import Outcomes
from fmserve.training.fit.data import FitData, Sample
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.descent_run import DescentRun
from fmserve.training.fit.logistic_regression import LinearFit
from fmserve.training.fit.prior import Hyperparameters, Prior, Weights

FEATURES, FIELD_SIZES = 12, np.array([5, 7])


def random_rows(count):
    random = np.random.default_rng(0)
    starts = np.append(0, np.cumsum(random.integers(0, 6, count)))
    features, x = random.integers(FEATURES - 1, size=starts[-1]), random.uniform(-1, 1, starts[-1])
    return Examples.of(starts, features, x), Sample(np.arange(count), Outcomes.of(random.random(count) < 0.3))


def plain_margins(rows, w0, w, V):
    margins = []
    for start, end in itertools.pairwise(rows.starts):
        entries = list(zip(rows.features[start:end], rows.x[start:end].astype(float), strict=True))
        pairs = sum(V[i] @ V[j] * a * b for (i, a), (j, b) in itertools.combinations(entries, 2))
        margins.append(w0 + sum(w[i] * x for i, x in entries) + pairs)
    return np.array(margins)


def fitted(data, k, settings, epochs):
    fit = DescentRun(data, k, settings)
    for _ in range(epochs):
        fit.epoch()
    return fit


@pytest.mark.parametrize("k", [0, 1, 8, 11, 24])
def test_the_kernel_scores_as_the_double_sum_over_its_weights(k):
    rows, sample = random_rows(100)
    fit = fitted(FitData(rows, FIELD_SIZES, sample), k, Hyperparameters(np.ones(2, "f4"), 0.1, 0.1, 0.3, 0.5), 200)
    w0, w, V = fit.weights()
    assert V.shape == (FEATURES, k)
    assert np.allclose(fit.margins(np.arange(100)), plain_margins(rows, w0, w, V), atol=1e-4)
    assert w[-1] == 0
    assert not V[-1].any(), "a feature that no row has adds nothing"


@pytest.mark.parametrize(("kind", "k"), [*itertools.product(["plain", "counted", "warm"], [0, 2]), ("offset", 0)])
def test_a_fit_ends_where_the_penalised_log_loss_is_flat(kind, k):
    (rows, sample), random = random_rows(60), np.random.default_rng(1)
    settings, prior = Hyperparameters(np.array([0.5, 2], "f4"), 1, 0.3, 0.3, 0.3, drift=0.1), None
    offsets = random.normal(0, 2, 60).astype("f4") * (kind == "offset")
    if kind == "counted":
        sample = Sample(sample.rows, Outcomes(*random.integers(3, size=(2, 60)) * 1.0, random.uniform(0.2, 0.6, 60)))
    if kind == "warm":
        w, V = random.normal(0, 1, FEATURES).astype("f4"), random.normal(0, 1, (FEATURES, k)).astype("f4")
        evidence, curvatures = (random.random(shape, "f4") for shape in (FEATURES, (FEATURES, 2)))
        prior = Prior(Weights(0, w, V), 5 * evidence, curvatures, w > 1, 0, 1, np.full(60, 0.3), offsets)
    data = FitData(rows, FIELD_SIZES, sample, prior, offsets if kind == "offset" else None)
    penalties, centres = (np.repeat([0.5, 2], FIELD_SIZES), settings.v_penalty), (0, 0)
    if found := data.parabolas(settings):
        penalties = found.w_penalties, found.v_penalties[:, None]
        centres = w * found.w_shrinkage, V * found.v_shrinkage[:, None]
    w0, w, V = (fitted(data, k, settings, 3000) if k else LinearFit(data, settings)).weights()

    def objective(theta):
        w, V = theta[1 : FEATURES + 1], theta[FEATURES + 1 :].reshape(FEATURES, k)
        margins, outcomes = plain_margins(rows, theta[0], w, V) + offsets, sample.outcomes
        penalty = (penalties[0] * np.square(w - centres[0])).sum() + (penalties[1] * np.square(V - centres[1])).sum()
        losses = outcomes.weighted_impressions * np.logaddexp(0, margins) - outcomes.weighted_clicks * margins
        return losses.sum() + penalty / 2

    theta = np.concatenate([[w0], w, V.ravel()])
    slopes = [(objective(theta + step) - objective(theta - step)) / 2e-4 for step in 1e-4 * np.eye(len(theta))]
    assert np.abs(V if k else w).max() > 0.3
    assert np.abs(slopes).max() < (0.04 if k else 0.005)
