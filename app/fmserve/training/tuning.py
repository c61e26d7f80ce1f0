"""Choosing the penalties, the steps and the number of epochs, by log loss on held-out rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.training.descent import Examples, Hyperparameters
from fmserve.training.fitting import Fit
from fmserve.training.holdout import Split
from fmserve.training.metrics import loss_difference, row_losses

_FIRST_SETTINGS = Hyperparameters(w_penalty=10.0, v_penalty=0.0, w_step=0.1, v_step=0.2)
# From where V stays at zero on most logs to where it is nearly free. Loss is flat at the top, so no walk could start
# there: the whole ladder is tried, until it plainly overfits.
_V_PENALTIES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0)
_PLAINLY_WORSE = 1.01
_MOST_MOVES = 4
_SAMPLE_ROWS = 20_000
# A smaller share of the loss is not worth another epoch or another attempt.
_LEAST_GAIN = 1e-4


class Attempt(NamedTuple):
    settings: Hyperparameters
    k: int
    epochs: int
    p: NDArray[np.float64]  # For the held-out rows, as are the losses.
    losses: NDArray[np.float64]

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def beats(self, other: "Attempt") -> bool:
        """A gain that is small beside its own noise does not count, or a short log would pick its settings by luck."""
        gain = loss_difference(other.losses, self.losses)
        return gain.mean > max(gain.standard_error / 2, _LEAST_GAIN * other.loss)


class Tuner:
    def __init__(self, rows: Examples, feature_count: int, split: Split, progress: Callable[[float], None]) -> None:
        """`progress` is told how many attempts are done, in fractions."""
        self._rows, self._feature_count, self._split, self._progress = rows, feature_count, split, progress
        self.held_clicks = rows.clicks[split.held] > 0
        self._done = 0
        self._sample = np.sort(np.random.default_rng(0).permutation(split.fitted)[:_SAMPLE_ROWS])
        # A long log gives each weight many steps in one epoch.
        self._most_epochs = int(np.clip(3e7 / len(split.fitted), 4, 40))
        self._patience = 1 if len(split.fitted) > 1_000_000 else 3

    def linear(self) -> Attempt:
        best = self._walk(self._try(0, _FIRST_SETTINGS), "w_penalty", 3)
        return self._walk(best, "w_step", 2)

    def factorized(self, k: int, linear: Attempt) -> Attempt:
        ladder = (self._try(k, linear.settings._replace(v_penalty=penalty)) for penalty in _V_PENALTIES)
        best = next(ladder)
        for attempt in ladder:
            if attempt.beats(best):
                best = attempt
            elif attempt.loss > _PLAINLY_WORSE * best.loss:
                break
        for name, factor in (("v_step", 2), ("v_penalty", 1.75), ("w_penalty", 3)):
            best = self._walk(best, name, factor)
        return best

    def _walk(self, start: Attempt, name: str, factor: float) -> Attempt:
        """Multiply one setting by `factor`, or else divide it, for as long as that gains."""
        best = start
        for step in (factor, 1 / factor):
            for _ in range(_MOST_MOVES):
                attempt = self._try(best.k, best.settings._replace(**{name: getattr(best.settings, name) * step}))
                if not attempt.beats(best):
                    break
                best = attempt
            if best is not start:
                break
        return best

    def _try(self, k: int, settings: Hyperparameters) -> Attempt:
        fit = Fit(self._rows, self._split.fitted, self._feature_count, k, settings)
        best = None
        for epoch in range(1, self._most_epochs + 1):
            fit.epoch()
            fit.centre(self._sample)
            p = fit.predict(self._split.held)
            attempt = Attempt(settings, k, epoch, p, row_losses(p, self.held_clicks))
            if best is None or attempt.loss < (1 - _LEAST_GAIN) * best.loss:
                best = attempt
            self._progress(self._done + epoch / self._most_epochs)
            if epoch - best.epochs >= self._patience:
                break
        self._done += 1
        assert best is not None
        return best
