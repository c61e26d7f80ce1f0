"""From a log and the options of `train` to what the trainer takes. The command and the Python API both start here."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fmserve.click_logs.column_readers import CategoryReader, NumberReader, PairReader
from fmserve.click_logs.columns import Categorical, LogColumn, Numeric
from fmserve.click_logs.outcome_reader import OutcomeReader
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, faults_in, listed, quote
from fmserve.evaluation.log_scorer import LogScorer, is_joined, open_log
from fmserve.evaluation.metrics import Probabilities, click_noise, logistic, logit, shift_to_rate
from fmserve.features.text.growable_arrays import Growing
from fmserve.features.text.texts import Texts
from fmserve.files import Progress
from fmserve.models.model import Model
from fmserve.tables import Source, Table, TableRows
from fmserve.training.checks.column_checks import ColumnCheck
from fmserve.training.dataset.dataset import Dataset, from_columns, from_pairs
from fmserve.training.options import TrainingPlan, TrainOptions
from fmserve.training.plan import make_plan
from fmserve.training.trainer import Trained, train
from fmserve.training.warm_start.previous import Previous, WarmStart

_STANDARD_ERRORS = 3
_SUSPICIOUS_ODDS = 1.5


@dataclass(frozen=True)
class PreparedLog:
    dataset: Dataset
    plan: TrainingPlan
    previous: Previous | None
    summaries: dict[str, str]  # What was made of each column.
    notes: list[str]  # What the user may want to do otherwise.

    def train(self, progress: Callable[[int, int], None] = lambda done, total: None) -> Trained:
        plan, previous = self.plan, self.previous
        return train(
            self.dataset,
            plan.factors,
            progress,
            settings=previous.settings if previous else None,
            negative_rate=plan.negative_rate,
            about=plan.about() | ({"init": previous.model.version} if previous else {}),
        )


def prepare_log(
    source: Source,
    options: TrainOptions,
    init: Model | None = None,
    progress: Progress | None = None,
    check_table: Callable[[Table], None] = lambda table: None,
) -> PreparedLog:
    """`check_table` may refuse the log once it is open, before it is read."""
    previous = Previous(init) if init else None
    table = open_log(source, options.columns, *([init] if init else []))
    check_table(table)
    table.expect_labels()
    plan = make_plan(options, table, previous)
    if previous:
        _check_previous(previous, table, plan)
    weight, impressions = (name if name in table.columns else None for name in (plan.weight, plan.impressions))
    others = [name for name in table.columns if name not in (plan.label, weight, impressions)]
    left_out = {name: f"left out: {reason}" for name in others if (reason := plan.why_left_out(name))}
    notes = []
    if unfit := [name for name in others if name not in left_out and ("=" in name or not name)]:
        fault = f"{table.path}: a field's name cannot be empty or hold '=', as {quote(unfit[0])} does. Rename it"
        if not previous:
            raise InputError(fault)
        notes.append(f"{fault} to learn from it.")  # One caller's stray key must not stop the hourly loop.
        left_out |= dict.fromkeys(unfit, "left out: no field can have this name")
    names = [name for name in others if name not in left_out]

    readers = _Readers(table, plan, names, OutcomeReader(plan.label, weight, impressions), previous)
    for batch in table.batches(progress):
        readers.read(batch)
    with faults_in(table.path):
        notes += [note for screening in readers.screenings if (note := screening.finish())]
        outcomes, start = readers.outcomes.finish(), None
        if previous:
            as_sampled = logistic(logit(readers.previous_p.vector()) - math.log(plan.negative_rate))
            start = WarmStart(previous, as_sampled, plan.negative_rate)
            if options.negative_rate is None:
                _check_sampling(plan, table, as_sampled, outcomes)
        if table.has_pairs:
            dataset = from_pairs(*readers.pairs.finish(), outcomes, start)
            return PreparedLog(dataset, plan, previous, dataset.summaries, notes)

        fields = previous.kinds if previous else {}
        if lacking := [name for name in fields if name not in table.columns and not plan.why_left_out(name)]:
            notes.append(f"The log lacks these fields of the model, which fade until it has them: {listed(lacking)}.")
        columns: list[LogColumn] = [readers.columns.pop(0).finish() for _ in names]
        left_out |= {each.name: "left out: it holds fractions" for each in readers.screenings if each.is_left_out}
        columns = [column for column in columns if column.name not in left_out]
        columns += [_empty_column(name, plan, len(outcomes.clicks)) for name in lacking]
        pa.default_memory_pool().release_unused()
        # What callers sent is no leak. A new column may have been added after the join.
        trusted = {*plan.trust, *(fields if is_joined(table) else ())}
        dataset = from_columns(columns, outcomes, trusted, start, in_time_order="_time" in table.columns)
        if previous and previous.recorded.ignore is None and not options.ignore:
            _refuse_unexplained_fields(dataset, previous, options)
    return PreparedLog(dataset, plan, previous, dataset.summaries | left_out, notes)


class _Readers:
    """All that is taken from one pass over the log."""

    def __init__(
        self, table: Table, plan: TrainingPlan, names: list[str], outcomes: OutcomeReader, previous: Previous | None
    ) -> None:
        settled = {*plan.trust, *plan.separators, *(previous.kinds if previous else ())}
        self.screenings = [
            ColumnCheck(name, previous is not None)
            for name in names
            if name not in settled and not plan.is_numeric(name)
        ]
        self.columns: list[NumberReader | CategoryReader] = [
            NumberReader(name) if plan.is_numeric(name) else CategoryReader(name, plan.separators.get(name, ""))
            for name in names
        ]
        self.outcomes, self.pairs, self.previous_p = outcomes, PairReader(), Growing(np.float64)
        self._scorer = LogScorer(previous.model, table) if previous else None

    def read(self, batch: TableRows) -> None:
        self.outcomes.read(batch)
        for screening in self.screenings:
            screening.read(batch)
        for column in self.columns:
            column.read(batch)
        if batch.pairs is not None:
            self.pairs.read(batch)
        if self._scorer:
            self.previous_p.add(self._scorer.score(batch))


def _check_previous(previous: Previous, table: Table, plan: TrainingPlan) -> None:
    version = previous.model.version
    if table.has_pairs and previous.model.has_vocabulary:
        raise InputError(f"{table.path} has libsvm rows, but model {version} in --init has named fields")
    if 0 < plan.factors < previous.factors:
        raise InputError(
            f"--factors {plan.factors} is fewer than the {previous.factors} of model {version}. Train without --init"
        )
    for name in sorted(previous.kinds.keys() - set(table.columns)):
        if any(column.casefold() == name.casefold() and column not in previous.kinds for column in table.columns):
            table.require(name, "--init")  # This names the column that differs in letter case.


def _check_sampling(plan: TrainingPlan, table: Table, p: Probabilities, outcomes: Outcomes) -> None:
    """Stop and ask if the log may be sampled otherwise than the last one was. That cannot be told from a drift."""
    if plan.negative_rate < 1 and is_joined(table):
        raise InputError(
            f"the model in --init has a negative rate of {plan.negative_rate:g}, but `fmserve join` keeps every "
            "non-click. Give --negative-rate 1, or the share that is left if you have sampled this log since"
        )
    if not outcomes.fewest_of_a_kind():
        return
    shift = shift_to_rate(logit(p), outcomes.weighted_impressions, outcomes.click_rate())
    beyond_chance = abs(shift) - _STANDARD_ERRORS * click_noise(outcomes)
    found = f"its click rate is {outcomes.click_rate():.2%}, where the model in --init expects"
    expected = f"{np.average(p, weights=outcomes.weighted_impressions):.2%}"
    if plan.negative_rate < 1 and shift < math.log(plan.negative_rate) / 2 and beyond_chance > 0:
        raise InputError(
            f"{found} {expected} at its negative rate of {plan.negative_rate:g}. Give --negative-rate 1 if this log "
            f"kept every non-click, or --negative-rate {plan.negative_rate:g} if clicks have fallen"
        )
    if plan.weight and plan.weight not in table.columns and beyond_chance > math.log(_SUSPICIOUS_ODDS):
        raise InputError(
            f"{found} {expected}, and it lacks that model's weights, {quote(plan.weight)}. Name them in "
            "--weight, or give --negative-rate to say what share of the non-clicks it kept"
        )


def _empty_column(name: str, plan: TrainingPlan, row_count: int) -> LogColumn:
    if plan.is_numeric(name):
        return Numeric(name, np.full(row_count, np.nan))
    return Categorical(name, Texts.of([""]), np.zeros(row_count, np.int32), None, plan.separators.get(name, ""))


def _refuse_unexplained_fields(dataset: Dataset, previous: Previous, options: TrainOptions) -> None:
    assert dataset.vocabulary is not None
    names = map(dataset.vocabulary.field_name, range(len(dataset.fields)))
    if new := [name for name in names if name not in previous.kinds and name not in options.trust]:
        raise InputError(
            f"model {previous.model.version} has no field for {listed(new)}, and did not record what it was told to "
            "ignore. Name each in --ignore to leave it out, or in --trust to learn it"
        )
