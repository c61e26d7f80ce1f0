"""A model's quality on a log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fmserve.click_logs.column_readers import CategoryReader
from fmserve.click_logs.columns import Categorical, for_each_value
from fmserve.click_logs.outcome_reader import OutcomeReader, looks_like_weight
from fmserve.click_logs.outcomes import Outcomes, check_negative_rate
from fmserve.errors import InputError, quote
from fmserve.evaluation.log_scorer import LogScorer, is_joined, scored_batches, trained_label
from fmserve.evaluation.metrics import Probabilities, auc, entropy, log_loss
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import Progress
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.tables import Table
from fmserve.tables.labels import find_label

MOST_GROUPS = 10_000
_FEWEST_CLICKS_TO_JUDGE = 10


class Figures(NamedTuple):
    """A figure is None where the log has no click, or nothing else, and so cannot give it."""

    rows: int
    impressions: int
    clicks: int
    auc: float | None
    log_loss: float
    normalized_entropy: float | None  # Log loss over that of always predicting the log's own click rate.
    predicted_rate: float
    observed_rate: float
    predicted_over_observed: float | None


class OutcomeColumns(NamedTuple):
    label: str
    weight: str | None = None
    impressions: str | None = None


@dataclass(frozen=True)
class Evaluation:
    version: str
    p: Probabilities
    outcomes: Outcomes
    figures: Figures
    groups: dict[str, Figures] | None  # For each value of one column, with the worst calibration first.
    scorer: LogScorer
    remarks: list[str]

    def as_dict(self) -> dict[str, Any]:
        report = {
            "version": self.version,
            **self.figures._asdict(),
            "negative_rate": self.outcomes.negative_rate,
            "unseen": self.scorer.unseen(),
            "missing": self.scorer.missing(),
            "lacking_fields": self.scorer.lacking(),
        }
        if self.groups is not None:
            report["by"] = [{"value": value, **figures._asdict()} for value, figures in self.groups.items()]
        return report


def evaluate_log(
    model: Model,
    table: Table,
    *,
    label: str | None = None,
    weight: str | None = None,
    impressions: str | None = None,
    negative_rate: float = 1.0,
    by: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    check_negative_rate(negative_rate)
    scorer, columns = LogScorer(model, table), find_outcome_columns(table, [model], label, weight, impressions)
    group_reader = None
    if by is not None:
        table.require(by, "--by")
        field = model.vocabulary.names.find(by)
        group_reader = CategoryReader(by, "" if field == ABSENT else model.vocabulary.separator(field))
    outcomes, (p,) = score_log(table, columns, [scorer], progress, group_reader)
    outcomes = outcomes._replace(negative_rate=negative_rate)
    groups = _measure_groups(p, outcomes, group_reader.finish()) if group_reader else None
    remarks = [*scorer.remarks(), *_remarks_on_counting(model, table, columns, negative_rate)]
    return Evaluation(model.version, p, outcomes, measure(p, outcomes), groups, scorer, remarks)


def find_outcome_columns(
    table: Table,
    models: Sequence[Model],
    label: str | None = None,
    weight: str | None = None,
    impressions: str | None = None,
) -> OutcomeColumns:
    """What is not named is as in training, if the log has that column."""

    def find(given: str | None, key: str) -> str | None:
        if given is not None:
            table.require(given, f"--{key}")
            return given
        if is_joined(table):  # A column of that name is a caller's key.
            return None
        return next((model.about[key] for model in models if model.about.get(key) in table.columns), None)

    table.expect_labels()
    label = find_label(table, label, trained_label(*models))
    return OutcomeColumns(label, find(weight, "weight"), find(impressions, "impressions"))


def score_log(
    table: Table,
    columns: OutcomeColumns,
    scorers: Sequence[LogScorer],
    progress: Progress | None = None,
    group_reader: CategoryReader | None = None,
) -> tuple[Outcomes, list[Probabilities]]:
    """The log's outcomes and each scorer's probabilities, from one reading of it."""
    reader, scores = OutcomeReader(*columns), [GrowingArray(np.float64) for _ in scorers]
    for batch, batch_scores in scored_batches(table, scorers, progress):
        reader.read(batch)
        for p, added in zip(scores, batch_scores, strict=True):
            p.add(added)
        if group_reader:
            group_reader.read(batch)
    outcomes = reader.finish()
    if not outcomes.impressions.any():
        raise InputError(f"{table.path} has no rows" + " that count" * bool(len(outcomes.clicks)))
    return outcomes, [p.vector() for p in scores]


def measure(p: Probabilities, outcomes: Outcomes) -> Figures:
    """The counts are the log's own, and the other figures are those of the whole traffic."""
    loss, observed, has_both = log_loss(p, outcomes), outcomes.click_rate(), outcomes.fewest_of_a_kind() > 0
    predicted = float(np.average(p, weights=outcomes.weighted_impressions))
    return Figures(
        rows=len(p),
        impressions=int(outcomes.impressions.sum()),
        clicks=int(outcomes.clicks.sum()),
        auc=auc(p, outcomes) if has_both else None,
        log_loss=loss,
        normalized_entropy=loss / entropy(observed) if 0 < observed < 1 else None,
        predicted_rate=predicted,
        observed_rate=observed,
        predicted_over_observed=predicted / observed if observed else None,
    )


def _measure_groups(p: Probabilities, outcomes: Outcomes, column: Categorical) -> dict[str, Figures]:
    """A row that holds a list is in the group of each of its values."""
    if column.values.count > MOST_GROUPS:
        raise InputError(
            f"--by takes at most {MOST_GROUPS:,} values, and {quote(column.name)} has {column.values.count:,}"
        )
    rows = for_each_value(np.arange(len(p)), column.starts)[np.argsort(column.codes, kind="stable")]
    groups = {}
    for code, members in enumerate(np.split(rows, np.cumsum(np.bincount(column.codes))[:-1])):
        if (own := outcomes.at(members)).impressions.any():
            groups[column.values.at(code)] = measure(p[members], own)
    return dict(sorted(groups.items(), key=lambda group: _miscalibration(group[1]), reverse=True))


def has_enough_clicks(figures: Figures) -> bool:
    """Whether enough were seen or predicted for the ratio of the two to be more than chance."""
    return max(figures.clicks, _predicted_clicks(figures)) >= _FEWEST_CLICKS_TO_JUDGE


def _predicted_clicks(figures: Figures) -> float:
    ratio = figures.predicted_over_observed
    return figures.predicted_rate * figures.impressions if ratio is None else ratio * figures.clicks


def _miscalibration(figures: Figures) -> tuple[bool, float]:
    if has_enough_clicks(figures):
        return True, abs(math.log(figures.predicted_over_observed or math.inf))
    return False, abs(_predicted_clicks(figures) - figures.clicks)


def _remarks_on_counting(model: Model, table: Table, columns: OutcomeColumns, negative_rate: float) -> list[str]:
    remarks = []
    for key, column in (("weight", columns.weight), ("impressions", columns.impressions)):
        if column is not None:
            remarks.append(f"Each row counts by its {key}, in column {quote(column)}.")
        elif isinstance(trained := model.about.get(key), str):
            remarks.append(f"The log lacks {quote(trained)}, which gave each row's {key} in training.")
    spare = [name for name in table.columns if looks_like_weight(name) and model.vocabulary.names.find(name) == ABSENT]
    if spare and columns.weight is None and columns.impressions is None:
        remarks.append(f"Each row counts once. If {quote(spare[0])} says otherwise, give --weight or --impressions.")
    if negative_rate == 1 and model.negative_rate < 1:
        remarks.append(
            "The log is assumed to have kept every non-click. If it was sampled as the training log was, "
            f"give --negative-rate {model.negative_rate:g}."
        )
    return remarks
