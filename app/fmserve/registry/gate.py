"""Whether a new model is clearly worse, on a recent log, than the live one or than predicting the average.

Needs the `train` extra.
"""

import math
from collections.abc import Sequence

import numpy as np

from fmserve.click_logs.columns import matches
from fmserve.click_logs.outcomes import Outcomes, check_negative_rate
from fmserve.errors import listed
from fmserve.evaluation.figures import find_outcome_columns, score_log
from fmserve.evaluation.log_scorer import LogScorer, is_joined, open_log
from fmserve.evaluation.metrics import Probabilities, calibration, click_noise, excess_loss, log_loss
from fmserve.models.model import Model
from fmserve.tables import Source, Table
from fmserve.training.checks.shifts import differ_by_more, how_to_accept
from fmserve.training.warm_start.learnt_rows import learnt_rows

# "Clearly" takes both: more than sampling noise explains, and enough to matter on a log so long that it has no noise.
_STANDARD_ERRORS = 2
_LOSS_MARGIN = 0.005
_CALIBRATION_MARGIN = 0.05
# The log's own average is exact by hindsight, which no model has.
_FIRST_CALIBRATION_MARGIN = math.log(1.5)
_FEWEST_OF_A_KIND = 10


def why_worse(
    new: Model,
    live: Model | None,
    logs: Source,
    label: str | None = None,
    columns: Sequence[str] | None = None,
    negative_rate: float = 1.0,
    shift_limit: float = math.inf,
) -> str | None:
    """Why `new` should not be activated, or None. A log that cannot be read or scored raises InputError.

    `negative_rate` is the share of non-clicks that the log kept. With no live model, the rival is the log's average.
    Rows that `new` has learnt would flatter it, and are left out.
    """
    check_negative_rate(negative_rate, "--gate-negative-rate")
    models = [new, live] if live else [new]
    table = open_log(logs, columns, *models)
    scorers = [LogScorer(model, table) for model in models]
    # A live model that is denied some of its fields would lose to a worse one that does not need them.
    denied = [field for field in scorers[-1].lacking() if field not in scorers[0].lacking()]
    if live and (lacking := [field for field in denied if not _is_no_longer_sent(field, table, new, live)]):
        return f"{table.path} lacks the live model's fields {listed(lacking)}, so the two cannot be compared fairly"
    outcomes, scores = score_log(table, find_outcome_columns(table, models, label), scorers)
    is_new = ~learnt_rows(new, table)
    outcomes, (p, *live_p) = outcomes._replace(negative_rate=negative_rate).at(is_new), [p[is_new] for p in scores]
    if outcomes.fewest_of_a_kind() < _FEWEST_OF_A_KIND:
        needs = f"needs at least {_FEWEST_OF_A_KIND} clicks and as many non-clicks"
        if is_new.all():
            return f"{table.path} {needs} to judge a model"
        return (
            f"it has learnt {(~is_new).sum():,} of the {len(is_new):,} rows of {table.path}, and the gate {needs} "
            "that are new to it. Give it a later log"
        )

    if live:
        rival, whose, margin = live_p[0], "the live model's", _CALIBRATION_MARGIN
    else:
        rival, whose, margin = np.full(len(p), outcomes.click_rate()), "the average's", _FIRST_CALIBRATION_MARGIN
    faults = [worse_loss(p, rival, outcomes, whose), _worse_calibration(p, rival, outcomes, whose, margin)]
    if live and not any(faults):
        faults.append(_shifted_scores(p, rival, outcomes, shift_limit))
    if not any(faults):
        return None
    reason = f"on {len(p):,} rows of {table.path}, " + ", and ".join(filter(None, faults))
    if lacking := scorers[0].lacking():
        reason += f". The log lacks its fields {listed(lacking)}"
    if negative_rate == 1 and new.negative_rate < 1 and calibration(p, outcomes) < 1:
        reason += (
            ". The log was taken to be the whole traffic: if it is sampled as the training log was, "
            f"give --gate-negative-rate {new.negative_rate:g}"
        )
    return reason


def _is_no_longer_sent(field: str, table: Table, new: Model, live: Model) -> bool:
    """A joined log has all that callers send, and a warm start forgets a field only after many logs without it."""
    is_forgotten = new.about.get("init") == live.version and not matches(field, new.about.get("ignore", ()))
    return is_forgotten or is_joined(table)


def worse_loss(p: Probabilities, rival: Probabilities, outcomes: Outcomes, whose: str) -> str | None:
    excess, rival_loss = excess_loss(p, rival, outcomes), log_loss(rival, outcomes)
    if excess.mean <= max(_STANDARD_ERRORS * excess.standard_error, _LOSS_MARGIN * rival_loss):
        return None
    return f"its log loss is {rival_loss + excess.mean:.4g} against {whose} {rival_loss:.4g}"


def _shifted_scores(p: Probabilities, live_p: Probabilities, outcomes: Outcomes, limit: float) -> str | None:
    """A log that has lost clicks favours a model that has learnt the same loss, so being better is not enough."""
    ours, theirs = (float(np.average(scores, weights=outcomes.weighted_impressions)) for scores in (p, live_p))
    if not differ_by_more(ours, theirs, limit):
        return None
    return f"its mean score is {ours:.2%} against the live model's {theirs:.2%}, {how_to_accept(limit)}"


def _worse_calibration(
    p: Probabilities, rival: Probabilities, outcomes: Outcomes, whose: str, margin: float
) -> str | None:
    ours, theirs = calibration(p, outcomes), calibration(rival, outcomes)
    if abs(math.log(ours)) - abs(math.log(theirs)) <= margin + _STANDARD_ERRORS * click_noise(outcomes):
        return None
    return f"its calibration (predicted over observed clicks) is {ours:.2f} against {whose} {theirs:.2f}"
