"""Choosing the penalties, the steps, the number of epochs and how fast to forget, by log loss on held-out rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fmserve.evaluation.metrics import excess_loss
from fmserve.training.dataset.dataset import Dataset
from fmserve.training.fit.field_penalties import reestimated
from fmserve.training.fit.logistic_regression import LinearFit
from fmserve.training.fit.prior import FIRST_PENALTY, Hyperparameters, Weights
from fmserve.training.tuning.attempts import LEAST_GAIN, Attempt, Attempts

_PENALTY_ROUNDS = 4
_PENALTY_ROWS, _PENALTY_CLICKS = 200_000, 2000  # A field's variance is the same in such a sample as in the whole log.
# From where V stays at zero on most logs to where it is nearly free. Loss is flat at the top, so no walk could start
# there: the whole ladder is tried, until it plainly overfits.
# A rung has V's penalty, w's step, and a factor on w's penalties. Where V is nearly free, the noise of long steps keeps
# sparse pairs from being overfitted, and V takes over part of w's work. A walk reaches all that at once only by luck.
_LADDER = (300.0, 0.1, 1), (100.0, 0.1, 1), (30.0, 0.1, 1), (10.0, 0.2, 1), (4.0, 0.4, 2), (1.75, 0.8, 2)
# Warm starts walk on from each other's settings without end, and must not wander off.
_LIMITS = {
    "w_scale": (0.1, 10.0),
    "v_penalty": (0.1, 3000.0),
    "w_step": (0.005, 2.0),
    "v_step": (0.01, 4.0),
    "drift": (0.0003, 0.7),
}
_PLAINLY_WORSE = 1.01
_SMALL_GAIN, _LARGE_GAIN = 0.005, 0.02  # Of factors, as shares of the loss.
_MOST_MOVES = 4
_FEWEST_OF_A_KIND = 10  # With fewer held-out clicks, a standard error says nothing, and the settings stay.
# What factors, or other steps, must gain. Either adds noise, which wins less than this by luck.
CLEAR_GAIN = 1e-3
# How many standard errors a gain must be. A warm start asks more, since it makes the same choices again every hour.
_CERTAINTY, _WARM_CERTAINTY = 0.5, 2.5


class Tuner:
    """Every search begins with logistic regression, which is quick and exact. Descent starts from its weights."""

    def __init__(self, dataset: Dataset, k: int, progress: Callable[[float], None], *, relearn: bool = False) -> None:
        """`k` is the number of factors that are taken over from the previous model.

        With `relearn`, rows that it has learnt are fitted again. `Attempts` explains `progress`.
        """
        self._dataset, self._k, (fitted, self._held, _, is_fair) = dataset, k, dataset.split
        self._can_compare = is_fair and self._held.outcomes.fewest_of_a_kind() >= _FEWEST_OF_A_KIND
        self._relearn = relearn
        self._certainty = _WARM_CERTAINTY if dataset.prior else _CERTAINTY
        self._linear = self._descent = Attempts(dataset.fit_data(fitted, relearn=relearn), self._held, progress)
        if k:
            self._linear = Attempts(dataset.fit_data(fitted, relearn=relearn, fix_pairs=True), self._held, progress)

    def linear(self) -> Attempt:
        """With penalties that are learnt afresh, and a common factor on them."""
        return self._walk(self._linear.one(0, *self.learn_penalties(_PENALTY_ROUNDS)), 1 / 1.5, "w_scale")

    def learn_penalties(self, rounds: int) -> tuple[Hyperparameters, Weights | None]:
        """Also gives the last round's weights, from which a fit can start."""
        data, settings, weights = self._linear.data, self._dataset.settings, None
        settings = settings._replace(field_penalties=np.full_like(settings.field_penalties, FIRST_PENALTY))
        if len(data.sample.rows) > _PENALTY_ROWS and not data.prior:
            sample = data.sample.at_most(_PENALTY_ROWS)
            data = self._dataset.fit_data(sample) if sample.outcomes.fewest_of_a_kind() >= _PENALTY_CLICKS else data
        for _ in range(rounds):
            fit = LinearFit(data, settings, weights)
            weights = fit.weights()
            settings = reestimated(data, settings, weights.w, fit.curvatures[:-1])
        return settings, weights

    def resumed(self) -> Attempt:
        """From the settings of the previous model."""
        best = self._with_new_penalties(self._walk(self._linear.one(0, self._dataset.settings), 4, "drift"))
        if not self._k:
            return best
        best = self._descent.one(self._k, best.settings, best.weights)
        best = best if self._descent.is_long else self._walk(best, 1.75, "v_penalty")
        # Where pairs hardly matter, a chain of warm starts adds more noise to them than it learns.
        without = self._descent.one(0, best.settings, best.start)
        gain = excess_loss(without.p, best.p, self._held.outcomes)
        is_surely_small = gain.mean + _WARM_CERTAINTY * gain.standard_error < _SMALL_GAIN * best.loss
        return without if self._can_compare and gain.mean < 0 and is_surely_small else best

    def factorized(self, k: int, before: Attempt) -> Attempt:
        """With more factors than `before` has."""
        # A warm start on its new rows asks again every hour, and the answer is mostly no.
        first, rungs = before.settings, _LADDER[1::2] if self._dataset.prior and not self._relearn else _LADDER
        ladder = [
            first._replace(v_penalty=penalty, w_step=step, v_step=2 * step, w_scale=scale * first.w_scale)
            for penalty, step, scale in rungs
        ]
        with self._descent.in_turn(k, ladder, before.weights) as attempts:
            best = next(attempts)
            for attempt in attempts:
                if self.beats(attempt, best, certainty=_CERTAINTY):
                    best = attempt
                elif attempt.loss > _PLAINLY_WORSE * best.loss:
                    break
        # Finer settings add a small share to what factors gain, and on a long log they take most of the time.
        if not self.beats(best, before, _LARGE_GAIN if self._descent.is_long else LEAST_GAIN, _CERTAINTY):
            return best
        best = self._walk(best, 2, "v_step", "w_step", least_gain=CLEAR_GAIN, certainty=_CERTAINTY)
        best = self._walk(best, 1.75, "v_penalty", certainty=_CERTAINTY)
        return self._walk(best, 2, "w_scale", certainty=_CERTAINTY)

    def beats(
        self, attempt: Attempt, other: Attempt, least_gain: float = LEAST_GAIN, certainty: float | None = None
    ) -> bool:
        """A gain that is small beside its own noise does not count, or a short log would pick its settings by luck."""
        gain = excess_loss(other.p, attempt.p, self._held.outcomes)
        least = max((certainty or self._certainty) * gain.standard_error, least_gain * other.loss)
        return self._can_compare and gain.mean > least

    def _with_new_penalties(self, best: Attempt) -> Attempt:
        """They rest on all that the model has learnt, and pay only over many logs. So one log can only veto them."""
        data = self._linear.data
        assert data.prior is not None
        curvatures = data.impressions_by_feature(data.sample) * data.prior.curvatures[:, 0]
        attempt = self._linear.one(0, reestimated(data, best.settings, best.weights.w, curvatures), best.weights)
        return attempt if self._can_compare and not self.beats(best, attempt) else best

    def _walk(
        self, first: Attempt, factor: float, *names: str, least_gain: float = LEAST_GAIN, certainty: float | None = None
    ) -> Attempt:
        """Multiply some settings by `factor`, or else divide them, for as long as that gains."""
        runner, start = (self._descent, first.start) if first.k else (self._linear, first.weights)
        paths = [path for step in (factor, 1 / factor) if (path := _path(first.settings, step, names))]
        if not self._can_compare:
            return first
        with runner.in_turn(first.k, [path[0] for path in paths], start) as attempts:
            moves = zip(attempts, paths, strict=True)
            best, path = next(
                (move for move in moves if self.beats(move[0], first, least_gain, certainty)), (first, [])
            )
        with runner.in_turn(first.k, path[1:], start) as attempts:
            for attempt in attempts:
                if not self.beats(attempt, best, least_gain, certainty):
                    break
                best = attempt
        return best


def _path(settings: Hyperparameters, factor: float, names: tuple[str, ...]) -> list[Hyperparameters]:
    """The settings after each move, as far as the limits allow."""
    path = []
    for _ in range(_MOST_MOVES):
        moved: dict[str, Any] = {
            name: round(float(np.clip(getattr(settings, name) * factor, *_LIMITS[name])), 4) for name in names
        }
        if all(value == getattr(settings, name) for name, value in moved.items()):
            break
        path.append(settings := settings._replace(**moved))
    return path
