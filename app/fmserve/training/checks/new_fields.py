"""Whether a column that a model lacks has earned a field in it. Callers may send any key, and most say nothing.

The log's new rows are cut into blocks. The column's weights are learnt from the earlier blocks, and are tried on the
next. By chance alone, they lower the summed log loss by G or more with a probability of at most e^−G.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import log_loss, logistic, shift_to_rate
from fmserve.training.fit.prior import FIRST_PENALTY
from fmserve.training.fit.rare_values import derivatives, newton_steps

MOST_ROWS = 200_000
_BLOCKS = 8
_PENALTIES = 3, 30, 300
_LEAST_GAIN = math.log(1000)  # The same junk is tried every hour.
_LEAST_SHARE_OF_LOSS = 1e-4


class FieldValues(NamedTuple):
    """A field's values on the rows of the test: row `rows[i]` has the value numbered `codes[i]`."""

    rows: NDArray[np.int64]
    codes: NDArray[np.int32]


class NewFieldTest:
    def __init__(
        self, margins: NDArray[np.float64], sums: NDArray[np.float32], outcomes: Outcomes, known: Sequence[FieldValues]
    ) -> None:
        """`margins` and `sums` are each row's φ and s under the previous model, whose fields are the `known`."""
        self._outcomes, self._blocks = outcomes, np.arange(len(margins)) * _BLOCKS // len(margins)
        # A column gets no credit for telling the time, nor for what the model's own fields are about to learn.
        margins, impressions, rate = margins.copy(), outcomes.weighted_impressions, outcomes.click_rate()
        for block in np.unique(self._blocks[impressions > 0]):
            rows = self._blocks == block
            smoothed = (outcomes.weighted_clicks[rows].sum() + 1) / (impressions[rows].sum() + 1 / rate)
            margins[rows] += shift_to_rate(margins[rows], impressions[rows], smoothed)
        for rows, codes in known:
            slopes, curvatures = (np.bincount(codes, by_row[rows]) for by_row in derivatives(margins, outcomes))
            margins += np.bincount(rows, newton_steps(slopes, curvatures, FIRST_PENALTY)[codes], len(margins))
        self._margins, self._derivatives = margins, derivatives(margins, outcomes)
        self._loss, self._directions = self._summed_loss(margins), _main_directions(sums)

    def is_passed_by(self, field: FieldValues) -> bool:
        """By a weight for each value, or by that and a vector, which is how a field that only interacts passes."""
        alone = self._moves(field, np.ones(len(self._margins)))
        with_pairs = alone + sum(self._moves(field, direction) for direction in self._directions)
        gain = self._loss - min(self._summed_loss(self._margins + moves) for moves in (*alone, *with_pairs))
        return gain > max(_LEAST_GAIN, _LEAST_SHARE_OF_LOSS * self._loss)

    def _moves(self, field: FieldValues, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each penalty, what each row's margin gains from a weight on `x` that the earlier blocks have taught."""
        (rows, codes), (slopes, curvatures) = field, self._derivatives
        cells, size = codes * _BLOCKS + self._blocks[rows], (int(codes.max()) + 1) * _BLOCKS
        sums = (
            np.bincount(cells, by_row[rows], size).reshape(-1, _BLOCKS) for by_row in (slopes * x, curvatures * x**2)
        )
        slopes, curvatures = ((by_block.cumsum(axis=1) - by_block).reshape(-1)[cells] for by_block in sums)
        return x * [np.bincount(rows, newton_steps(slopes, curvatures, penalty), len(x)) for penalty in _PENALTIES]

    def _summed_loss(self, margins: NDArray[np.float64]) -> float:
        # Divided so, large weights do not pass for many observations.
        scale = np.average(self._outcomes.weights, weights=self._outcomes.weighted_impressions)
        return float(log_loss(logistic(margins), self._outcomes) * self._outcomes.weighted_impressions.sum() / scale)


def _main_directions(sums: NDArray[np.float32]) -> NDArray[np.float64]:
    """The rows' principal components, with a variance of 1. Being uncorrelated, they can be learnt one at a time."""
    components, sizes, _ = np.linalg.svd(sums - sums.mean(axis=0, dtype=float), full_matrices=False)
    return np.asarray(components.T[sizes > sizes.max(initial=1e-6) / 10] * math.sqrt(len(sums)))
