"""The model that a warm start begins from: what it recorded, its fields, and how much of it has faded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, quote
from fmserve.evaluation.metrics import Probabilities
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import END_EDGE, FIRST_EDGE, MISSING_ROW, RARE_ROW, ROW
from fmserve.kernels.hash_table import ABSENT, GROUP_AT, LENGTH_AT, NUMBER_AT, TEXT_AT
from fmserve.models.model import Model
from fmserve.training.fit.averages import FieldRows
from fmserve.training.fit.descent import Examples, add_curvatures
from fmserve.training.fit.prior import Hyperparameters, Past, Weights
from fmserve.training.fit.run import total_by_feature
from fmserve.training.warm_start.evidence import read_evidence
from fmserve.training.warm_start.overlap import LogEnds

# A model remembers as many impressions as it began with, or those of ten logs if that is more.
_LOGS_REMEMBERED = 10
# With less, a value is forgotten. One that was seen three times then outlasts 23 logs without it, as in a day of hours.
_LEAST_EVIDENCE = 0.25
_USUAL_EVIDENCE = 3  # The least that a value needs for a row.

_Positive = Annotated[float, msgspec.Meta(gt=0)]


class Recorded(msgspec.Struct):
    """What `train` leaves in `about` for a warm start. Release 0.1.0 left less, and an importer leaves none of it."""

    label: str | None = None
    weight: str | None = None
    impressions: str | None = None
    columns: list[str] | None = None
    ignore: list[str] | None = None
    numeric: list[str] = []
    trust: list[str] = []
    separators: dict[str, str] = {}
    factors: Annotated[int, msgspec.Meta(ge=0, le=256)] = 0  # As many as were asked for.
    log_rows: int = 0
    log_ends: LogEnds | None = None
    remembered_impressions: _Positive | None = None  # If it is there, so is each row's evidence.
    w_penalty: _Positive = 10.0
    v_penalty: Annotated[float, msgspec.Meta(ge=0)] = 30.0
    w_step: _Positive = 0.1
    v_step: _Positive = 0.2
    inertia: _Positive = 1.0


class KnownCategories(NamedTuple):
    texts: Texts  # Several may share a row, or have the missing row.
    rows: NDArray[np.int32]
    is_remembered: NDArray[np.bool_]  # Whether each text stays even if the new log lacks it.
    missing_row: int
    rare_row: int

    def is_first_of_row(self) -> NDArray[np.bool_]:
        """Which texts are values as a log had them. A row's other spellings come after that one."""
        is_first = np.zeros(len(self.rows), bool)
        is_first[np.unique(self.rows, return_index=True)[1]] = True
        return is_first


class KnownBuckets(NamedTuple):
    edges: NDArray[np.float64]
    first_row: int
    missing_row: int
    is_remembered: bool


KnownField = KnownCategories | KnownBuckets
NO_CATEGORIES = KnownCategories(Texts.of([]), np.empty(0, np.int32), np.empty(0, bool), ABSENT, ABSENT)


class Previous:
    def __init__(self, model: Model) -> None:
        if unfit := _why_unfit(model):
            raise InputError(f"--init cannot start from model {model.version}: {unfit}. Train without --init")
        try:
            self.recorded = msgspec.convert(model.about, Recorded)
        except msgspec.ValidationError as error:
            raise InputError(f"--init cannot read how model {model.version} was trained: {error}") from None
        self.model = model
        self.kinds = {field.name: field.kind for field in model.fields()}
        self.separators = {
            name: separator for index, name in enumerate(self.kinds) if (separator := model.vocabulary.separator(index))
        }
        self.factors = model.factors if model.V.any() else 0
        self.settings = Hyperparameters(*(getattr(self.recorded, name) for name in Hyperparameters._fields))


def _why_unfit(model: Model) -> str | None:
    if model.family.name != "fm":
        return f"it is a {model.family.title}, and fmserve trains only plain factorization machines"
    if model.link != "logistic" or model.normalize:
        return "it has a probit link or xLearn's normalisation, and fmserve trains with neither"
    if numbers := [field.name for field in model.fields() if field.kind == "number"]:
        return f"its field {quote(numbers[0])} multiplies a weight, where fmserve would put its numbers in buckets"
    return None


@dataclass(frozen=True)
class WarmStart:
    previous: Previous
    p: Probabilities  # What the previous model predicts for each row of the new log, as that log was sampled.
    negative_rate: float  # The new log's.


class Memory:
    """What is left of the previous model once a new log has come, of which it has learnt the rows in `seen`."""

    def __init__(self, start: WarmStart, outcomes: Outcomes, seen: slice) -> None:
        self._start, self._outcomes, self._seen = start, outcomes, seen
        model, recorded = start.previous.model, start.previous.recorded
        total, seen_total = outcomes.weighted_impressions.sum(), outcomes.at(seen).weighted_impressions.sum()
        self._remembered = recorded.remembered_impressions or recorded.log_rows or total
        new = total - seen_total
        room = max(self._remembered, _LOGS_REMEMBERED * new) - new
        self._fading = min(1.0, room / self._remembered)
        self._impressions = max(0.0, self._fading * self._remembered - seen_total)
        self._evidence = read_evidence(model.w) if recorded.remembered_impressions else None
        self.is_remembered = (
            model.w != 0 if self._evidence is None else self._fading * self._evidence >= _LEAST_EVIDENCE
        )
        table = model.vocabulary.values
        self._offsets = table.offsets()
        self._fields = table.column(self._offsets, GROUP_AT)

    def field(self, name: str) -> KnownField | None:
        vocabulary = self._start.previous.model.vocabulary
        if (index := vocabulary.names.find(name)) == ABSENT:
            return None
        first_row, missing_row, rare_row, first_edge, end_edge = vocabulary.fields[
            index, [ROW, MISSING_ROW, RARE_ROW, FIRST_EDGE, END_EDGE]
        ].tolist()
        if self._start.previous.kinds[name] == "buckets":
            is_remembered = self.is_remembered[first_row : first_row + end_edge - first_edge + 1].any()
            return KnownBuckets(vocabulary.edges[first_edge:end_edge], first_row, missing_row, bool(is_remembered))
        table, records = vocabulary.values, self._offsets[self._fields == index]
        rows, lengths = table.column(records, NUMBER_AT), table.column(records, LENGTH_AT)
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        data = table.records[np.repeat(records + TEXT_AT - offsets[:-1], lengths) + np.arange(offsets[-1])]
        return KnownCategories(Texts(data, offsets), rows, self.is_remembered[rows], missing_row, rare_row)

    def past(
        self,
        rows: Examples,
        old_rows: NDArray[np.int64],
        fields: Sequence[FieldRows] = (),
        scales: NDArray[np.float32] | None = None,
    ) -> Past:
        """Feature j had the row `old_rows[j]`, or is new. Its x is divided by `scales[j]`."""
        previous, p, impressions = self._start.previous, self._start.p, self._outcomes.weighted_impressions
        model, is_old, every_row = previous.model, old_rows != ABSENT, np.arange(len(p))
        factor = is_old.astype(np.float32) if scales is None else is_old * scales
        w0 = model.w0 + math.log(model.negative_rate / self._start.negative_rate)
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
        seen = total_by_feature(rows, len(old_rows), every_row[self._seen], impressions[self._seen])
        kept = np.maximum(self._fading * evidence - seen, 0) / np.maximum(evidence, 1e-9)

        # One more impression of the usual curvature speaks for the features that the log has little or nothing of.
        totals = np.zeros((len(old_rows), 2))
        add_curvatures(rows, impressions * p * (1 - p), weights.V, np.empty(previous.factors), totals)
        curvatures = (totals + totals.sum(axis=0) / counts.sum()) / (counts[:, None] + 1)
        return Past(
            weights,
            evidence.astype(np.float32),
            kept.astype(np.float32),
            curvatures.astype(np.float32),
            is_anchored,
            self._impressions,
            p,
        )
