"""From a log's label, weight and impressions to its Outcomes."""

import re

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, quote
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.features.text.values import parse_numbers
from fmserve.tables import TableRows
from fmserve.tables.labels import LabelReader

_LARGEST = 1e12

_NAME_OF_WEIGHT = re.compile(
    r"((sample|row|instance|example)[_ ]?)?weights?|count|cnt|(n_|num_)?(impressions|imps)", re.IGNORECASE
)


class OutcomeReader:
    """With a column of `impressions`, the label is the number of clicks among them."""

    def __init__(self, label: str, weight: str | None = None, impressions: str | None = None) -> None:
        self._label, self._weight, self._impressions = label, weight, impressions
        self._labels = LabelReader(label)
        self._clicks, self._shown, self._weights = (GrowingArray(np.float64) for _ in range(3))

    def read(self, batch: TableRows) -> None:
        if self._weight is not None:
            self._weights.add(_read_amounts(batch, self._weight, "a weight", whole=False))
        elif batch.pairs is not None:
            self._weights.add(_weights_of_lines(batch, batch.pairs.weights))
        if self._impressions is None:
            self._clicks.add(self._labels.read(batch))
            return
        clicks = _read_amounts(batch, self._label, "a whole number of clicks", whole=True)
        shown = _read_amounts(batch, self._impressions, "a whole number of impressions", whole=True)
        if (rows := np.flatnonzero(clicks > shown)).size:
            raise InputError(
                f"{batch.place(int(rows[0]))}: there are more clicks in {quote(self._label)} ({clicks[rows[0]]:,.0f}) "
                f"than impressions in {quote(self._impressions)} ({shown[rows[0]]:,.0f})"
            )
        self._clicks.add(clicks)
        self._shown.add(shown)

    def finish(self) -> Outcomes:
        clicks = self._clicks.vector()
        non_clicks = (1.0 if self._impressions is None else self._shown.vector()) - clicks
        ones = np.broadcast_to(1.0, len(clicks))
        if ((weights := self._weights.vector()) == 1).all():  # Or there are none.
            return Outcomes(clicks, non_clicks, ones)
        if self._impressions is None and _are_counts(weights, clicks > 0):
            return Outcomes(clicks * weights, non_clicks * weights, ones)
        matters = weights > 0
        # Around 1, weights leave penalties and steps with the meaning that they have for any other log.
        scale = weights[matters].mean() if matters.any() else 1.0
        return Outcomes(clicks * matters, non_clicks * matters, weights / scale)


def _are_counts(weights: NDArray[np.float64], clicked: NDArray[np.bool_]) -> bool:
    """Whether weights say how often each row occurred. Either way they weigh the same; this decides how sure a row is.

    A weight that undoes the sampling of non-clicks is often whole too, but then the clicks all have the same one.
    """
    if (weights != weights.round()).any():
        return False
    kinds = weights[clicked & (weights > 0)], weights[~clicked & (weights > 0)]
    return all(len(kind) == 1 or (len(kind) > 1 and np.ptp(kind) > 0) for kind in kinds)


def _read_amounts(batch: TableRows, column: str, expected: str, *, whole: bool) -> NDArray[np.float64]:
    texts = batch.texts(column)
    amounts = parse_numbers(texts)
    is_valid = (amounts >= 0) & (amounts <= _LARGEST)
    if whole:
        is_valid &= amounts == amounts.round()
    if (bad := np.flatnonzero(~is_valid)).size:
        found = quote(text) if (text := texts.at(int(bad[0]))) else "an empty cell"
        raise InputError(
            f"{batch.place(int(bad[0]))}: expected {expected}, from 0 to {_LARGEST:.0e}, in column {quote(column)}, "
            f"not {found}"
        )
    return amounts


def _weights_of_lines(batch: TableRows, weights: NDArray[np.float64] | None) -> NDArray[np.float64]:
    """libsvm's `label:weight`."""
    if weights is None:
        return np.ones(len(batch))
    if (bad := np.flatnonzero(~((weights >= 0) & (weights <= _LARGEST)))).size:
        raise InputError(f"{batch.place(int(bad[0]))}: expected a weight from 0 to {_LARGEST:.0e} after the label")
    return weights


def looks_like_weight(column: str) -> bool:
    return _NAME_OF_WEIGHT.fullmatch(column) is not None
