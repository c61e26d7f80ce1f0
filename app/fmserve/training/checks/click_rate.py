"""Stops a warm start whose log has a click rate that the previous model does not expect."""

import math

import numpy as np

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, quote
from fmserve.evaluation.metrics import Probabilities, click_noise, logistic, logit, shift_to_rate
from fmserve.training.checks.shifts import how_to_accept, is_shifted

_STANDARD_ERRORS = 3
_SUSPICIOUS_ODDS = 1.5


def refuse_inherited_sampling(negative_rate: float) -> None:
    """For a log from `join`, when no --negative-rate is given."""
    if negative_rate < 1:
        raise InputError(
            f"the model in --init has a negative rate of {negative_rate:g}, but `fmserve join` keeps every "
            "non-click. Give --negative-rate 1, or the share that is left if you have sampled this log since"
        )


def check_sampling(p: Probabilities, outcomes: Outcomes, negative_rate: float, lacking_weight: str | None) -> None:
    """Stop and ask if the log may be sampled otherwise than the last one was. That cannot be told from a drift.

    `p` is what the previous model predicts for a log with this negative rate.
    """
    if not outcomes.fewest_of_a_kind():
        return
    shift = shift_to_rate(logit(p), outcomes.weighted_impressions, outcomes.click_rate())
    beyond_chance = abs(shift) - _STANDARD_ERRORS * click_noise(outcomes)
    found = _compare_rates(p, outcomes)
    if negative_rate < 1 and shift < math.log(negative_rate) / 2 and beyond_chance > 0:
        raise InputError(
            f"{found} at its negative rate of {negative_rate:g}. Give --negative-rate 1 if this log kept every "
            "non-click, or --accept-shift if clicks have fallen"
        )
    if lacking_weight and beyond_chance > math.log(_SUSPICIOUS_ODDS):
        raise InputError(
            f"{found}, and it lacks that model's weights, {quote(lacking_weight)}. Name them in --weight, or give "
            "--negative-rate to say what share of the non-clicks it kept"
        )


def check_shift(p: Probabilities, outcomes: Outcomes, negative_rate: float, limit: float) -> None:
    """Compares clicks in the whole traffic, since a shift looks smaller in a log that has lost non-clicks."""
    if not outcomes.weighted_impressions.any():
        return
    p, outcomes = logistic(logit(p) + math.log(negative_rate)), outcomes._replace(negative_rate=negative_rate)
    predicted = p * outcomes.weighted_impressions
    # A click that weighs 10 is still one observation.
    weight = np.average(outcomes.weights, weights=predicted)
    if is_shifted(outcomes.weighted_clicks.sum() / weight, predicted.sum() / weight, limit):
        raise InputError(f"{_compare_rates(p, outcomes)}, {how_to_accept(limit)}")


def _compare_rates(p: Probabilities, outcomes: Outcomes) -> str:
    expected = np.average(p, weights=outcomes.weighted_impressions)
    return f"its click rate is {outcomes.click_rate():.2%}, where the model in --init expects {expected:.2%}"
