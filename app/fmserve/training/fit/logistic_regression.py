"""Logistic regression, solved by Newton's method. It has no step size and no number of epochs to choose.

`newton.py` has the equations. Products of vectors are summed by NumPy, since BLAS's depend on its number of threads.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import logistic
from fmserve.training.fit.data import FitData
from fmserve.training.fit.newton import Vector, add_curvature_times, add_derivatives, multiply
from fmserve.training.fit.prior import Hyperparameters, Weights

_MOST_STEPS = 30
_MOST_PASSES = 200  # For one step.
_MOST_HALVINGS = 20
_LEAST_GAIN = 2e-6  # As a share of the objective. Solving for a step ends when three passes in a row gain less.
_LAST_STEP = 100  # After a step that gains less than this many times that, another would gain next to nothing.


class LinearFit:
    def __init__(
        self,
        data: FitData,
        settings: Hyperparameters,
        start: Weights | None = None,
        before_pass: Callable[[], None] = lambda: None,
    ) -> None:
        """The nearer `start` is to the result, the sooner it is found. `before_pass` may raise to stop the work."""
        self._before_pass = before_pass
        self._data, found = data, data.parabolas(settings)
        self._impressions, self._clicks = (
            data.sample.outcomes.weighted_impressions,
            data.sample.outcomes.weighted_clicks,
        )
        self._penalties = np.append(found.w_penalties if found else data.w_penalties(settings), 0.0)
        self._centres = np.zeros(data.feature_count + 1)
        if found and data.prior:
            self._centres[:-1] = data.prior.weights.w * found.w_shrinkage
        self._w = np.append(start.w, start.w0) if start else np.append(self._centres[:-1], data.first_w0)
        self._solve()

    def margins(self, chosen: NDArray[np.int64]) -> NDArray[np.float64]:
        return self._times(chosen, self._w) + self._data.offsets_at(chosen)

    def weights(self) -> Weights:
        return Weights(float(self._w[-1]), self._w[:-1].astype(np.float32), np.empty((len(self._w) - 1, 0), np.float32))

    def _solve(self) -> None:
        chosen = self._data.sample.rows
        margins = self.margins(chosen)
        objective = self._objective(self._w, margins)
        for _ in range(_MOST_STEPS):
            step = self._newton_step(logistic(margins), _LEAST_GAIN * objective)
            moves = self._times(chosen, step)
            for _ in range(_MOST_HALVINGS):  # Far from the optimum, a whole step can overshoot.
                if (lower := self._objective(self._w + step, margins + moves)) <= objective:
                    break
                step, moves = step / 2, moves / 2
            else:
                return
            self._w, margins, gain, objective = self._w + step, margins + moves, objective - lower, lower
            if gain < _LAST_STEP * _LEAST_GAIN * objective:
                return

    def _newton_step(self, p: NDArray[np.float64], least_gain: float) -> Vector:
        rows, chosen, h = self._data.rows, self._data.sample.rows, self._impressions * p * (1 - p)
        gradient, self.curvatures = self._penalties * (self._w - self._centres), np.zeros(len(self._w))
        add_derivatives(rows, chosen, self._impressions * p - self._clicks, h, gradient, self.curvatures)
        scales = 1 / np.maximum(self.curvatures + self._penalties, 1e-9)
        step, residual, direction = np.zeros(len(gradient)), -gradient, -gradient * scales
        size, gains = _dot(residual, direction), list[float]()
        while size > 0 and len(gains) < _MOST_PASSES:
            self._before_pass()
            product = self._penalties * direction
            add_curvature_times(rows, chosen, h, direction, product)
            length = size / max(_dot(direction, product), 1e-300)
            step += length * direction
            residual -= length * product
            gains.append(length * size / 2)
            if len(gains) >= 3 and sum(gains[-3:]) < max(least_gain, sum(gains) / 100):
                break
            scaled = residual * scales
            earlier_size, size = size, _dot(residual, scaled)
            direction = scaled + size / earlier_size * direction
        return step

    def _objective(self, w: Vector, margins: NDArray[np.float64]) -> float:
        losses = self._impressions * (np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins))))
        return float((losses - self._clicks * margins).sum()) + _dot(self._penalties, (w - self._centres) ** 2) / 2

    def _times(self, chosen: NDArray[np.int64], vector: Vector) -> NDArray[np.float64]:
        products = np.empty(len(chosen))
        multiply(self._data.rows, chosen, vector, products)
        return products


def _dot(one: Vector, other: Vector) -> float:
    return float((one * other).sum())
