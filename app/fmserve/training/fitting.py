"""One run of descent over some rows, with given settings."""

import math

import numpy as np
from numpy.typing import NDArray

from fmserve.training.descent import (
    BLOCK,
    LINEAR_WIDTH,
    SHARE,
    VECTOR_WIDTH,
    W_G,
    Examples,
    Hyperparameters,
    Parameters,
    W,
    blend,
    count_entries,
    descend,
    find_margins,
)

_SEED = 20100
_START_SCALE = 0.03
_FLOOR = 1e-12
_FADED = 1e-8  # What is left of a factor below this is the floor's doing, and would only lend it a false direction.
# The weights that count are a moving average over stretches of rows, which takes out most of the steps' noise.
_STRETCH_ROWS = 2_000_000
_LATEST_SHARE = 0.3
_NEWTON_STEPS = 3


class Fit:
    """The chosen rows must hold a click and a non-click. The same rows and settings give the same weights."""

    def __init__(
        self, rows: Examples, chosen: NDArray[np.int64], feature_count: int, k: int, settings: Hyperparameters
    ) -> None:
        self._rows, self._settings, self._k = rows, settings, k
        self._order = chosen.copy()
        self._random = np.random.default_rng(_SEED)
        self._stretches = 0
        self._latest, self._average = _zeros(feature_count, k), _zeros(feature_count, k)

        counts = np.zeros(feature_count)
        count_entries(rows, chosen, counts)
        self._click_rate = float(rows.clicks[chosen].mean(dtype=np.float64))
        self._latest.bias[:] = math.log(self._click_rate / (1 - self._click_rate)), 1
        linear = self._latest.linear.reshape(-1, LINEAR_WIDTH)
        linear[:, W_G], linear[:, SHARE] = 1, 1 / np.maximum(counts, 1)
        # Factors past k start at zero, where their gradient keeps them. So do those of features that no row has.
        blocks = self._latest.factors.reshape(feature_count, math.ceil(k / VECTOR_WIDTH), BLOCK)
        blocks[:, :, VECTOR_WIDTH:] = 1
        scales = np.where(counts > 0, _START_SCALE, 0).astype(np.float32)[:, None]
        for block, first in enumerate(range(0, k, VECTOR_WIDTH)):
            width = min(VECTOR_WIDTH, k - first)
            blocks[:, block, :width] = scales * self._random.standard_normal((feature_count, width), np.float32)

    def epoch(self) -> None:
        """One pass in a new order."""
        self._random.shuffle(self._order)
        for stretch in np.array_split(self._order, math.ceil(len(self._order) / _STRETCH_ROWS)):
            descend(self._rows, stretch, self._settings, self._latest)
            self._stretches += 1
            share = max(_LATEST_SHARE, 1 / self._stretches)
            self._average.bias[0] += share * (self._latest.bias[0] - self._average.bias[0])
            blend(self._average.linear, self._latest.linear, share)
            blend(self._average.factors, self._latest.factors, share)

    def centre(self, sample: NDArray[np.int64]) -> None:
        """Set w0 so that the mean p of `sample` is the click rate, as it is at the optimum.

        An average of noisy weights misses that by a few percent, and a bid is as far off as its p.
        """
        margins, shift = self._margins(sample), 0.0
        for _ in range(_NEWTON_STEPS):
            p = _logistic(margins + shift)
            shift += float(np.clip((self._click_rate - p.mean()) / max((p * (1 - p)).mean(), 1e-12), -1, 1))
        self._average.bias[0] += shift

    def predict(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        return _logistic(self._margins(chosen))

    def _margins(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        margins = np.empty(len(chosen))
        find_margins(self._rows, chosen, self._average, margins)
        return margins

    def weights(self) -> tuple[float, NDArray[np.float32], NDArray[np.float32]]:
        """w0, w and V."""
        w = self._average.linear[W::LINEAR_WIDTH].copy()
        blocks = self._average.factors.reshape(len(w), math.ceil(self._k / VECTOR_WIDTH), BLOCK)
        V = blocks[:, :, :VECTOR_WIDTH].reshape(len(w), len(self._average.sums))[:, : self._k]
        return float(self._average.bias[0]), w, np.where(np.abs(V) < _FADED, np.float32(0), V)


def _logistic(margins: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(1 / (1 + np.exp(-np.maximum(margins, -700))))


def _zeros(feature_count: int, k: int) -> Parameters:
    blocks = math.ceil(k / VECTOR_WIDTH)
    room = np.zeros((feature_count * blocks + 1) * BLOCK, np.float32)
    first = -(room.ctypes.data // room.itemsize) % BLOCK  # Puts each block on a cache line of its own.
    factors = room[first : first + feature_count * blocks * BLOCK]
    linear, sums = np.zeros(feature_count * LINEAR_WIDTH, np.float32), np.zeros(blocks * VECTOR_WIDTH, np.float32)
    floors = np.where(np.arange(len(sums)) < k, _FLOOR, 0).astype(np.float32)
    return Parameters(np.zeros(2), linear, factors, sums, floors)
