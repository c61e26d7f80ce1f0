"""The last fit, of all the rows with the settings that were chosen, and the weights that are set after it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import shift_to_rate
from fmserve.training.dataset.dataset import Dataset
from fmserve.training.fit.data import FitData, Sample, rate_to_predict, total_by_feature
from fmserve.training.fit.descent_run import DescentRun
from fmserve.training.fit.logistic_regression import LinearFit
from fmserve.training.fit.missing_values import move_to_averages
from fmserve.training.fit.prior import Weights
from fmserve.training.fit.rare_values import learn_rare_values
from fmserve.training.tuning.attempts import Attempt
from fmserve.training.warm_start.evidence import Evidence

_LEAST_FACTOR = 0.01  # If none is larger, no pair moves a margin by a ten-thousandth for each factor.


class Fitted(NamedTuple):
    weights: Weights
    evidence: Evidence
    effects: list[float]  # The factor by which each field typically moves the odds of a click.


def fit_all(
    dataset: Dataset,
    chosen: Attempt,
    relearn: bool,
    level_from: int,
    negative_rate: float,
    progress: Callable[[float], None],
) -> Fitted:
    """w0 is set so that predicted clicks match observed ones on the new rows from `level_from` on."""
    outcomes, settings = dataset.outcomes, chosen.settings
    whole = Sample(np.arange(len(outcomes.clicks)), outcomes)
    data = dataset.fit_data(whole, relearn=relearn)
    weights, margins = _fit(data, chosen, whole.rows, progress)

    def at_level_of(sample: Sample, rate: float) -> Weights:
        shift = shift_to_rate(margins[sample.rows], sample.outcomes.weighted_impressions, rate)
        margins[:] += shift
        return weights._replace(w0=weights.w0 + shift)

    fitted, penalties = data.sample, data.w_penalties(settings)
    rate = fitted.outcomes.click_rate()
    weights = at_level_of(fitted, rate)
    evidence = data.evidence_left(settings) + data.impressions_by_feature(fitted)
    traffic = fitted._replace(outcomes=fitted.outcomes._replace(negative_rate=negative_rate))
    effects = move_to_averages(weights, data, dataset.fields, traffic, evidence * rate * (1 - rate), penalties)
    learn_rare_values(weights, dataset.rare_values, margins, outcomes, penalties)
    latest = whole.where(~dataset.is_learnt & (whole.rows >= level_from))
    latest = latest if latest.outcomes.fewest_of_a_kind() else fitted
    weights = at_level_of(latest, rate_to_predict(latest, dataset.prior))

    new_impressions = outcomes.impressions * ~dataset.is_learnt
    impressions = total_by_feature(data.rows, data.feature_count, whole.rows, new_impressions)
    for rows, features, _ in dataset.rare_values:
        np.add.at(evidence, features, outcomes.at(rows).weighted_impressions)
        np.add.at(impressions, features, new_impressions[rows])
    impressions += dataset.earlier_impressions
    return Fitted(weights, Evidence(impressions.astype(np.float32), evidence.astype(np.float32)), effects)


def _fit(
    data: FitData, chosen: Attempt, rows: NDArray[np.int64], progress: Callable[[float], None]
) -> tuple[Weights, NDArray[np.float64]]:
    """The weights, and the margins of `rows`."""
    if not chosen.k:
        solved = LinearFit(data, chosen.settings, chosen.weights)
        progress(1)
        return solved.weights(), solved.margins(rows)
    fit = DescentRun(data, chosen.k, chosen.settings, chosen.start)
    for epoch in range(1, chosen.epochs + 1):
        fit.epoch()
        progress(epoch / chosen.epochs)
    weights = fit.weights()
    if np.abs(weights.V).max(initial=0) < _LEAST_FACTOR:
        weights = weights._replace(V=weights.V[:, :0])
    return weights, fit.margins(rows)
