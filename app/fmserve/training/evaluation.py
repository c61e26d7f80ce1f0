"""A model's quality on a log."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fmserve.errors import InputError
from fmserve.files import Progress
from fmserve.tables import Table
from fmserve.tables.labels import LabelReader
from fmserve.training.metrics import Clicks, Probabilities, auc, row_losses, row_weights
from fmserve.training.scoring import LogScorer


class Figures(NamedTuple):
    """A figure is None where the log has no click, or nothing else, and so cannot give it."""

    rows: int
    clicks: int
    auc: float | None
    log_loss: float
    normalized_entropy: float | None  # Log loss over that of always predicting the log's own click rate.
    predicted_rate: float
    observed_rate: float
    predicted_over_observed: float | None


def score_clicks(
    table: Table, label: str, scorers: Sequence[LogScorer], progress: Progress | None = None
) -> tuple[Clicks, list[Probabilities]]:
    """The log's clicks and each scorer's probabilities, from one reading of it."""
    labels = LabelReader(label)
    batches = [(labels.read(batch), *(scorer.score(batch) for scorer in scorers)) for batch in table.batches(progress)]
    if not batches:
        raise InputError(f"{table.path} has no rows")
    clicks, *scores = map(np.concatenate, zip(*batches, strict=True))
    return clicks, scores


def measure(p: Probabilities, clicks: Clicks, negative_rate: float = 1.0) -> Figures:
    """`negative_rate` is the share of non-clicks that the log kept. The figures are those of the whole traffic."""
    weights = row_weights(clicks, negative_rate)
    loss, predicted, observed = (float(np.average(x, weights=weights)) for x in (row_losses(p, clicks), p, clicks))
    has_both = clicks.any() and not clicks.all()
    entropy = -observed * math.log(observed) - (1 - observed) * math.log1p(-observed) if has_both else 0
    return Figures(
        rows=len(clicks),
        clicks=int(clicks.sum()),
        auc=auc(p, clicks) if has_both else None,
        log_loss=loss,
        normalized_entropy=loss / entropy if has_both else None,
        predicted_rate=predicted,
        observed_rate=observed,
        predicted_over_observed=predicted / observed if observed else None,
    )
