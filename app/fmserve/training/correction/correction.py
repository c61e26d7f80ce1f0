"""One step of correction: a logistic regression on a model's own entries, with the rest of its margin as an offset."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import LogColumn
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError
from fmserve.evaluation.metrics import logistic
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.training.correction.added_rows import with_named_rows, with_numbered_rows
from fmserve.training.correction.log_entries import LogEntries
from fmserve.training.correction.log_odds import log_odds
from fmserve.training.correction.state import ADDED, KINDS, MOVED, ORIGINAL, CorrectionState
from fmserve.training.dataset.dataset import Dataset, earlier_impressions
from fmserve.training.dataset.holdout import split_rows
from fmserve.training.fit.descent import Examples
from fmserve.training.fit.newton import multiply
from fmserve.training.fit.prior import Hyperparameters
from fmserve.training.trainer import Trained, train
from fmserve.training.tuning.tuner import Tuner
from fmserve.training.warm_start.fingerprints import log_ends
from fmserve.training.warm_start.moved_values import find_moved
from fmserve.training.warm_start.previous_model import FEWEST_REMEMBERED, first_settings
from fmserve.training.warm_start.warm_start import WarmStart

# Most fields of a good model need no correction. Such a field's penalty rises only a little in each round.
_PENALTY_ROUNDS = 12
_MOST_ROUNDS = 8
_LARGEST_ERROR = 0.002  # In the log odds of a typical click.


class Correction:
    """A feature of the fit is a row of the next model that the log uses, or whose correction is still remembered."""

    def __init__(
        self,
        model: Model,
        log: LogEntries,
        columns: Sequence[LogColumn],
        outcomes: Outcomes,
        start: WarmStart,
        *,
        in_time_order: bool = False,
    ) -> None:
        """`start` is from the model's `corrections_as_model`."""
        self._model, self._start, self._margins = model, start, log.margins
        self._state = state = CorrectionState.of(model)
        remembered, original_count = np.zeros(model.row_count, np.float32), int(state.original_row_count[0])
        remembered[state.corrected_rows] = start.impressions[: len(state.corrected_rows)]
        if model.has_vocabulary:
            new_impressions = outcomes.impressions * ~start.is_learnt
            self._next = with_named_rows(model, log, original_count, new_impressions, remembered, start.fading)
        else:
            self._next = with_numbered_rows(model, log)
        split = split_rows(outcomes, columns, start.is_learnt, in_time_order=in_time_order)

        rows, earlier_rows = self._next.served_rows[log.values], self._next.own_rows[state.corrected_rows]
        is_entry, stays = (rows != ABSENT) & (log.factors != 0), earlier_rows != ABSENT
        starts, rows, x = np.append(0, is_entry.cumsum())[log.starts], rows[is_entry], log.factors[is_entry]
        if not len(rows):
            raise InputError("no row has a feature to learn from")
        w = self._next.arrays["w"]
        w[earlier_rows[stays]] = state.original_w[stays]

        # These three have an item for each row of the next model.
        is_used, groups, old_features = np.zeros(len(w), bool), np.zeros(len(w), np.int32), np.full(len(w), ABSENT)
        is_used[rows] = is_used[earlier_rows[stays & (remembered[state.corrected_rows] >= FEWEST_REMEMBERED)]] = True
        values = np.flatnonzero(self._next.own_rows != ABSENT)
        groups[self._next.own_rows[values]] = KINDS * log.fields[values] + np.where(
            values < original_count, ORIGINAL, ADDED
        )
        groups[earlier_rows[stays]], old_features[earlier_rows[stays]] = (
            state.penalty_groups[stays],
            np.flatnonzero(stays),
        )
        used, fitted = np.flatnonzero(is_used), split.fitted.where(~start.is_learnt[split.fitted.rows])
        has_moved = find_moved(Examples.of(starts, _places(used, len(w))[rows], x), len(used), fitted, start.p)
        groups[used[has_moved]] += MOVED - groups[used[has_moved]] % KINDS

        # From here on an array has an item for each feature. Those that share a penalty must be side by side.
        self._rows = used[np.argsort(groups[used], kind="stable")]
        self._groups, self._old_features = groups[self._rows], old_features[self._rows]
        self._examples = Examples.of(starts, _places(self._rows, len(w))[rows], x)
        self._earlier_w = np.where(self._old_features != ABSENT, start.previous.model.w[self._old_features], 0)
        self._groups_in_use, sizes = np.unique(self._groups, return_counts=True)
        settings = first_settings(start.previous, [])._replace(field_penalties=state.penalties[self._groups_in_use])
        self.dataset = Dataset(
            self._examples,
            outcomes,
            sizes,
            split,
            {},
            log_ends(columns, outcomes),
            settings,
            None,
            start.is_learnt,
            earlier_impressions(start, self._old_features),
            changes=self._next.changes,
            scales=_typical_x(self._examples, self._groups),
        )

    def train(self, progress: Callable[[int, int], None], **options: Any) -> Trained:
        """Takes the options of `train`.

        Under the probit link, log odds are not linear in the weights. The fit takes their tangent, and is repeated
        with the tangent at its own result until the two agree. Under the logistic link they do so at once.
        """
        link, settings, impressions = (
            self._model.link,
            self.dataset.settings,
            self.dataset.outcomes.weighted_impressions,
        )
        bias, terms = 0.0, self._terms(self._earlier_w)
        fixed = self._margins - terms
        for round_number in range(_MOST_ROUNDS):
            odds, slopes = log_odds(link, fixed + terms + bias)
            dataset = self._with_tangent(odds - slopes * terms, slopes, settings)
            if not round_number and not len(self._state.corrected_rows):
                settings = _first_penalties(dataset)
            prior = self._start.prior(dataset.rows, self._old_features, dataset.split.fitted, scales=dataset.scales)
            trained = train(replace(dataset, settings=settings, prior=prior), 0, progress, **options)
            earlier_terms, terms = terms, self._terms(trained.model.w)
            odds = odds + slopes * (terms - earlier_terms) + trained.model.w0
            clicks = impressions * logistic(odds)
            bias += trained.model.w0 / float(np.average(slopes, weights=clicks))
            errors = log_odds(link, fixed + terms + bias)[0] - odds
            if np.average(np.abs(errors), weights=clicks) < _LARGEST_ERROR:
                break
        return trained._replace(model=self._corrected(trained.model, bias))

    def _terms(self, w: NDArray[np.float32]) -> NDArray[np.float64]:
        """What these corrections add to each margin."""
        terms = np.empty(len(self._margins))
        multiply(self._examples, np.arange(len(terms)), np.append(w, 0).astype(np.float64), terms)
        return terms

    def _with_tangent(
        self, offsets: NDArray[np.float64], slopes: NDArray[np.float64], settings: Hyperparameters
    ) -> Dataset:
        (starts, features, x), scales = self._examples, self.dataset.scales
        assert scales is not None
        rows = Examples.of(starts, features, x / scales[features] * slopes.astype(np.float32).repeat(np.diff(starts)))
        return replace(self.dataset, rows=rows, offsets=offsets.astype(np.float32), settings=settings)

    def _corrected(self, corrections: Model, bias: float) -> Model:
        model, extended = self._model, self._next
        w, penalties = extended.arrays["w"].copy(), self._state.penalties.copy()
        penalties[self._groups_in_use] = corrections.training_arrays["penalties"]
        rows = self._rows.astype(np.int32)
        state = CorrectionState(rows, w[rows], self._groups, penalties, self._state.original_row_count)
        w[rows] += corrections.w
        origin = {
            "trainer": model.about.get("trainer", corrections.about["trainer"]),
            "original": model.about.get("original") if len(self._state.corrected_rows) else model.version,
        }
        return Model.of_family(
            model.family.name,
            model.w0 + bias,
            {**extended.arrays, "w": w},
            extended.vocabulary,
            extended.settings,
            link=model.link,
            normalize=model.normalize,
            negative_rate=corrections.negative_rate,
            about=model.about | corrections.about | origin,
            training_arrays=corrections.training_arrays | state._asdict(),
        )


def _first_penalties(dataset: Dataset) -> Hyperparameters:
    """How far the original model is off in each field.

    They get no common factor from the held-out rows. Corrections gain so little there that luck would choose it, and
    every later step would inherit it.
    """
    return Tuner(dataset, 0, lambda work: None, relearn=not dataset.split.is_fair).learn_penalties(_PENALTY_ROUNDS)[0]


def _places(rows: NDArray[np.intp], row_count: int) -> NDArray[np.int32]:
    """Where each row is in `rows`."""
    places = np.full(row_count, ABSENT, np.int32)
    places[rows] = np.arange(len(rows))
    return places


def _typical_x(examples: Examples, groups: NDArray[np.int32]) -> NDArray[np.float32]:
    """For each feature, that of its group. Divided by this, a price and a category suit the same range of penalties."""
    squares, counts = (
        np.bincount(groups, np.bincount(examples.features, amounts, len(groups)))
        for amounts in (np.square(examples.x, dtype=float), None)
    )
    return np.asarray(np.sqrt(np.where(counts > 0, squares / np.maximum(counts, 1), 1))[groups], np.float32)
