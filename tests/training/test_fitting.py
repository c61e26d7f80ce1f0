import itertools

import numpy as np
import pytest

from fmserve.training.descent import Examples, Hyperparameters
from fmserve.training.fitting import Fit

FEATURES = 12


def random_rows(count):
    random = np.random.default_rng(0)
    starts = np.append(0, np.cumsum(random.integers(0, 6, count)))
    features, x = random.integers(FEATURES - 1, size=starts[-1]), random.uniform(-1, 1, starts[-1])
    return Examples.of(starts, features, x, random.random(count) < 0.3)


def plain_margins(rows, w0, w, V):
    margins = []
    for start, end in itertools.pairwise(rows.starts):
        entries = list(zip(rows.features[start:end], rows.x[start:end].astype(float), strict=True))
        pairs = sum(V[i] @ V[j] * a * b for (i, a), (j, b) in itertools.combinations(entries, 2))
        margins.append(w0 + sum(w[i] * x for i, x in entries) + pairs)
    return np.array(margins)


def fitted(rows, k, settings, epochs):
    fit = Fit(rows, np.arange(len(rows.clicks)), FEATURES, k, settings)
    for _ in range(epochs):
        fit.epoch()
    return fit


@pytest.mark.parametrize("k", [0, 1, 8, 11, 24])
def test_the_kernel_scores_as_the_double_sum_over_its_weights(k):
    rows = random_rows(100)
    fit = fitted(rows, k, Hyperparameters(0.1, 0.1, 0.3, 0.5), epochs=200)
    w0, w, V = fit.weights()
    assert V.shape == (FEATURES, k)
    assert np.allclose(fit.predict(np.arange(100)), 1 / (1 + np.exp(-plain_margins(rows, w0, w, V))), atol=1e-5)
    assert w[-1] == 0
    assert not V[-1].any(), "a feature that no row has adds nothing"


def test_descent_ends_where_the_penalised_log_loss_is_flat():
    rows, settings = random_rows(60), Hyperparameters(0.5, 0.3, 0.3, 0.3)
    w0, w, V = fitted(rows, 2, settings, epochs=3000).weights()

    def objective(theta):
        w, V = theta[1 : FEATURES + 1], theta[FEATURES + 1 :].reshape(-1, 2)
        margins = plain_margins(rows, theta[0], w, V)
        penalty = settings.w_penalty * np.square(w).sum() + settings.v_penalty * np.square(V).sum()
        return (np.logaddexp(0, margins) - rows.clicks * margins).sum() + penalty / 2

    theta = np.concatenate([[w0], w, V.ravel()])
    slopes = [(objective(theta + step) - objective(theta - step)) / 2e-4 for step in 1e-4 * np.eye(len(theta))]
    assert np.abs(V).max() > 0.5
    assert np.abs(slopes).max() < 0.02


def test_centring_makes_the_mean_score_the_click_rate():
    rows = random_rows(200)
    fit = fitted(rows, 4, Hyperparameters(0.1, 0.1, 1.0, 1.0), epochs=2)
    fit.centre(np.arange(200))
    assert fit.predict(np.arange(200)).mean() == pytest.approx(rows.clicks.mean(), rel=1e-4)
