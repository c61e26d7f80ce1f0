"""Whether a new model is clearly worse than the live one on a recent log."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fmserve.errors import InputError, listed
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
    new: Model,
    live: Model | None,
    logs: Path | Sequence[str | Path],
    label: str | None = None,
    columns: Sequence[str] | None = None,
    negative_rate: float = 1.0,
) -> str | None:
    """Why `new` should not be activated, or None. A log that cannot be read or scored raises InputError.

    `negative_rate` is the share of non-clicks that the log kept. With no live model, the rival is the log's average.
    """
    if not 1e-9 <= negative_rate <= 1:
        raise InputError(f"--gate-negative-rate is a share, above 0 and at most 1, not {negative_rate:g}")
    models = [new, live] if live else [new]
    table = open_log(logs if isinstance(logs, Path) else Path(logs[0]), columns, *models)
    scorers = [LogScorer(model, table) for model in models]
    # A live model that is denied some of its fields would lose to a worse one that does not need them.
    if lacking := [field for field in scorers[-1].lacking() if field not in scorers[0].lacking()]:
        return f"{table.path} lacks the live model's fields {listed(lacking)}, so the two cannot be compared fairly"
    clicks, scores = score_clicks(table, find_label(table, label, trained_label(*models)), scorers)
    if min(clicks.sum(), (~clicks).sum()) < _FEWEST_OF_A_KIND:
        return f"{table.path} needs at least {_FEWEST_OF_A_KIND} clicks and as many non-clicks to tell two models apart"

    rival = scores[1] if live else np.full(len(clicks), measure(scores[0], clicks, negative_rate).observed_rate)
    checks = (_worse_loss, _worse_calibration) if live else (_worse_loss,)
    faults = [fault for check in checks if (fault := check(scores[0], rival, clicks, negative_rate))]
    if not faults:
        return None
    reason = f"on {len(clicks):,} rows of {table.path}, " + ", and ".join(faults)
    if lacking := scorers[0].lacking():
        reason += f". The log lacks its fields {listed(lacking)}"
    return reason if live else reason.replace("the live model's", "the average's")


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
