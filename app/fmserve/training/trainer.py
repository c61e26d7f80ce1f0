"""From columns or pairs in memory to a model: choose settings on held-out rows, then fit all the rows with them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.vocabulary import Vocabulary, from_fields
from fmserve.models.model import Model
from fmserve.training.columns import Column, Encoded, encode, interleave
from fmserve.training.descent import Examples
from fmserve.training.fitting import Fit
from fmserve.training.holdout import Split, is_passing_time, split_rows
from fmserve.training.metrics import Clicks, auc, loss_difference
from fmserve.training.tuning import Attempt, Tuner

DEFAULT_FACTORS = 8
_MOST_FACTORS = 1 << 30
_STEPS = 1000
_TUNING_SHARE = 0.9
_USUAL_ATTEMPTS = 7, 18  # Without factors, and with them. They only pace the progress bar.


@dataclass(frozen=True)
class Dataset:
    rows: Examples
    feature_count: int
    split: Split
    summaries: dict[str, str]  # What was made of each column.
    vocabulary: Vocabulary | None = None
    # For pairs: each feature's row of V, and what its x was divided by for descent.
    row_numbers: NDArray[np.int64] | None = None
    scales: NDArray[np.float32] | None = None


class Quality(NamedTuple):
    auc: float
    log_loss: float


class Trained(NamedTuple):
    model: Model
    linear: Quality
    factorized: Quality | None
    factors_pay: bool  # Whether they beat logistic regression by more than chance would.
    factors_dropped: bool  # Whether they lost to it, so that V is zero.


def from_columns(columns: list[Column], clicks: Clicks) -> Dataset:
    """Empties `columns`, so that each one's memory is freed as soon as it is encoded."""
    _check_clicks(clicks)
    split = split_rows(clicks, columns)
    summaries, kept, feature_count = {}, [], 0
    while columns:
        column = columns.pop(0)
        if is_passing_time(column):
            encoded = Encoded("left out: it holds the time of logging, which no later request can repeat")
        else:
            encoded = encode(column, len(clicks), feature_count)
        summaries[column.name] = encoded.summary
        feature_count += encoded.feature_count
        if encoded.field:
            kept.append(encoded)
    if not kept:
        reasons = "".join(f"; {name!r} is {summary}" for name, summary in list(summaries.items())[:5])
        raise InputError(f"no column is left to learn from{reasons}")
    vocabulary = from_fields([encoded.field for encoded in kept if encoded.field])
    return Dataset(interleave(kept, clicks), feature_count, split, summaries, vocabulary)


def from_pairs(
    starts: NDArray[np.int64], features: NDArray[np.int32], x: NDArray[np.float32], clicks: Clicks
) -> Dataset:
    """Features are rows of V, and `x` is empty if it is always 1. Overwrites both arrays."""
    _check_clicks(clicks)
    if not len(features):
        raise InputError("no row has a feature to learn from")
    is_used = np.zeros(int(features.max()) + 1, bool)
    is_used[features] = True
    dense, row_numbers = np.cumsum(is_used, dtype=np.int32) - 1, np.flatnonzero(is_used)
    pieces = [slice(start, start + (1 << 22)) for start in range(0, len(features), 1 << 22)]
    # One step size must suit every feature, so none may have an x past 1. The scale goes into the weights afterwards.
    scales = np.ones(len(row_numbers), np.float32)
    for piece in pieces:
        features[piece] = dense[features[piece]]
        if len(x):
            np.maximum.at(scales, features[piece], np.abs(x[piece]))
    for piece in pieces if len(x) else ():
        x[piece] /= scales[features[piece]]
    summary = f"{len(row_numbers):,} in use, numbered up to {row_numbers[-1]:,}"
    rows = Examples.of(starts, features, x, clicks)
    return Dataset(rows, len(row_numbers), split_rows(clicks), {"features": summary}, None, row_numbers, scales)


def _check_clicks(clicks: Clicks) -> None:
    if not 2 <= (count := int(clicks.sum())) <= len(clicks) - 2:
        raise InputError(
            f"training needs at least two clicks and two non-clicks, not {count:,} and {len(clicks) - count:,}"
        )


def train(
    dataset: Dataset,
    k: int = DEFAULT_FACTORS,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    about: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Trained:
    """`about` and `model_options` go to `Model.build`."""

    if dataset.row_numbers is not None and (highest := int(dataset.row_numbers[-1])) * k > _MOST_FACTORS:
        raise InputError(
            f"V would have {highest + 1:,} rows of {k} factors, past the limit of {_MOST_FACTORS:,} in all. "
            "Hash the features into a smaller range, or give fewer --factors"
        )

    def tell(share: float) -> None:
        progress(int(share * _STEPS), _STEPS)

    tuner = Tuner(
        dataset.rows,
        dataset.feature_count,
        dataset.split,
        lambda attempts: tell(_TUNING_SHARE * min(1, attempts / _USUAL_ATTEMPTS[k > 0])),
    )
    linear = tuner.linear()
    factorized = tuner.factorized(k, linear) if k else linear
    gain = loss_difference(linear.losses, factorized.losses)
    chosen = factorized if gain.mean > -gain.standard_error else linear

    every_row = np.arange(len(dataset.rows.clicks))
    fit = Fit(dataset.rows, every_row, dataset.feature_count, chosen.k, chosen.settings)
    for epoch in range(1, chosen.epochs + 1):
        fit.epoch()
        tell(_TUNING_SHARE + (1 - _TUNING_SHARE) * epoch / chosen.epochs)
    fit.centre(every_row)
    w0, w, V = fit.weights()
    del fit

    def quality(attempt: Attempt) -> Quality:
        return Quality(auc(attempt.p, tuner.held_clicks), attempt.loss)

    facts = {
        "trainer": "fmserve",
        **(about or {}),
        "log_rows": len(every_row),
        "epochs": chosen.epochs,
        **{name: round(value, 4) for name, value in chosen.settings._asdict().items()},
        **{f"held_out_{name}": round(value, 4) for name, value in quality(chosen)._asdict().items()},
    }
    model = Model.build(w0, *_as_served(dataset, w, V, k), dataset.vocabulary, about=facts, copy=False, **model_options)
    pays = gain.mean > 2 * gain.standard_error and gain.mean > 1e-3 * linear.loss
    return Trained(model, quality(linear), quality(factorized) if k else None, pays, chosen.k < k)


def _as_served(
    dataset: Dataset, w: NDArray[np.float32], V: NDArray[np.float32], k: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    if V.shape[1] < k:
        V = np.zeros((len(w), k), np.float32)
    if dataset.row_numbers is None or dataset.scales is None:
        return w, V
    row_count = dataset.row_numbers[-1] + 1
    all_w, all_V = np.zeros(row_count, np.float32), np.zeros((row_count, k), np.float32)
    all_w[dataset.row_numbers], all_V[dataset.row_numbers] = w / dataset.scales, V / dataset.scales[:, None]
    return all_w, all_V
