"""A warm start on one log: how much of the previous model has faded, and the prior that the rest gives the fit."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import Probabilities
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.fit.data import Sample, total_by_feature
from fmserve.training.fit.descent import Examples, add_curvatures
from fmserve.training.fit.missing_values import FieldRows
from fmserve.training.fit.prior import Prior, Weights
from fmserve.training.warm_start.evidence import read_evidence
from fmserve.training.warm_start.moved_values import find_moved
from fmserve.training.warm_start.previous_model import PreviousModel

# The counts that decide which values stay are of as many impressions as the model began with, or of ten logs' if more.
_LOGS_REMEMBERED = 10
# What a row of a model that has no counts is taken to have. It then stays for a day of hours as a common value.
_ASSUMED_IMPRESSIONS = 30
_LEAST_ASSUMED_EVIDENCE = 3


class WarmStart:
    def __init__(
        self, previous: PreviousModel, p: Probabilities, rate: float, is_learnt: NDArray[np.bool_], outcomes: Outcomes
    ) -> None:
        """`p` is what the previous model predicts for each row of the new log, whose negative rate is `rate`."""
        self.previous, self.p, self.is_learnt, self._negative_rate = previous, p, is_learnt, rate
        model, record = previous.model, previous.record
        self._all_impressions = outcomes.weighted_impressions
        self._new_impressions = self._all_impressions * ~is_learnt
        new = float(self._new_impressions.sum())
        self._remembered = record.remembered_impressions or record.log_rows or self._all_impressions.sum()
        room = max(self._remembered, _LOGS_REMEMBERED * new)
        self.fading, self._log_length = min(1.0, float((room - new) / self._remembered)), _LOGS_REMEMBERED * new / room
        self._evidence = read_evidence(model)
        counts = self._evidence.impressions if self._evidence else np.float32(_ASSUMED_IMPRESSIONS) * (model.w != 0)
        self.impressions = self.fading * counts  # For each row of the previous model, those that it still remembers.

    def prior(
        self,
        rows: Examples,
        old_rows: NDArray[np.int64],
        fitted: Sample,
        fields: Sequence[FieldRows] = (),
        scales: NDArray[np.float32] | None = None,
    ) -> Prior:
        """Feature j had the row `old_rows[j]`, or is new. Its x is divided by `scales[j]`."""
        previous, p, is_old = self.previous, self.p, old_rows != ABSENT
        model, factor = previous.model, is_old.astype(np.float32) if scales is None else is_old * scales
        w0 = model.w0 + math.log(model.negative_rate / self._negative_rate)
        weights = Weights(w0, model.w[old_rows] * factor, model.V[old_rows, : previous.factors] * factor[:, None])

        is_anchored = np.zeros(len(old_rows), bool)
        for first, missing, unseen in fields:
            is_anchored[missing] = True
            if unseen is not None:  # The other weights count on a new value to act as it has so far, as a rare one.
                new = first + np.flatnonzero(~is_old[first:unseen])
                weights.w[new], weights.V[new] = weights.w[unseen], weights.V[unseen]
                is_anchored[new] = is_anchored[unseen] = True

        impressions = self._new_impressions if self._new_impressions.any() else self._all_impressions
        counts = total_by_feature(rows, len(old_rows), np.arange(len(p)), impressions)
        if self._evidence is None:  # Take the log that the model learnt to have been like this one.
            evidence = is_old * np.maximum(counts * self._remembered / impressions.sum(), _LEAST_ASSUMED_EVIDENCE)
        else:
            evidence = is_old * self._evidence.evidence[old_rows]
        # What a value's rate was says little once it has moved.
        evidence *= ~find_moved(rows, len(old_rows), fitted.where(~self.is_learnt[fitted.rows]), p)

        # One more impression of the usual curvature speaks for the features that the log has little or nothing of.
        totals, pair_terms = np.zeros((len(old_rows), 2)), np.empty(len(p), np.float32)
        add_curvatures(rows, impressions * p * (1 - p), weights.V, np.empty(previous.factors), totals, pair_terms)
        totals[:, 1] /= _directions_in_use(weights.V, counts)
        curvatures = (totals + totals.sum(axis=0) / max(counts.sum(), 1e-9)) / (counts[:, None] + 1)
        evidence, curvatures = evidence.astype(np.float32), curvatures.astype(np.float32)
        remembered = self.fading * self._remembered
        return Prior(weights, evidence, curvatures, is_anchored, remembered, self._log_length, p, pair_terms)


def _directions_in_use(V: NDArray[np.float32], counts: NDArray[np.float64]) -> float:
    """The effective rank of V. A vector's curvature lies in those directions, and is not spread over all k."""
    products = np.einsum("j,jk,jl->kl", counts, V, V)
    return max(1.0, float(np.trace(products) ** 2 / max(np.square(products).sum(), 1e-300)))
