"""Choosing the penalties, the steps and the number of epochs, by log loss on held-out rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fmserve.evaluation.metrics import Probabilities, excess_loss, log_loss
from fmserve.training.dataset.dataset import Dataset
from fmserve.training.fit.prior import Hyperparameters
from fmserve.training.fit.run import DescentRun, FitData

_FIRST_SETTINGS = Hyperparameters(w_penalty=10.0, v_penalty=0.0, w_step=0.1, v_step=0.2)
# From where V stays at zero on most logs to where it is nearly free. Loss is flat at the top, so no walk could start
# there: the whole ladder is tried, until it plainly overfits.
_V_PENALTIES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0)
# Warm starts walk on from each other's settings without end, and must not wander off.
_LOWEST = Hyperparameters(w_penalty=0.1, v_penalty=0.1, w_step=0.005, v_step=0.01, inertia=0.01)
_HIGHEST = Hyperparameters(w_penalty=1000.0, v_penalty=3000.0, w_step=2.0, v_step=4.0, inertia=1.0)
_PLAINLY_WORSE = 1.01
_MOST_MOVES = 4
_FEWEST_OF_A_KIND = 10  # With fewer held-out clicks, a standard error says nothing, and the settings stay.
_SAMPLE_ROWS = 20_000
_LONG_LOG_ROWS = 1_000_000
# A smaller share of the loss is not worth another epoch or another attempt.
_LEAST_GAIN = 1e-4
# What factors, or other steps, must gain. Either adds noise, which wins less than this by luck.
CLEAR_GAIN = 1e-3
# How many standard errors a gain must be. A warm start asks more, since it makes the same choices again every hour.
_CERTAINTY, _WARM_CERTAINTY = 0.5, 2.5


class Attempt(NamedTuple):
    settings: Hyperparameters
    k: int
    epochs: int
    p: Probabilities  # For the held-out rows, as is the loss.
    loss: float


class Tuner:
    def __init__(self, dataset: Dataset, progress: Callable[[float], None]) -> None:
        """`progress` is told how many attempts are done, in fractions."""
        fitted, self._held, _, is_fair = dataset.split
        self._can_compare = is_fair and self._held.outcomes.fewest_of_a_kind() >= _FEWEST_OF_A_KIND
        self._data = FitData(dataset.rows, dataset.feature_count, fitted, dataset.prior)
        self._progress, self._done = progress, 0
        self._sample = fitted.at_most(_SAMPLE_ROWS)
        # A long log gives each weight many steps in one epoch, and so does a short one after a long past.
        self._most_epochs = int(np.clip(3e7 / len(fitted.rows), 4, 40))
        # On a short log, a fit that happens to look best after an epoch or two does not repeat that on all the rows.
        self._fewest_epochs = int(np.clip(4e5 / len(fitted.rows), 1, 8))
        self._is_long = len(fitted.rows) > (_LONG_LOG_ROWS / 5 if dataset.prior else _LONG_LOG_ROWS)

    def linear(self) -> Attempt:
        best = self._walk(self._try(0, _FIRST_SETTINGS), 3, "w_penalty")
        return self._walk(best, 2, "w_step", least_gain=CLEAR_GAIN)

    def factorized(self, k: int, linear: Attempt) -> Attempt:
        # The noise of long steps keeps sparse pairs from being overfitted. With short ones, the ladder would settle on
        # a weak penalty and few epochs, from where no change of one setting gains.
        first = linear.settings._replace(v_step=2 * linear.settings.w_step)
        ladder = (self._try(k, first._replace(v_penalty=penalty)) for penalty in _V_PENALTIES)
        best = next(ladder)
        for attempt in ladder:
            if self.beats(attempt, best):
                best = attempt
            elif attempt.loss > _PLAINLY_WORSE * best.loss:
                break
        best = self._walk(self._walk(best, 1.75, "v_penalty"), 2, "v_step", "w_step", least_gain=CLEAR_GAIN)
        return self._walk(best, 3, "w_penalty")

    def resumed(self, k: int, settings: Hyperparameters) -> Attempt:
        """From the settings of the previous model."""
        best = self._walk(self._try(k, settings), 3, "inertia")
        if self._is_long:
            return best
        if k:
            best = self._walk(best, 1.75, "v_penalty")
        return self._walk(best, 3, "w_penalty")

    def beats(self, attempt: Attempt, other: Attempt, least_gain: float = _LEAST_GAIN) -> bool:
        """A gain that is small beside its own noise does not count, or a short log would pick its settings by luck."""
        gain = excess_loss(other.p, attempt.p, self._held.outcomes)
        certainty = _WARM_CERTAINTY if self._data.prior else _CERTAINTY
        return self._can_compare and gain.mean > max(certainty * gain.standard_error, least_gain * other.loss)

    def _walk(self, start: Attempt, factor: float, *names: str, least_gain: float = _LEAST_GAIN) -> Attempt:
        """Multiply some settings by `factor`, or else divide them, for as long as that gains."""
        best = start
        for step in (factor, 1 / factor) if self._can_compare else ():
            for _ in range(_MOST_MOVES):
                moved = {name: _within_limits(name, getattr(best.settings, name) * step) for name in names}
                if (settings := best.settings._replace(**moved)) == best.settings:
                    break
                attempt = self._try(best.k, settings)
                if not self.beats(attempt, best, least_gain):
                    break
                best = attempt
            if best is not start:
                break
        return best

    def _try(self, k: int, settings: Hyperparameters) -> Attempt:
        fit = DescentRun(self._data, k, settings)
        best = None
        for epoch in range(1, self._most_epochs + 1):
            fit.epoch()
            if epoch < self._fewest_epochs:
                continue
            fit.centre(self._sample, self._data.click_rate)
            p = fit.predict(self._held.rows)
            attempt = Attempt(settings, k, epoch, p, log_loss(p, self._held.outcomes))
            if best is None or attempt.loss < (1 - _LEAST_GAIN) * best.loss:
                best = attempt
            self._progress(self._done + epoch / self._most_epochs)
            if epoch - best.epochs >= (1 if self._is_long else 3):
                break
        self._done += 1
        assert best is not None
        return best


def _within_limits(name: str, value: float) -> float:
    return round(float(np.clip(value, getattr(_LOWEST, name), getattr(_HIGHEST, name))), 4)
