import numpy as np
import pytest

from fmserve.training.evaluation import measure
from fmserve.training.metrics import auc


def test_auc_is_the_share_of_pairs_in_order_with_ties_as_half():
    random = np.random.default_rng(0)
    p = random.integers(10, size=300) / 10
    clicks = random.random(300) < p
    assert auc(p, clicks) == pytest.approx((np.sign(p[clicks, None] - p[~clicks]).mean() + 1) / 2)


def test_figures_of_four_rows():
    figures = measure(np.array([0.8, 0.4, 0.5, 0.1]), np.array([True, True, False, False]))
    loss = -np.log(0.8 * 0.4 * 0.5 * 0.9) / 4
    assert figures == pytest.approx((4, 2, 0.75, loss, loss / np.log(2), 0.45, 0.5, 0.9))


def test_a_sampled_log_gives_the_figures_of_the_whole_traffic():
    p, clicks = np.array([0.8, 0.2, 0.3, 0.1]), np.array([True, True, False, False])
    whole = [0, 1, *[2, 3] * 4]
    assert measure(p, clicks, 0.25)[1:] == pytest.approx(measure(p[whole], clicks[whole])[1:])


def test_a_log_without_clicks_has_no_auc_and_a_certain_miss_stays_finite():
    figures = measure(np.array([1.0, 0.0]), np.array([False, False]))
    assert (figures.auc, figures.normalized_entropy, figures.predicted_over_observed) == (None, None, None)
    assert 10 < figures.log_loss < 20
