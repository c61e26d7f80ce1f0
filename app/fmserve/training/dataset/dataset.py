"""A log made ready to be fitted."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.features.vocabulary import Vocabulary
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.dataset.holdout import Split
from fmserve.training.fit.data import FitData, Sample
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.missing_values import FieldRows
from fmserve.training.fit.prior import Hyperparameters, Prior
from fmserve.training.fit.rare_values import RareValues
from fmserve.training.warm_start.fingerprints import LogEnds
from fmserve.training.warm_start.warm_start import WarmStart


@dataclass(frozen=True)
class Dataset:
    rows: Examples
    outcomes: Outcomes
    field_sizes: NDArray[np.int64]  # How many features each field has. Pairs are all of one field.
    split: Split
    summaries: dict[str, str]  # What was made of each column.
    ends: LogEnds | None
    settings: Hyperparameters  # Those to start from.
    # For a warm start: what the previous model taught, which of the rows it has learnt already, and how many of each
    # feature's impressions it remembers.
    prior: Prior | None
    is_learnt: NDArray[np.bool_]
    earlier_impressions: NDArray[np.float32] | float
    # For columns.
    vocabulary: Vocabulary | None = None
    fields: tuple[FieldRows, ...] = ()
    rare_values: tuple[RareValues, ...] = ()
    changes: dict[str, str] = field(default_factory=dict)  # What a warm start adds to the fields, or leaves out.
    # For pairs: each feature's row of V, and what its x was divided by for the fit.
    row_numbers: NDArray[np.int64] | None = None
    scales: NDArray[np.float32] | None = None
    # For a correction, which has no fields and no factors: a fixed part of each row's margin, also in the prior's `p`.
    offsets: NDArray[np.float32] | None = None

    @property
    def feature_count(self) -> int:
        return int(self.field_sizes.sum())

    def fit_data(self, sample: Sample, *, relearn: bool = False, fix_pairs: bool = False) -> FitData:
        """Unless they are to be fitted again, the rows that the previous model has learnt are left out.

        With `fix_pairs`, what that model's factors add to each margin is the offset.
        """
        offsets = self.prior.pair_terms if fix_pairs and self.prior else self.offsets
        is_learnt = self.is_learnt[sample.rows]
        fitted, relearnt = (sample, sample.where(is_learnt)) if relearn else (sample.where(~is_learnt), None)
        return FitData(self.rows, self.field_sizes, fitted, self.prior, offsets, relearnt)


def earlier_impressions(start: WarmStart | None, old_rows: NDArray[np.int64]) -> NDArray[np.float32] | float:
    return (old_rows != ABSENT) * start.impressions[old_rows] if start else 0.0
