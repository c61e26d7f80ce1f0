"""A dataset from libsvm's pairs, whose features are numbered already."""

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.dataset.dataset import Dataset, earlier_impressions
from fmserve.training.dataset.holdout import split_rows
from fmserve.training.fit.descent import Examples
from fmserve.training.warm_start.fingerprints import last_features, log_ends
from fmserve.training.warm_start.previous_model import FEWEST_REMEMBERED, first_settings
from fmserve.training.warm_start.warm_start import WarmStart

_PIECE_ENTRIES = 1 << 22


def from_pairs(
    starts: NDArray[np.int64],
    features: NDArray[np.int32],
    x: NDArray[np.float32],
    outcomes: Outcomes,
    start: WarmStart | None = None,
) -> Dataset:
    """Features are rows of V, and `x` is empty if it is always 1. Overwrites both arrays."""
    ends = log_ends(last_features(starts, features), outcomes)
    is_learnt = start.is_learnt if start else np.zeros(len(outcomes.clicks), bool)
    is_remembered = start.impressions >= FEWEST_REMEMBERED if start else np.empty(0, bool)
    is_used = np.zeros(max(int(features.max()) + 1, len(is_remembered)), bool)
    is_used[: len(is_remembered)] = is_remembered
    is_used[features] = True
    dense, row_numbers = np.cumsum(is_used, dtype=np.int32) - 1, np.flatnonzero(is_used)
    pieces = [slice(first, first + _PIECE_ENTRIES) for first in range(0, len(features), _PIECE_ENTRIES)]
    # One step size must suit every feature, so none may have an x past 1. The scale goes into the weights afterwards.
    scales = np.ones(len(row_numbers), np.float32)
    for piece in pieces:
        features[piece] = dense[features[piece]]
        if len(x):
            np.maximum.at(scales, features[piece], np.abs(x[piece]))
    for piece in pieces if len(x) else ():
        x[piece] /= scales[features[piece]]
    rows, old_rows = Examples.of(starts, features, x), np.where(row_numbers < len(is_remembered), row_numbers, ABSENT)
    split = split_rows(outcomes, is_learnt=is_learnt)
    return Dataset(
        rows,
        outcomes,
        np.array([len(scales)]),
        split,
        {"features": f"{len(row_numbers):,} in use, numbered up to {row_numbers[-1]:,}"},
        ends,
        first_settings(start.previous if start else None, [""]),
        start.prior(rows, old_rows, split.fitted, scales=scales) if start else None,
        is_learnt,
        earlier_impressions(start, old_rows),
        row_numbers=row_numbers,
        scales=scales,
    )
