"""From a log and the options of `train` to what the trainer takes. The command and the Python API both start here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, LogColumn, Numeric
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, faults_in, listed, quote
from fmserve.evaluation.log_scorer import is_joined, open_log
from fmserve.evaluation.metrics import Probabilities, logistic, logit
from fmserve.features.text.texts import Texts
from fmserve.files import Progress
from fmserve.models.model import Model
from fmserve.tables import Source, Table
from fmserve.training.checks import left_out
from fmserve.training.checks.click_rate import check_sampling, check_shift, refuse_inherited_sampling
from fmserve.training.checks.leaks import refuse_leaks, why_leaky
from fmserve.training.checks.shifts import shift_limit
from fmserve.training.correction.correction import Correction
from fmserve.training.correction.log_entries import EntryReader
from fmserve.training.correction.state import corrections_as_model
from fmserve.training.dataset.dataset import Dataset
from fmserve.training.dataset.from_columns import from_columns
from fmserve.training.dataset.from_pairs import from_pairs
from fmserve.training.history import ancestors_of_child
from fmserve.training.log_reader import LogReader
from fmserve.training.options import TrainingPlan, TrainOptions
from fmserve.training.plan import make_plan
from fmserve.training.trainer import HeldOut, Trained, train
from fmserve.training.warm_start.fingerprints import last_features
from fmserve.training.warm_start.learnt_rows import find_learnt
from fmserve.training.warm_start.previous_model import PreviousModel
from fmserve.training.warm_start.row_ids import LearntIds, RowIds
from fmserve.training.warm_start.training_record import earlier_logs
from fmserve.training.warm_start.warm_start import WarmStart


@dataclass(frozen=True)
class PreparedLog:
    dataset: Dataset
    plan: TrainingPlan
    previous: PreviousModel | None
    summaries: dict[str, str]  # What was made of each column.
    notes: list[str]  # What the user may want to do otherwise.
    previous_p: Probabilities  # The previous model's score of each row, as the log was sampled. Empty without one.
    ids: RowIds | None
    correction: Correction | None = None  # If the previous model is kept as it is.

    @property
    def is_learnt(self) -> NDArray[np.bool_]:
        """Which rows the previous model has learnt already."""
        return self.dataset.is_learnt

    @property
    def changes(self) -> dict[str, str]:
        return self.dataset.changes

    def train(self, progress: Callable[[int, int], None] = lambda done, total: None, level_from: int = 0) -> Trained:
        """The model's scores get their level from the new rows that come at or after `level_from`.

        If the previous model has learnt the log and no option has changed, the result is that model itself.
        """
        plan, previous, split = self.plan, self.previous, self.dataset.split
        if previous and not split.is_fair and plan.is_that_of(previous.model):
            p = self.previous_p[split.held.rows]
            return Trained(previous.model, HeldOut(*split.held, p, p, is_fair=False))
        learnt = LearntIds.of(previous.model) if previous else LearntIds()
        arrays = (learnt.plus(self.ids) if self.ids else learnt)._asdict()
        if previous:
            arrays["ancestors"] = ancestors_of_child(previous.model)
            arrays["earlier_logs"] = earlier_logs(previous.model, self.dataset.ends)
        fit = self.correction.train if self.correction else partial(train, self.dataset, plan.factors)
        return fit(
            progress,
            level_from=level_from,
            negative_rate=plan.negative_rate,
            about=plan.about() | ({"init": previous.model.version} if previous else {}),
            training_arrays={name: array for name, array in arrays.items() if len(array)},
        )


def prepare_log(
    source: Source,
    options: TrainOptions,
    init: Model | None = None,
    progress: Progress | None = None,
    check_table: Callable[[Table], None] = lambda table: None,
) -> PreparedLog:
    """`check_table` may refuse the log once it is open, before it is read."""
    previous = PreviousModel(init) if init else None
    table = open_log(source, options.columns, *([init] if init else []))
    check_table(table)
    table.expect_labels()
    plan = make_plan(options, table, previous)
    others = [name for name in table.columns if name not in (plan.label, plan.weight, plan.impressions)]
    reasons = {name: reason for name in others if (reason := left_out.by_options(name, plan.ignore, plan.trust))}
    notes = []
    if bad_names := {name: reason for name in others if name not in reasons and (reason := left_out.by_name(name))}:
        first, *_ = bad_names
        fault = f"{table.path}: a field's name cannot be empty or hold '=', as {quote(first)} does. Rename it"
        if not previous and not is_joined(table):
            raise InputError(fault)
        notes.append(f"{fault} to learn from it.")  # One caller's stray key must not stop the hourly loop.
        reasons |= bad_names
    for name in (previous.record.weight, previous.record.impressions) if previous and is_joined(table) else ():
        if name in others:
            notes.append(f"In a joined log, {quote(name)} is a caller's key unless --weight or --impressions names it.")
    if previous and not options.adds_fields:
        reasons = dict.fromkeys(set(others) - previous.kinds.keys(), left_out.NOT_A_FIELD) | reasons
    names = [name for name in others if name not in reasons]

    readers = LogReader(table, plan, names, previous)
    for batch in table.batches(progress):
        readers.read(batch)
    with faults_in(table.path):
        notes += [note for check in readers.checks if (note := check.finish())]
        outcomes, rate = readers.outcomes.finish(), plan.negative_rate
        if ids := readers.ids.finish():
            unlimited, outcomes = outcomes, readers.units.limited(outcomes, ids.times)
            if count := np.count_nonzero(outcomes.weights < unlimited.weights):
                notes.append(f"{count:,} rows count for less, since their units had unusually many in one hour.")
        p = logistic(logit(readers.previous_p.vector()) - math.log(rate))  # As this log was sampled.
        if options.negative_rate is None and is_joined(table):
            refuse_inherited_sampling(rate)
        if outcomes.fewest_of_a_kind() < 2:
            found = f"{outcomes.clicks.sum():,.0f} and {outcomes.non_clicks.sum():,.0f}"
            raise InputError(f"training needs at least two clicks and two non-clicks, not {found}")

        def warm_start(previous: PreviousModel, columns: list[LogColumn]) -> WarmStart:
            is_learnt = find_learnt(previous.model, ids, columns, outcomes)
            if not previous.model.demo:
                _check_click_rate(options, plan, table, p[~is_learnt], outcomes.at(~is_learnt))
            fitted = PreviousModel(corrections_as_model(previous.model)) if previous.is_kept_whole else previous
            return WarmStart(fitted, p, rate, is_learnt, outcomes)

        def with_correction(previous: PreviousModel, columns: list[LogColumn]) -> PreparedLog:
            assert isinstance(readers.scorer, EntryReader)
            start, log, is_in_order = warm_start(previous, columns), readers.scorer.finish(), "_time" in table.columns
            correction = Correction(previous.model, log, columns, outcomes, start, in_time_order=is_in_order)
            return PreparedLog(correction.dataset, plan, previous, reasons, notes, p, ids, correction)

        if table.has_pairs:
            starts, features, x = readers.pairs.finish()
            if not len(features):
                raise InputError("no row has a feature to learn from")
            if previous and previous.is_kept_whole:
                return with_correction(previous, last_features(starts, features))
            start = warm_start(previous, last_features(starts, features)) if previous else None
            dataset = from_pairs(starts, features, x, outcomes, start)
            return PreparedLog(dataset, plan, previous, dataset.summaries, notes, p, ids)

        fields = previous.kinds if previous else {}
        wanted = [name for name in fields if not left_out.by_options(name, plan.ignore, plan.trust)]
        if lacking := [name for name in wanted if name not in table.columns]:
            notes.append(f"The log lacks these fields of the model, which fade until it has them: {listed(lacking)}.")
        columns: list[LogColumn] = [readers.columns.pop(0).finish() for _ in names]
        reasons |= {check.name: check.why_left_out for check in readers.checks if check.why_left_out}
        reasons |= dict.fromkeys(sorted(readers.bids), left_out.BID)
        columns = [column for column in columns if column.name not in reasons]
        columns += [_empty_column(name, plan, len(outcomes.clicks)) for name in lacking]
        pa.default_memory_pool().release_unused()
        # What callers sent is no leak. A new column may have been added after the join.
        trusted = {*plan.trust, *(fields if is_joined(table) else ())}
        if previous and previous.is_kept_whole:
            doubted = [column for column in columns if column.name in fields.keys() - trusted]
            refuse_leaks({column.name: why_leaky(column, None, outcomes, is_in_use=True) for column in doubted})
            return with_correction(previous, columns)
        dataset = from_columns(
            columns,
            outcomes,
            trusted,
            warm_start(previous, columns) if previous else None,
            in_time_order="_time" in table.columns,
            is_joined=is_joined(table),
        )
        if previous and previous.record.ignore is None and not options.ignore and not is_joined(table):
            _refuse_unexplained_fields(dataset, previous, options)
    return PreparedLog(dataset, plan, previous, dataset.summaries | reasons, notes, p, ids)


def _check_click_rate(
    options: TrainOptions, plan: TrainingPlan, table: Table, p: Probabilities, outcomes: Outcomes
) -> None:
    if options.negative_rate is None and not options.accept_shift:
        check_sampling(p, outcomes, plan.negative_rate, None if plan.weight in table.columns else plan.weight)
    check_shift(p, outcomes, plan.negative_rate, shift_limit(options.max_shift, options.accept_shift))


def _empty_column(name: str, plan: TrainingPlan, row_count: int) -> LogColumn:
    if plan.is_numeric(name):
        return Numeric(name, np.full(row_count, np.nan))
    return Categorical(name, Texts.of([""]), np.zeros(row_count, np.int32), None, plan.separators.get(name, ""))


def _refuse_unexplained_fields(dataset: Dataset, previous: PreviousModel, options: TrainOptions) -> None:
    assert dataset.vocabulary is not None
    names = map(dataset.vocabulary.field_name, range(len(dataset.fields)))
    if new := [name for name in names if name not in previous.kinds and name not in options.trust]:
        raise InputError(
            f"model {previous.model.version} has no field for {listed(new)}, and did not record what it was told to "
            "ignore. Name each in --ignore to leave it out, or in --trust to learn it"
        )
