"""Whether a new model is clearly worse than the live one on a recent log."""

import math
from collections.abc import Sequence
from pathlib import Path

from fmserve.errors import listed
from fmserve.models.model import Model
from fmserve.tables.labels import find_label
from fmserve.training.evaluation import measure, score_clicks
from fmserve.training.metrics import Clicks, Probabilities, loss_difference, row_losses, row_weights
from fmserve.training.scoring import LogScorer, open_log, trained_label

# "Clearly" takes both: more than sampling noise explains, and enough to matter on a log so long that it has no noise.
_STANDARD_ERRORS = 2
_LOSS_MARGIN = 0.005
_CALIBRATION_MARGIN = 0.05
_FEWEST_OF_A_KIND = 10


def objection(
    new: Model, live: Model, log: Path, label: str | None = None, columns: Sequence[str] | None = None
) -> str | None:
    """Why `new` should not be activated, or None. A log that cannot be read or scored raises InputError."""
    table = open_log(log, columns, new, live)
    scorers = [LogScorer(model, table) for model in (new, live)]
    # A live model that is denied some of its fields would lose to a worse one that does not need them.
    if lacking := [field for field in scorers[1].lacking() if field not in scorers[0].lacking()]:
        return f"{log} lacks the live model's fields {listed(lacking)}, so the two cannot be compared fairly"
    clicks, (new_p, live_p) = score_clicks(table, find_label(table, label, trained_label(new, live)), scorers)
    if min(clicks.sum(), (~clicks).sum()) < _FEWEST_OF_A_KIND:
        return f"{log} needs at least {_FEWEST_OF_A_KIND} clicks and as many non-clicks to tell two models apart"

    # The log is either the whole traffic, or sampled as the live model's training log was. That model tells which.
    rate = min((1.0, live.negative_rate), key=lambda rate: abs(math.log(_calibration(live_p, clicks, rate))))
    faults = [fault for check in (_worse_loss, _worse_calibration) if (fault := check(new_p, live_p, clicks, rate))]
    if not faults:
        return None
    reason = f"on {len(clicks):,} rows of {log}, " + ", and ".join(faults)
    if rate < 1:
        reason += f" (taking the log to keep {rate:g} of the non-clicks)"
    if lacking := scorers[0].lacking():
        reason += f". The log lacks its fields {listed(lacking)}"
    return reason


def _worse_loss(new_p: Probabilities, live_p: Probabilities, clicks: Clicks, rate: float) -> str | None:
    excess = loss_difference(row_losses(new_p, clicks), row_losses(live_p, clicks), row_weights(clicks, rate))
    live_loss = measure(live_p, clicks, rate).log_loss
    if excess.mean <= max(_STANDARD_ERRORS * excess.standard_error, _LOSS_MARGIN * live_loss):
        return None
    return f"its log loss is {live_loss + excess.mean:.4g} against the live model's {live_loss:.4g}"


def _worse_calibration(new_p: Probabilities, live_p: Probabilities, clicks: Clicks, rate: float) -> str | None:
    new, live = _calibration(new_p, clicks, rate), _calibration(live_p, clicks, rate)
    noise = math.sqrt((1 - clicks.mean()) / clicks.sum())  # The relative standard error of the count of clicks.
    if abs(math.log(new)) - abs(math.log(live)) <= _CALIBRATION_MARGIN + _STANDARD_ERRORS * noise:
        return None
    return f"its calibration (predicted over observed clicks) is {new:.2f} against the live model's {live:.2f}"


def _calibration(p: Probabilities, clicks: Clicks, rate: float) -> float:
    return max(float((p * row_weights(clicks, rate)).sum() / clicks.sum()), 1e-300)
