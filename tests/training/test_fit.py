import itertools

import numpy as np
import pytest

from fmserve.click_logs.outcomes import Outcomes
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.prior import Hyperparameters, Prior, Weights, parabolas
from fmserve.training.fit.run import DescentRun, FitData, Sample

FEATURES = 12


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


def fitted(rows, sample, k, settings, epochs, prior=None):
    fit = DescentRun(FitData(rows, FEATURES, sample, prior), k, settings)
    for _ in range(epochs):
        fit.epoch()
    return fit


@pytest.mark.parametrize("k", [0, 1, 8, 11, 24])
def test_the_kernel_scores_as_the_double_sum_over_its_weights(k):
    rows, sample = random_rows(100)
    fit = fitted(rows, sample, k, Hyperparameters(0.1, 0.1, 0.3, 0.5), epochs=200)
    w0, w, V = fit.weights()
    assert V.shape == (FEATURES, k)
    assert np.allclose(fit.predict(np.arange(100)), 1 / (1 + np.exp(-plain_margins(rows, w0, w, V))), atol=1e-5)
    assert w[-1] == 0
    assert not V[-1].any(), "a feature that no row has adds nothing"


@pytest.mark.parametrize("kind", ["plain", "counted", "warm"])
def test_descent_ends_where_the_penalised_log_loss_is_flat(kind):
    (rows, sample), settings, random = random_rows(60), Hyperparameters(0.5, 0.3, 0.3, 0.3), np.random.default_rng(1)
    prior, penalties, centres = None, (settings.w_penalty, settings.v_penalty), (0, 0)
    if kind == "counted":
        sample = Sample(sample.rows, Outcomes(*random.integers(3, size=(2, 60)) * 1.0, random.uniform(0.2, 0.6, 60)))
    if kind == "warm":
        w, V = random.normal(0, 1, FEATURES).astype("f4"), random.normal(0, 1, (FEATURES, 2)).astype("f4")
        evidence, kept, curvatures = (random.random(shape, "f4") for shape in (FEATURES, FEATURES, (FEATURES, 2)))
        prior = Prior(Weights(0, w, V), 5 * evidence, kept, curvatures, np.zeros(FEATURES, bool), 0, np.full(60, 0.3))
        of_w, of_V = parabolas(prior, settings)
        penalties, centres = (
            (of_w.penalties, of_V.penalties[:, None]),
            (w * of_w.shrinkage, V * of_V.shrinkage[:, None]),
        )
    w0, w, V = fitted(rows, sample, 2, settings, 3000, prior).weights()

    def objective(theta):
        w, V = theta[1 : FEATURES + 1], theta[FEATURES + 1 :].reshape(-1, 2)
        margins, outcomes = plain_margins(rows, theta[0], w, V), sample.outcomes
        penalty = (penalties[0] * np.square(w - centres[0])).sum() + (penalties[1] * np.square(V - centres[1])).sum()
        losses = outcomes.weighted_impressions * np.logaddexp(0, margins) - outcomes.weighted_clicks * margins
        return losses.sum() + penalty / 2

    theta = np.concatenate([[w0], w, V.ravel()])
    slopes = [(objective(theta + step) - objective(theta - step)) / 2e-4 for step in 1e-4 * np.eye(len(theta))]
    assert np.abs(V).max() > 0.3
    assert np.abs(slopes).max() < 0.03


def test_centring_makes_the_mean_score_the_click_rate():
    rows, sample = random_rows(200)
    fit = fitted(rows, sample, 4, Hyperparameters(0.1, 0.1, 1.0, 1.0), epochs=2)
    fit.centre(sample)
    assert fit.predict(np.arange(200)).mean() == pytest.approx(sample.outcomes.click_rate(), rel=1e-4)
