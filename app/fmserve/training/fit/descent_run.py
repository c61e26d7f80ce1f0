"""One run of descent over some rows, with given settings."""

import math

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import read_only
from fmserve.training.fit import descent
from fmserve.training.fit.data import FitData
from fmserve.training.fit.descent import BLOCK, LINEAR_WIDTH, V_PULL, VECTOR_WIDTH, W_G, W_PULL, Parameters, W
from fmserve.training.fit.prior import Hyperparameters, Parabolas, Prior, Weights

_SEED = 20100
_START_SCALE = 0.03
_FLOOR = 1e-12
_FADED = 1e-8  # What is left of a factor below this is the floor's doing, and would only lend it a false direction.
# The weights that count are an average of those after each stretch of rows, where the t-th counts about t² times.
# That takes out the noise of long steps, and with it most of what the seed decides.
_LONGEST_STRETCH = 2_000_000
_FEWEST_STRETCHES = 4
_FEWEST_STEPS = 20_000  # In an epoch, if the rows count that many impressions. A weight gets only so far in one step.


class DescentRun:
    """The same data and settings give the same weights."""

    def __init__(self, data: FitData, k: int, settings: Hyperparameters, start: Weights | None = None) -> None:
        """`start` has the w0 and w to begin with. Descent is slow to find those of rare values by itself."""
        assert not len(data.offsets), "only logistic regression is fitted beside an offset"
        self._data, self._k = data, k
        rows, outcomes = data.sample
        self._order = np.tile(rows, max(1, int(min(outcomes.impressions.sum(), _FEWEST_STEPS) / len(rows))))
        self._random = np.random.default_rng(_SEED)
        self._stretches = 0
        self._latest, self._average = _zeros(data.feature_count, k), _zeros(data.feature_count, k)
        none = read_only(np.empty(0), np.float32)
        self._objective = descent.Objective(data.targets, none, none, settings.w_step, settings.v_step)
        self._start_from_scratch(settings)
        if data.prior and (found := data.parabolas(settings)):
            self._start_from(data.prior, found, settings)
        if start:
            self._latest.bias[0], _by_feature(self._latest)[0][:, W] = start.w0, start.w

    def _start_from_scratch(self, settings: Hyperparameters) -> None:
        data, (linear, blocks) = self._data, _by_feature(self._latest)
        self._latest.bias[:] = data.first_w0, 1
        shares = 1 / np.maximum(data.entry_counts, 1)
        linear[:, W_G] = 1
        linear[:, W_PULL], linear[:, V_PULL] = data.w_penalties(settings) * shares, settings.v_penalty * shares
        # Factors past k start at zero, where their gradient keeps them. So do those of features that no row has.
        blocks[:, :, VECTOR_WIDTH:] = 1
        scales = np.where(data.entry_counts > 0, _START_SCALE, 0).astype(np.float32)[:, None]
        for block, first in enumerate(range(0, self._k, VECTOR_WIDTH)):
            width = min(VECTOR_WIDTH, self._k - first)
            blocks[:, block, :width] = scales * self._random.standard_normal((len(scales), width), np.float32)

    def _start_from(self, prior: Prior, found: Parabolas, settings: Hyperparameters) -> None:
        """Each weight starts at its centre. The factors that nothing is known of keep their random start around it."""
        (_, w, V), counts, (linear, blocks) = prior.weights, self._data.entry_counts, _by_feature(self._latest)
        shares = 1 / np.maximum(counts, 1)
        linear[:, W_PULL], linear[:, V_PULL] = found.w_penalties * shares, found.v_penalties * shares
        # Steps begin as short as they had become, or the first ones would scatter what was learnt.
        linear[:, W_G] += found.w_penalties - self._data.w_penalties(settings)
        blocks[:, :, VECTOR_WIDTH:] += (found.v_penalties - settings.v_penalty)[:, None, None]
        self._latest.bias[1] += linear[:, W_G].max()

        w_centres, v_centres = w * found.w_shrinkage, np.zeros((len(w), len(self._latest.sums)), np.float32)
        known_k, is_known = min(self._k, V.shape[1]), (found.evidence > 0)[:, None]
        np.multiply(V[:, :known_k], found.v_shrinkage[:, None], out=v_centres[:, :known_k])
        linear[:, W] = w_centres
        for block, first in enumerate(range(0, known_k, VECTOR_WIDTH)):
            end = min(first + VECTOR_WIDTH, known_k)
            blocks[:, block, : end - first] *= ~is_known
            blocks[:, block, : end - first] += v_centres[:, first:end]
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

    def margins(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        """Their mean probability misses the click rate by a few percent, until the caller sets w0."""
        margins = np.empty(len(chosen))
        descent.find_margins(self._data.rows, chosen, self._average, margins)
        return margins

    def weights(self, *, with_factors: bool = True) -> Weights:
        linear, blocks = _by_feature(self._average)
        V = np.empty((len(linear), 0), np.float32)
        if with_factors:
            V = blocks[:, :, :VECTOR_WIDTH].reshape(len(linear), len(self._average.sums))[:, : self._k]
        return Weights(float(self._average.bias[0]), linear[:, W].copy(), np.where(np.abs(V) < _FADED, 0, V))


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
