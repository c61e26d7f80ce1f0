"""A warm start on one log: how much of the previous model has faded, and the prior that the rest gives the fit."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import Probabilities
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.fit.averages import FieldRows
from fmserve.training.fit.descent import Examples, add_curvatures
from fmserve.training.fit.prior import Prior, Weights
from fmserve.training.fit.run import total_by_feature
from fmserve.training.warm_start.evidence import read_evidence
from fmserve.training.warm_start.previous_model import PreviousModel

# A model remembers as many impressions as it began with, or those of ten logs if that is more.
_LOGS_REMEMBERED = 10
# With less, a value is forgotten. One that was seen three times then outlasts 23 logs without it, as in a day of hours.
_LEAST_EVIDENCE = 0.25
_USUAL_EVIDENCE = 3  # The least that a value needs for a row.


class WarmStart:
    def __init__(
        self, previous: PreviousModel, p: Probabilities, rate: float, is_learnt: NDArray[np.bool_], outcomes: Outcomes
    ) -> None:
        """`p` is what the previous model predicts for each row of the new log, whose negative rate is `rate`."""
        self.previous, self._p, self._negative_rate, self._outcomes = previous, p, rate, outcomes
        model, record = previous.model, previous.record
        self.is_learnt = is_learnt
        total, seen_total = outcomes.weighted_impressions.sum(), outcomes.at(self.is_learnt).weighted_impressions.sum()
        self._remembered = record.remembered_impressions or record.log_rows or total
        new = total - seen_total
        room = max(self._remembered, _LOGS_REMEMBERED * new) - new
        self._fading = min(1.0, room / self._remembered)
        self._impressions = max(0.0, self._fading * self._remembered - seen_total)
        self._evidence = read_evidence(model.w) if record.remembered_impressions else None
        self.is_remembered = (
            model.w != 0 if self._evidence is None else self._fading * self._evidence >= _LEAST_EVIDENCE
        )

    def prior(
        self,
        rows: Examples,
        old_rows: NDArray[np.int64],
        fields: Sequence[FieldRows] = (),
        scales: NDArray[np.float32] | None = None,
    ) -> Prior:
        """Feature j had the row `old_rows[j]`, or is new. Its x is divided by `scales[j]`."""
        previous, p, impressions = self.previous, self._p, self._outcomes.weighted_impressions
        model, is_old, every_row = previous.model, old_rows != ABSENT, np.arange(len(p))
        factor = is_old.astype(np.float32) if scales is None else is_old * scales
        w0 = model.w0 + math.log(model.negative_rate / self._negative_rate)
        weights = Weights(w0, model.w[old_rows] * factor, model.V[old_rows, : previous.factors] * factor[:, None])

        is_anchored = np.zeros(len(old_rows), bool)
        for first, missing, unseen in fields:
            is_anchored[missing] = True
            if unseen is not None:  # The other weights count on a new value to act as it has so far, as a rare one.
                new = first + np.flatnonzero(~is_old[first:unseen])
                weights.w[new], weights.V[new] = weights.w[unseen], weights.V[unseen]
                is_anchored[new] = is_anchored[unseen] = True

        counts = total_by_feature(rows, len(old_rows), every_row, impressions)
        if self._evidence is None:  # Take the log that the model learnt to have been like this one.
            evidence = is_old * np.maximum(counts * self._remembered / impressions.sum(), _USUAL_EVIDENCE)
        else:
            evidence = is_old * self._evidence[old_rows]
        seen = total_by_feature(rows, len(old_rows), every_row[self.is_learnt], impressions[self.is_learnt])
        kept = np.maximum(self._fading * evidence - seen, 0) / np.maximum(evidence, 1e-9)

        # One more impression of the usual curvature speaks for the features that the log has little or nothing of.
        totals = np.zeros((len(old_rows), 2))
        add_curvatures(rows, impressions * p * (1 - p), weights.V, np.empty(previous.factors), totals)
        curvatures = (totals + totals.sum(axis=0) / counts.sum()) / (counts[:, None] + 1)
        evidence, kept, curvatures = (array.astype(np.float32) for array in (evidence, kept, curvatures))
        return Prior(weights, evidence, kept, curvatures, is_anchored, self._impressions, p)
