"""Which rows of a log a model has learnt already, as most of a sliding window is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.column_readers import CategoryReader, NumberReader, PairReader
from fmserve.click_logs.columns import LogColumn, matches
from fmserve.click_logs.outcome_reader import OutcomeReader
from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.log_scorer import is_joined
from fmserve.models.model import Model
from fmserve.tables import Table
from fmserve.training.warm_start.fingerprints import last_features, rows_between_ends
from fmserve.training.warm_start.row_ids import LearntIds, RowIdReader, RowIds
from fmserve.training.warm_start.training_record import TrainingRecord, learnt_logs, read_record


def find_learnt(
    model: Model, ids: RowIds | None, columns: Sequence[LogColumn], outcomes: Outcomes
) -> NDArray[np.bool_]:
    """By the rows' ids if both the log and the model have some, and otherwise by the fingerprints of its logs."""
    if ids is not None and len((learnt := LearntIds.of(model)).learnt_times):
        return learnt.contains(ids)
    return rows_between_ends(learnt_logs(model), columns, outcomes)


def learnt_rows(model: Model, table: Table) -> NDArray[np.bool_]:
    """As `find_learnt`, for a log that has not been read. It reads what identifies the rows, as training did."""
    record = read_record(model) if "log_ends" in model.about else TrainingRecord()  # Others' `about` may hold anything.
    label = record.label if record.label in table.columns else None
    weight, impressions = (
        name if name in table.columns and not is_joined(table) else None for name in (record.weight, record.impressions)
    )
    columns = [
        NumberReader(name, is_joined(table))
        if name not in record.separators and matches(name, record.numeric)
        else CategoryReader(name, record.separators.get(name, ""))
        for name in (record.log_ends.columns if record.log_ends else ())
        if name in table.columns
    ]
    ids, outcomes, count = RowIdReader(table), OutcomeReader(label or "", weight, impressions), 0
    pairs = PairReader(field_aware=model.family.numbered_fields > 0)
    is_labelled = label is not None and record.log_ends is not None
    table.expect_labels()
    for batch in table.batches():
        count += len(batch)
        ids.read(batch)
        if is_labelled:
            for reader in (outcomes, pairs) if table.has_pairs else (outcomes, *columns):
                reader.read(batch)
    if not is_labelled:
        return find_learnt(model, ids.finish(), [], Outcomes.of(np.zeros(count)))
    read = last_features(*pairs.finish()[:2]) if table.has_pairs else [column.finish() for column in columns]
    return find_learnt(model, ids.finish(), read, outcomes.finish())
