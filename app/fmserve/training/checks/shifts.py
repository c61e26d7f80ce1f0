"""What counts as a shift of the click rate. `train --init`, `publish` and `retrain` all stop at one.

An outage of the click tracker and a real change look the same, so only a person can accept a shift.
"""

import math

from fmserve.errors import InputError

DEFAULT_MAX_SHIFT = 1.3
_REMEDY = "Look for an outage of the tracker. If the change is real, give --accept-shift"
# In standard errors. The first keeps a job that runs every hour from false alarms, and the second allows for a drift.
_FROM_EXPECTED, _PAST_THE_LIMIT = 3.5, 1.5


def shift_limit(max_shift: float, accept_shift: bool) -> float:
    """The one number that --max-shift and --accept-shift amount to."""
    if not max_shift > 1:
        raise InputError(f"--max-shift is a factor above 1, such as {DEFAULT_MAX_SHIFT}, not {max_shift:g}")
    return math.inf if accept_shift else max_shift


def differ_by_more(one: float, other: float, limit: float) -> bool:
    return one > limit * other or other > limit * one


def is_shifted(observed: float, expected: float, limit: float, expected_from: float = math.inf) -> bool:
    """Whether a count of clicks is off by more than the factor `limit`, and further than chance explains.

    `expected_from` is the count of clicks that `expected` was estimated from, if it is not exact.
    """
    if not differ_by_more(observed, expected, limit):
        return False

    def errors_from(mean: float) -> float:
        return abs(observed - mean) / math.sqrt(max(mean, 1) + mean**2 / max(expected_from, 1))

    bound = expected * limit if observed > expected else expected / limit
    return errors_from(expected) > _FROM_EXPECTED and errors_from(bound) > _PAST_THE_LIMIT


def how_to_accept(limit: float) -> str:
    """The end of a sentence that states a shift, and the remedy."""
    return f"which is past --max-shift {limit:g}. {_REMEDY}"
