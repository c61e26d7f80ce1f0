import numpy as np
import pytest

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.figures import measure
from fmserve.evaluation.metrics import auc, excess_loss


def test_auc_is_the_share_of_pairs_in_order_with_ties_as_half():
    random = np.random.default_rng(0)
    p = random.integers(10, size=300) / 10
    clicks = random.random(300) < p
    assert auc(p, Outcomes.of(clicks)) == pytest.approx((np.sign(p[clicks, None] - p[~clicks]).mean() + 1) / 2)


def test_figures_of_four_rows():
    figures = measure(np.array([0.8, 0.4, 0.5, 0.1]), Outcomes.of(np.array([True, True, False, False])))
    loss = -np.log(0.8 * 0.4 * 0.5 * 0.9) / 4
    assert figures == pytest.approx((4, 4, 2, 0.75, loss, loss / np.log(2), 0.45, 0.5, 0.9))


def test_a_sampled_log_gives_the_figures_of_the_whole_traffic():
    p, clicks = np.array([0.8, 0.2, 0.3, 0.1]), np.array([True, True, False, False])
    whole = [0, 1, *[2, 3] * 4]
    assert measure(p, Outcomes.of(clicks, 0.25))[2:] == pytest.approx(measure(p[whole], Outcomes.of(clicks[whole]))[2:])


def test_a_log_without_clicks_has_no_auc_and_a_certain_miss_stays_finite():
    figures = measure(np.array([1.0, 0.0]), Outcomes.of(np.array([False, False])))
    assert (figures.auc, figures.normalized_entropy, figures.predicted_over_observed) == (None, None, None)
    assert 10 < figures.log_loss < 20


def test_counted_rows_give_the_figures_and_the_standard_error_of_their_impressions():
    random = np.random.default_rng(0)
    (p, other), counts = random.random((2, 20)), random.integers(5, size=(2, 20))
    counted = Outcomes(*counts * 1.0, np.ones(20))
    rows = np.repeat(np.tile(np.arange(20), 2), counts.ravel())
    plain = Outcomes.of(np.arange(len(rows)) < counts[0].sum())
    assert measure(p, counted)[1:] == pytest.approx(measure(p[rows], plain)[1:])
    assert excess_loss(p, other, counted) == pytest.approx(excess_loss(p[rows], other[rows], plain))
