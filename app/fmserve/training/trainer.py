"""From a dataset to a model: choose settings on held-out rows, then fit all the rows with them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError
from fmserve.evaluation.metrics import Probabilities, auc, calibration, excess_loss, log_loss
from fmserve.kernels.compiling import Arrays
from fmserve.models.model import Model
from fmserve.training.dataset.dataset import Dataset
from fmserve.training.final_fit import fit_all
from fmserve.training.options import DEFAULT_FACTORS
from fmserve.training.tuning.attempts import Attempt
from fmserve.training.tuning.tuner import CLEAR_GAIN, Tuner
from fmserve.training.warm_start.training_record import RECORDED_SETTINGS

_MOST_FACTORS = 1 << 30
# Two separate fits differ so much from row to row that even this share of the loss may not be beyond chance. But
# learning rows again risks little, and a chain that turns down such gains stays behind for good.
_RELEARNING_GAIN = 0.02
_STEPS = 1000
_TUNING_SHARE = 0.9
_USUAL_WORK = 6  # In attempts with factors. It only paces the progress bar.


class Quality(NamedTuple):
    """On the held-out rows."""

    auc: float
    log_loss: float
    predicted_over_observed: float

    @classmethod
    def of(cls, p: Probabilities, outcomes: Outcomes) -> Self:
        return cls(auc(p, outcomes), log_loss(p, outcomes), calibration(p, outcomes))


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
    # Where factors were searched for: what they reached, what logistic regression did, and if chance cannot explain it.
    factorized: Quality | None = None
    linear: Quality | None = None
    factors_pay: bool = False
    relearnt: bool = False  # Whether rows that the previous model had learnt were fitted again.
    effects: Mapping[str, float] = {}  # The factor by which each field typically moves the odds of a click.

    @property
    def chosen(self) -> Quality:
        return Quality.of(self.held_out.p, self.held_out.outcomes)

    @property
    def previous(self) -> Quality | None:
        return None if (p := self.held_out.previous_p) is None else Quality.of(p, self.held_out.outcomes)


class _Choice(NamedTuple):
    attempt: Attempt
    relearn: bool
    before_factors: Attempt
    factorized: Attempt | None  # With more factors than the previous model has, if any were asked for.


def train(
    dataset: Dataset,
    k: int = DEFAULT_FACTORS,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    level_from: int = 0,
    negative_rate: float = 1.0,
    about: Mapping[str, Any] | None = None,
    training_arrays: Arrays | None = None,
    **model_options: Any,
) -> Trained:
    """`fit_all` explains `level_from`. The last three go to `Model.build`, with what the training adds to them."""
    if dataset.row_numbers is not None:
        check_size(int(dataset.row_numbers[-1]) + 1, k)
    work: list[float] = []

    def tell(share: float) -> None:
        progress(int(share * _STEPS), _STEPS)

    def add_work(amount: float) -> None:
        work.append(amount)
        tell(_TUNING_SHARE * (1 - np.exp(-sum(work) / _USUAL_WORK)))

    chosen, relearn, before, factorized = _choose(dataset, k, add_work)
    fitted = fit_all(
        dataset, chosen, relearn, level_from, negative_rate, lambda share: tell(1 - (1 - _TUNING_SHARE) * (1 - share))
    )
    prior, held, settings = dataset.prior, dataset.split.held, chosen.settings
    new = dataset.outcomes.at(~dataset.is_learnt)
    latest = (new if new.fewest_of_a_kind() else dataset.outcomes)._replace(negative_rate=negative_rate)
    facts = {
        "trainer": "fmserve",
        **(about or {}),
        "log_rows": len(dataset.is_learnt),
        "log_ends": msgspec.to_builtins(dataset.ends),
        "click_rate": float(f"{latest.click_rate():.6g}"),
        "remembered_impressions": max(1, round(new.weighted_impressions.sum() + (prior.impressions if prior else 0))),
        "epochs": chosen.epochs,
        **{name: getattr(settings, name) for name in RECORDED_SETTINGS},
        "held_out_auc": round(auc(chosen.p, held.outcomes), 4),
        "held_out_log_loss": round(chosen.loss, 4),
    }
    (w0, w, V), penalties = fitted.weights, settings.w_scale * settings.field_penalties
    if dataset.scales is not None:
        w, V = w / dataset.scales, V / dataset.scales[:, None]
    arrays = {name: _by_row(dataset, array) for name, array in fitted.evidence._asdict().items()}
    model = Model.build(
        w0,
        _by_row(dataset, w),
        _by_row(dataset, V),
        dataset.vocabulary,
        negative_rate=negative_rate,
        about=facts,
        copy=False,
        training_arrays={**(training_arrays or {}), **arrays, "penalties": penalties},
        **model_options,
    )
    gain = excess_loss(before.p, factorized.p, held.outcomes) if factorized else None
    return Trained(
        model,
        HeldOut(*held, chosen.p, prior.p[held.rows] if prior else None, dataset.split.is_fair),
        Quality.of(factorized.p, held.outcomes) if factorized else None,
        None if prior else Quality.of(before.p, held.outcomes),
        gain is not None and gain.mean > 2 * gain.standard_error,
        relearn,
        {field.name: effect for field, effect in zip(model.fields(), fitted.effects, strict=True)},
    )


def check_size(row_count: int, k: int) -> None:
    """For libsvm's features, where one stray number decides how many rows there are."""
    if (row_count - 1) * k > _MOST_FACTORS:
        raise InputError(
            f"V would have {row_count:,} rows of {k} factors, past the limit of {_MOST_FACTORS:,} in all. "
            "Hash the features into a smaller range, or give fewer --factors"
        )


def _choose(dataset: Dataset, k: int, progress: Callable[[float], None]) -> _Choice:
    """Rows that the previous model has learnt are left out, since its weights already say what they taught.

    But what a rare pair taught is lost in that summary. So factors are also tried on all the rows.
    """
    known_k = min(k, dataset.prior.weights.V.shape[1]) if dataset.prior else 0
    relearn = not dataset.split.is_fair  # Nothing else is left to fit.
    tuner = Tuner(dataset, known_k, progress, relearn=relearn)
    first = tuner.resumed() if dataset.prior else tuner.linear()
    widens = bool(k and dataset.is_learnt.any() and not relearn)
    if not widens and k == known_k:
        return _Choice(first, relearn, first, None)
    before = first
    if widens:
        tuner = Tuner(dataset, 0, progress, relearn=True)
        before = tuner.linear()
    rival = tuner.factorized(k, before)
    wins = tuner.beats(rival, first, CLEAR_GAIN) or (widens and rival.loss < (1 - _RELEARNING_GAIN) * first.loss)
    return _Choice(rival if wins else first, relearn or (wins and widens), first, rival if k > known_k else None)


def _by_row(dataset: Dataset, by_feature: NDArray[np.float32]) -> NDArray[np.float32]:
    """libsvm's features keep their own numbers, and the rows between them are zero."""
    if dataset.row_numbers is None:
        return by_feature
    by_row = np.zeros((dataset.row_numbers[-1] + 1, *by_feature.shape[1:]), np.float32)
    by_row[dataset.row_numbers] = by_feature
    return by_row
