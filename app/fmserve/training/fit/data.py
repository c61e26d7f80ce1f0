"""What all fits to the same rows share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import calibration, click_noise, logit, shift_to_rate
from fmserve.kernels.compiling import read_only
from fmserve.training.fit.descent import Examples, add_by_feature
from fmserve.training.fit.prior import Hyperparameters, Parabolas, Prior, parabolas

_STANDARD_ERRORS = 1.5


class Sample(NamedTuple):
    """Some rows of a log, and what came of them."""

    rows: NDArray[np.int64]
    outcomes: Outcomes

    def where(self, is_chosen: NDArray[np.bool_]) -> "Sample":
        return self if is_chosen.all() else Sample(self.rows[is_chosen], self.outcomes.at(is_chosen))

    def at_most(self, count: int) -> "Sample":
        """A random few of those that stand for any impression."""
        counting = np.flatnonzero(self.outcomes.impressions)
        chosen = np.sort(np.random.default_rng(0).permutation(counting)[:count])
        return Sample(self.rows[chosen], self.outcomes.at(chosen))


class FitData:
    def __init__(
        self,
        rows: Examples,
        field_sizes: NDArray[np.int64],
        sample: Sample,
        prior: Prior | None = None,
        offsets: NDArray[np.float32] | None = None,
        relearnt: Sample | None = None,
    ) -> None:
        """The `sample` is what is fitted, and must hold a click and a non-click.

        `offsets` has a fixed part of the margin for each of the `rows`. `relearnt` is the part of the sample that the
        prior has learnt already.
        """
        self.rows, self.field_sizes, self.sample, self.prior = rows, field_sizes, sample, prior
        self.feature_count = int(field_sizes.sum())
        self.offsets = read_only(np.empty(0) if offsets is None else offsets, np.float32)
        self._relearnt = self.impressions_by_feature(relearnt).astype(np.float32) if relearnt else 0.0
        self.click_rate = rate_to_predict(sample, prior)
        if prior:
            w0, margins = prior.weights.w0, logit(prior.p[sample.rows])
        else:
            w0 = float(logit(self.click_rate) - self.offsets_at(sample.rows).mean())
            margins = w0 + self.offsets_at(sample.rows)
        self.first_w0 = w0 + shift_to_rate(margins, sample.outcomes.weighted_impressions, self.click_rate)

    def offsets_at(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.offsets[chosen].astype(np.float64) if len(self.offsets) else np.zeros(len(chosen))

    def impressions_by_feature(self, sample: Sample) -> NDArray[np.float64]:
        return total_by_feature(self.rows, self.feature_count, sample.rows, sample.outcomes.weighted_impressions)

    def w_penalties(self, settings: Hyperparameters) -> NDArray[np.float32]:
        return np.repeat(settings.w_scale * settings.field_penalties, self.field_sizes)

    def parabolas(self, settings: Hyperparameters) -> Parabolas | None:
        return self.prior and parabolas(self.prior, self.w_penalties(settings), settings, self._relearnt)

    def evidence_left(self, settings: Hyperparameters) -> NDArray[np.float32] | float:
        return found.evidence if (found := self.parabolas(settings)) else 0.0

    @cached_property
    def entry_counts(self) -> NDArray[np.float64]:
        return total_by_feature(self.rows, self.feature_count, self.sample.rows, np.ones(len(self.sample.rows)))

    @cached_property
    def targets(self) -> NDArray[np.float32]:
        """Each row's impressions and clicks, side by side as descent reads them."""
        (rows, outcomes), targets = self.sample, np.zeros((len(self.rows.starts) - 1, 2), np.float32)
        targets[rows, 0], targets[rows, 1] = outcomes.weighted_impressions, outcomes.weighted_clicks
        return read_only(targets.reshape(-1), np.float32)


def rate_to_predict(sample: Sample, prior: Prior | None) -> float:
    """A short log's click rate is mostly noise, and every bid would follow it.

    Where noise can explain the previous model's error, the log counts only for its share of all that is remembered.
    """
    if not prior:
        return sample.outcomes.click_rate()
    error = calibration(prior.p[sample.rows], sample.outcomes) - 1
    share_of_prior = prior.impressions / (prior.impressions + sample.outcomes.weighted_impressions.sum())
    share_of_noise = (_STANDARD_ERRORS * click_noise(sample.outcomes)) ** 2 / max(error**2, 1e-12)
    return sample.outcomes.click_rate() * (1 + min(share_of_prior, share_of_noise) * error)


def total_by_feature(
    rows: Examples, feature_count: int, chosen: NDArray[np.int64], amounts: NDArray[np.float64]
) -> NDArray[np.float64]:
    totals = np.zeros(feature_count)
    add_by_feature(rows, chosen, amounts, totals)
    return totals
