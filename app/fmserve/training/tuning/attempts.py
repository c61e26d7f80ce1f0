"""Fits with given settings, each judged on the held-out rows. Several run side by side, one on each core."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.metrics import Probabilities, log_loss, logistic, shift_to_rate
from fmserve.threads import usable_cores
from fmserve.training.fit.data import FitData, Sample
from fmserve.training.fit.descent_run import DescentRun
from fmserve.training.fit.logistic_regression import LinearFit
from fmserve.training.fit.prior import Hyperparameters, Weights

LEAST_GAIN = 1e-4  # A smaller share of the loss is not worth another epoch or another attempt.
_SAMPLE_ROWS = 20_000
_LONG_LOG_ROWS = 200_000
_MOST_THREADS = 4  # Each holds a copy of the weights, and a search seldom has use for more guesses than this.
_FEWEST_ENTRIES_FOR_THREADS = 200_000  # With fewer, threads mostly wait for the interpreter's lock.


class Attempt(NamedTuple):
    settings: Hyperparameters
    k: int
    epochs: int  # 0 for logistic regression, which is solved.
    p: Probabilities  # For the held-out rows, as is the loss.
    loss: float
    weights: Weights  # Without the factors.
    start: Weights | None = None  # What descent began with.


class Attempts:
    """On one set of rows."""

    def __init__(self, data: FitData, held: Sample, progress: Callable[[float], None]) -> None:
        """`progress` is given the rough cost of each piece of work that is done, in attempts with factors."""
        self.data, self._held, self._progress = data, held, progress
        self._sample, count = data.sample.at_most(_SAMPLE_ROWS), len(data.sample.rows)
        # A long log gives each weight many steps in one epoch, and so does a short one after a long past.
        self._most_epochs = int(np.clip(3e7 / count, 4, 40))
        # On a short log, a fit that happens to look best after an epoch or two does not repeat that on all the rows.
        self._fewest_epochs = int(np.clip(4e5 / count, 1, 8))
        self.is_long = count > _LONG_LOG_ROWS
        is_large = np.diff(data.rows.starts)[data.sample.rows].sum() >= _FEWEST_ENTRIES_FOR_THREADS
        self._threads = min(usable_cores(), _MOST_THREADS) if is_large else 1

    def one(self, k: int, settings: Hyperparameters, start: Weights | None = None) -> Attempt:
        return self._run(k, settings, start, threading.Event())

    @contextmanager
    def in_turn(
        self, k: int, settings: Sequence[Hyperparameters], start: Weights | None
    ) -> Iterator[Iterator[Attempt]]:
        """An attempt for each of the `settings`, in their order.

        Other cores work ahead, and what the caller does not take is dropped. So their number cannot change a result.
        """
        is_dropped = threading.Event()
        with ThreadPoolExecutor(self._threads) as pool:
            try:
                mapped = pool.map if self._threads > 1 else map
                yield mapped(lambda each: self._run(k, each, start, is_dropped), settings)
            finally:
                is_dropped.set()

    def _run(self, k: int, settings: Hyperparameters, start: Weights | None, is_dropped: threading.Event) -> Attempt:
        def stop_if_dropped() -> None:
            if is_dropped.is_set():
                raise CancelledError

        stop_if_dropped()
        if not k:
            solved = LinearFit(self.data, settings, start, stop_if_dropped)
            self._progress(0.2)
            return Attempt(settings, 0, 0, *self._judge(solved.margins), solved.weights())
        fit, best = DescentRun(self.data, k, settings, start), None
        for epoch in range(1, self._most_epochs + 1):
            stop_if_dropped()
            fit.epoch()
            self._progress(1 / (self._fewest_epochs + 3))
            if epoch < self._fewest_epochs:
                continue
            p, loss = self._judge(fit.margins)
            if best is None or loss < (1 - LEAST_GAIN) * best.loss:
                best = Attempt(settings, k, epoch, p, loss, fit.weights(with_factors=False), start)
            if epoch - best.epochs >= (1 if self.is_long else 3):
                break
        assert best is not None
        return best

    def _judge(self, margins: Callable[[NDArray[np.int64]], NDArray[np.float64]]) -> tuple[Probabilities, float]:
        (rows, outcomes), held = self._sample, self._held
        shift = shift_to_rate(margins(rows), outcomes.weighted_impressions, self.data.click_rate)
        p = logistic(margins(held.rows) + shift)
        return p, log_loss(p, held.outcomes)
