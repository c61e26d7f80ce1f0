"""The rows for missing and unseen values, which stand for their field's average where the log has nothing better.

A row of zeros is not an average: the other weights have learnt to count on what the field usually adds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import logistic, shift_to_rate
from fmserve.training.fit.data import FitData, Sample
from fmserve.training.fit.prior import Weights

_ENOUGH_CURVATURE = 5
_MOST_ROWS = 50_000
_MOST_FACTORS = 8_000_000  # Of all the sample's entries together.


class FieldRows(NamedTuple):
    """A field has the rows from `first` to `missing`, which is its last."""

    first: int
    missing: int
    unseen: int | None  # A number is never unseen.


def move_to_averages(
    weights: Weights,
    data: FitData,
    fields: Sequence[FieldRows],
    whole: Sample,
    curvatures: NDArray[np.float64],
    penalties: NDArray[np.float32],
) -> list[float]:
    """Change `weights` in place. A row's curvature says how much the logs know of it, in about a click a unit.

    Returns the factor by which each field's values typically move the odds away from what its average would give.
    """
    if not fields:
        return []
    (w0, w, V), rows, prior, effects = weights, data.rows, data.prior, []
    entries_per_row = len(rows.features) / (len(rows.starts) - 1)
    sample = whole.at_most(int(np.clip(_MOST_FACTORS / entries_per_row / max(V.shape[1], 8), 200, _MOST_ROWS)))
    lengths = np.diff(rows.starts)[sample.rows]
    starts = np.cumsum(lengths) - lengths
    features = rows.features[np.repeat(rows.starts[sample.rows] - starts, lengths) + np.arange(lengths.sum())]
    owners = np.repeat(np.arange(len(lengths)), lengths)
    sums, terms = _sums(weights, features, starts)
    margins = w0 + math.log(sample.outcomes.negative_rate) + terms
    impressions = sample.outcomes.weighted_impressions

    field_of = np.searchsorted([field.first for field in fields], features, "right") - 1
    by_field = np.split(np.argsort(field_of, kind="stable"), np.cumsum(np.bincount(field_of))[:-1])
    for field, entries in zip(fields, by_field, strict=True):
        entries = entries[features[entries] != field.missing]
        if not len(entries):
            effects.append(1.0)
            continue
        given, first_entries = np.unique(owners[entries], return_index=True)
        own_sums, own_terms = _sums(weights, features[entries], first_entries)
        others = sums[given] - own_sums
        mean_v = np.average(own_sums, axis=0, weights=impressions[given])
        # The mean margin would not give the mean probability, so w is whatever keeps the predicted clicks the same.
        mean_w = float(np.average(own_terms, weights=impressions[given]))
        replaced = margins[given] - own_terms + mean_w + ((mean_v - own_sums) * others).sum(axis=1)
        variance = (impressions[given] * np.square(margins[given] - replaced)).sum() / impressions.sum()
        effects.append(math.exp(math.sqrt(variance)))
        rate = float(np.average(logistic(margins[given]), weights=impressions[given]))
        mean_w += shift_to_rate(replaced, impressions[given], rate)
        # A missing list stands for a whole one, and an unseen value for one of its items.
        for row, share in ((field.missing, 1.0), (field.unseen, len(given) / len(entries))):
            if row is not None:
                average, centre = share * np.append(mean_w, mean_v), np.zeros(1 + V.shape[1])
                if prior:
                    before = np.append(prior.weights.w[row], prior.weights.V[row])[: len(centre)]
                    centre[: len(before)] = before
                moved = _towards(average, np.append(w[row], V[row]), centre, curvatures[row], penalties[row])
                w[row], V[row] = moved[0], moved[1:]
    return effects


def _towards(
    average: NDArray[np.float64],
    learnt: NDArray[np.float32],
    centre: NDArray[np.float64],
    curvature: float,
    penalty: float,
) -> NDArray[np.float64]:
    """What would have been learnt, had the penalty drawn the row to `average` and not to `centre`."""
    redrawn = learnt + penalty / (penalty + curvature) * (average - centre)
    # A weak penalty would let a handful of impressions set the bid for every request that lacks the field.
    return average + min(1, curvature / _ENOUGH_CURVATURE) * (redrawn - average)


def _sums(
    weights: Weights, features: NDArray[np.int32], starts: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each run of entries: the sum of its vectors, and what its weights and its own pairs add to a margin."""
    vectors = weights.V[features].astype(np.float64)
    sums = np.add.reduceat(vectors, starts)
    alone = np.add.reduceat(weights.w[features] - np.square(vectors).sum(axis=1) / 2, starts)
    return sums, alone + np.square(sums).sum(axis=1) / 2
