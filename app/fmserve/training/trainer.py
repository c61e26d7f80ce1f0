"""From a dataset to a model: choose settings on held-out rows, then fit all the rows with them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError
from fmserve.evaluation.metrics import Probabilities, auc, calibration, excess_loss, log_loss
from fmserve.models.model import Model
from fmserve.training.dataset.dataset import Dataset
from fmserve.training.fit.averages import move_to_averages
from fmserve.training.fit.prior import Hyperparameters, Weights
from fmserve.training.fit.run import DescentRun, FitData, Sample, total_by_feature
from fmserve.training.options import DEFAULT_FACTORS
from fmserve.training.tuner import CLEAR_GAIN, Attempt, Tuner
from fmserve.training.warm_start.evidence import with_evidence

_MOST_FACTORS = 1 << 30
_STEPS = 1000
_TUNING_SHARE = 0.9
_USUAL_ATTEMPTS = 7, 18  # Without a search for factors, and with one. They only pace the progress bar.
_LEAST_FACTOR = 0.01  # If none is larger, no pair moves a margin by a ten-thousandth for each factor.


class Quality(NamedTuple):
    """On the held-out rows."""

    auc: float
    log_loss: float
    predicted_over_observed: float


class HeldOut(NamedTuple):
    """The rows that chose the settings, and their scores before they were learnt, as the log was sampled."""

    rows: NDArray[np.int64]
    outcomes: Outcomes
    p: Probabilities
    previous_p: Probabilities | None  # By the model that a warm start began from.
    is_fair: bool  # False if too few rows were new to hold any out. These are then rows that were learnt.


class Trained(NamedTuple):
    model: Model
    held_out: HeldOut
    chosen: Quality
    previous: Quality | None  # Of the model that a warm start began from.
    # Where factors were searched for: what they reached, what logistic regression did, and if chance cannot explain it.
    factorized: Quality | None
    linear: Quality | None
    factors_pay: bool
    relearnt: bool = False  # Whether rows that the previous model had learnt were fitted again.


def train(
    dataset: Dataset,
    k: int = DEFAULT_FACTORS,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    settings: Hyperparameters | None = None,
    level_from: int = 0,
    negative_rate: float = 1.0,
    about: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Trained:
    """A warm start gives the previous model's `settings`. `about` and `model_options` go to `Model.build`."""
    if dataset.row_numbers is not None and (highest := int(dataset.row_numbers[-1])) * k > _MOST_FACTORS:
        raise InputError(
            f"V would have {highest + 1:,} rows of {k} factors, past the limit of {_MOST_FACTORS:,} in all. "
            "Hash the features into a smaller range, or give fewer --factors"
        )
    prior, held = dataset.prior, dataset.split.held
    known_k = min(k, prior.weights.V.shape[1]) if prior else 0

    def tell(share: float) -> None:
        progress(int(share * _STEPS), _STEPS)

    def quality(p: Probabilities) -> Quality:
        return Quality(auc(p, held.outcomes), log_loss(p, held.outcomes), calibration(p, held.outcomes))

    tuner = Tuner(dataset, lambda attempts: tell(_TUNING_SHARE * min(1, attempts / _USUAL_ATTEMPTS[k > known_k])))
    chosen = tuner.resumed(known_k, settings) if settings else tuner.linear()
    factorized, linear, factors_pay = None, None if prior else quality(chosen.p), False
    if k > known_k:
        attempt = tuner.factorized(k, chosen)
        gain = excess_loss(chosen.p, attempt.p, held.outcomes)
        factorized, factors_pay = quality(attempt.p), gain.mean > 2 * gain.standard_error
        chosen = attempt if tuner.beats(attempt, chosen, CLEAR_GAIN) else chosen
    del tuner

    (w0, w, V), evidence = _fit_all(
        dataset, chosen, level_from, negative_rate, lambda share: tell(_TUNING_SHARE + (1 - _TUNING_SHARE) * share)
    )
    figures, outcomes = quality(chosen.p), dataset.outcomes
    facts = {
        "trainer": "fmserve",
        **(about or {}),
        "log_rows": len(outcomes.clicks),
        "log_ends": msgspec.to_builtins(dataset.ends),
        "click_rate": float(f"{outcomes._replace(negative_rate=negative_rate).click_rate():.6g}"),
        "remembered_impressions": round(outcomes.weighted_impressions.sum() + (prior.impressions if prior else 0)),
        "epochs": chosen.epochs,
        **{name: round(value, 4) for name, value in chosen.settings._asdict().items()},
        "held_out_auc": round(figures.auc, 4),
        "held_out_log_loss": round(figures.log_loss, 4),
    }
    w, V = _as_served(dataset, w, V, evidence)
    model = Model.build(
        w0, w, V, dataset.vocabulary, negative_rate=negative_rate, about=facts, copy=False, **model_options
    )
    held_out = HeldOut(*held, chosen.p, prior.p[held.rows] if prior else None, dataset.split.is_fair)
    return Trained(
        model, held_out, figures, quality(prior.p[held.rows]) if prior else None, factorized, linear, factors_pay
    )


def _fit_all(
    dataset: Dataset, chosen: Attempt, level_from: int, negative_rate: float, progress: Callable[[float], None]
) -> tuple[Weights, NDArray[np.float64]]:
    """The weights, and how many impressions stand behind each feature's."""
    outcomes, prior = dataset.outcomes, dataset.prior
    whole = Sample(np.arange(len(outcomes.clicks)), outcomes)
    fit = DescentRun(FitData(dataset.rows, dataset.feature_count, whole, prior), chosen.k, chosen.settings)
    for epoch in range(1, chosen.epochs + 1):
        fit.epoch()
        progress(epoch / chosen.epochs)
    latest = whole.rows[~dataset.is_learnt & (whole.rows >= level_from)]
    fit.centre(Sample(latest, outcomes.at(latest)) if outcomes.at(latest).fewest_of_a_kind() else whole)
    weights = fit.weights()
    del fit
    if np.abs(weights.V).max(initial=0) < _LEAST_FACTOR:
        weights = weights._replace(V=weights.V[:, :0])

    counts = total_by_feature(dataset.rows, dataset.feature_count, whole.rows, outcomes.weighted_impressions)
    earlier = prior.kept * prior.evidence if prior else 0
    if dataset.fields:
        curvatures = (counts + earlier) * outcomes.click_rate() * (1 - outcomes.click_rate())
        traffic = whole._replace(outcomes=outcomes._replace(negative_rate=negative_rate))
        move_to_averages(weights, dataset.rows, dataset.fields, traffic, curvatures, chosen.settings.w_penalty, prior)
    return weights, counts + earlier


def _as_served(
    dataset: Dataset, w: NDArray[np.float32], V: NDArray[np.float32], evidence: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    if dataset.row_numbers is None or dataset.scales is None:
        return with_evidence(w, evidence), V
    row_count = dataset.row_numbers[-1] + 1
    all_w, all_V = np.zeros(row_count, np.float32), np.zeros((row_count, V.shape[1]), np.float32)
    all_w[dataset.row_numbers] = with_evidence(w / dataset.scales, evidence)
    all_V[dataset.row_numbers] = V / dataset.scales[:, None]
    return all_w, all_V
