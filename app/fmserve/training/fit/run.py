"""One run of descent over some rows, with given settings."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import calibration, click_noise, logistic, logit, shift_to_rate
from fmserve.kernels.compiling import read_only
from fmserve.training.fit import descent
from fmserve.training.fit.descent import BLOCK, LINEAR_WIDTH, V_PULL, VECTOR_WIDTH, W_G, W_PULL, Examples, Parameters, W
from fmserve.training.fit.prior import Hyperparameters, Prior, Weights, parabolas

_SEED = 20100
_START_SCALE = 0.03
_FLOOR = 1e-12
_FADED = 1e-8  # What is left of a factor below this is the floor's doing, and would only lend it a false direction.
# The weights that count are an average of those after each stretch of rows, where the t-th counts about t² times.
# That takes out the noise of long steps, and with it most of what the seed decides.
_LONGEST_STRETCH = 2_000_000
_FEWEST_STRETCHES = 4
_FEWEST_STEPS = 20_000  # In an epoch, if the rows count that many impressions. A weight gets only so far in one step.
_STANDARD_ERRORS = 1.5


class Sample(NamedTuple):
    """Some rows of a log, and what came of them."""

    rows: NDArray[np.int64]
    outcomes: Outcomes

    def at_most(self, count: int) -> "Sample":
        """A random few of those that stand for any impression."""
        counting = np.flatnonzero(self.outcomes.impressions)
        chosen = np.sort(np.random.default_rng(0).permutation(counting)[:count])
        return Sample(self.rows[chosen], self.outcomes.at(chosen))


class FitData:
    """What all fits to the same rows share. The rows must hold a click and a non-click."""

    def __init__(self, rows: Examples, feature_count: int, sample: Sample, prior: Prior | None = None) -> None:
        self.rows, self.feature_count, self.prior = rows, feature_count, prior
        passes = max(1, int(min(sample.outcomes.impressions.sum(), _FEWEST_STEPS) / len(sample.rows)))
        self.epoch_rows = np.tile(sample.rows, passes)
        targets = np.zeros((len(rows.starts) - 1, 2), np.float32)
        targets[sample.rows, 0] = sample.outcomes.weighted_impressions
        targets[sample.rows, 1] = sample.outcomes.weighted_clicks
        self.targets = read_only(targets.reshape(-1), np.float32)
        self.entry_counts = total_by_feature(rows, feature_count, sample.rows, np.ones(len(sample.rows)))
        self.click_rate = rate_to_predict(sample, prior)
        self.first_w0 = float(logit(self.click_rate))
        if prior:
            shift = shift_to_rate(logit(prior.p[sample.rows]), sample.outcomes.weighted_impressions, self.click_rate)
            self.first_w0 = prior.weights.w0 + shift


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
    descent.add_by_feature(rows, chosen, amounts, totals)
    return totals


class DescentRun:
    """The same data and settings give the same weights."""

    def __init__(self, data: FitData, k: int, settings: Hyperparameters) -> None:
        self._data, self._k = data, k
        self._order = data.epoch_rows.copy()
        self._random = np.random.default_rng(_SEED)
        self._stretches = 0
        self._latest, self._average = _zeros(data.feature_count, k), _zeros(data.feature_count, k)
        none = read_only(np.empty(0), np.float32)
        self._objective = descent.Objective(data.targets, none, none, settings.w_step, settings.v_step)
        self._start_from_scratch(settings)
        if data.prior:
            self._start_from(data.prior, settings)

    def _start_from_scratch(self, settings: Hyperparameters) -> None:
        data, (linear, blocks) = self._data, _by_feature(self._latest)
        self._latest.bias[:] = data.first_w0, 1
        shares = 1 / np.maximum(data.entry_counts, 1)
        linear[:, W_G] = 1
        linear[:, W_PULL], linear[:, V_PULL] = settings.w_penalty * shares, settings.v_penalty * shares
        # Factors past k start at zero, where their gradient keeps them. So do those of features that no row has.
        blocks[:, :, VECTOR_WIDTH:] = 1
        scales = np.where(data.entry_counts > 0, _START_SCALE, 0).astype(np.float32)[:, None]
        for block, first in enumerate(range(0, self._k, VECTOR_WIDTH)):
            width = min(VECTOR_WIDTH, self._k - first)
            blocks[:, block, :width] = scales * self._random.standard_normal((len(scales), width), np.float32)

    def _start_from(self, prior: Prior, settings: Hyperparameters) -> None:
        """A feature that no row has goes straight to its centre. A new feature or factor starts from scratch."""
        (_, w, V), counts, (linear, blocks) = prior.weights, self._data.entry_counts, _by_feature(self._latest)
        of_w, of_V = parabolas(prior, settings)
        shares = 1 / np.maximum(counts, 1)
        linear[:, W_PULL], linear[:, V_PULL] = of_w.penalties * shares, of_V.penalties * shares
        # Steps begin as short as they had become, or the first ones would scatter what was learnt.
        linear[:, W_G] += of_w.penalties - settings.w_penalty
        blocks[:, :, VECTOR_WIDTH:] += (of_V.penalties - settings.v_penalty)[:, None, None]
        self._latest.bias[1] += linear[:, W_G].max()

        w_centres, v_centres = w * of_w.shrinkage, np.zeros((len(w), len(self._latest.sums)), np.float32)
        known_k, is_known = min(self._k, V.shape[1]), prior.evidence[:, None] > 0
        np.multiply(V[:, :known_k], of_V.shrinkage[:, None], out=v_centres[:, :known_k])
        linear[:, W] = np.where(counts > 0, w, w_centres)
        for block, first in enumerate(range(0, known_k, VECTOR_WIDTH)):
            end = min(first + VECTOR_WIDTH, known_k)
            blocks[:, block, : end - first] *= ~is_known
            blocks[:, block, : end - first] += V[:, first:end]
            np.copyto(blocks[:, block, : end - first], v_centres[:, first:end], where=counts[:, None] == 0)
        self._objective = self._objective._replace(
            w_centres=read_only(w_centres, np.float32), v_centres=read_only(v_centres.reshape(-1), np.float32)
        )

    def epoch(self) -> None:
        """One pass in a new order."""
        self._random.shuffle(self._order)
        count = max(_FEWEST_STRETCHES, math.ceil(len(self._order) / _LONGEST_STRETCH))
        for stretch in np.array_split(self._order, min(count, len(self._order))):
            descent.descend(self._data.rows, stretch, self._objective, self._latest)
            self._stretches += 1
            share = 3 / (self._stretches + 2)
            self._average.bias[0] += share * (self._latest.bias[0] - self._average.bias[0])
            descent.blend(self._average.linear, self._latest.linear, share)
            descent.blend(self._average.factors, self._latest.factors, share)

    def centre(self, sample: Sample, rate: float | None = None) -> None:
        """Set w0 so that the mean p of `sample` is the click rate, as it is at the optimum.

        An average of noisy weights misses that by a few percent, and a bid is as far off as its p.
        """
        weights = sample.outcomes.weighted_impressions
        self._average.bias[0] += shift_to_rate(
            self._margins(sample.rows), weights, rate or rate_to_predict(sample, self._data.prior)
        )

    def predict(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        return logistic(self._margins(chosen))

    def _margins(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        margins = np.empty(len(chosen))
        descent.find_margins(self._data.rows, chosen, self._average, margins)
        return margins

    def weights(self) -> Weights:
        linear, blocks = _by_feature(self._average)
        V = blocks[:, :, :VECTOR_WIDTH].reshape(len(linear), len(self._average.sums))[:, : self._k]
        V = np.where(np.abs(V) < _FADED, np.float32(0), V)
        return Weights(float(self._average.bias[0]), linear[:, W].copy(), V)


def _by_feature(parameters: Parameters) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Views of `linear` and of the blocks of `factors`, with a feature in each row."""
    linear = parameters.linear.reshape(-1, LINEAR_WIDTH)
    return linear, parameters.factors.reshape(len(linear), len(parameters.sums) // VECTOR_WIDTH, BLOCK)


def _zeros(feature_count: int, k: int) -> Parameters:
    blocks = math.ceil(k / VECTOR_WIDTH)
    room = np.zeros((feature_count * blocks + 1) * BLOCK, np.float32)
    first = -(room.ctypes.data // room.itemsize) % BLOCK  # Puts each block on a cache line of its own.
    factors = room[first : first + feature_count * blocks * BLOCK]
    linear, sums = np.zeros(feature_count * LINEAR_WIDTH, np.float32), np.zeros(blocks * VECTOR_WIDTH, np.float32)
    floors = np.where(np.arange(len(sums)) < k, _FLOOR, 0).astype(np.float32)
    return Parameters(np.zeros(2), linear, factors, sums, floors)
