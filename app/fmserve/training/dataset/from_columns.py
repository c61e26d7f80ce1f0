"""A dataset from a log's columns: which of them become fields, and those fields put together."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import LogColumn, for_each_value
from fmserve.click_logs.outcomes import Outcomes
from fmserve.errors import InputError, listed
from fmserve.evaluation.metrics import logit
from fmserve.features.vocabulary import Categories, from_fields
from fmserve.kernels.hash_table import ABSENT
from fmserve.training.checks import left_out
from fmserve.training.checks.leaks import refuse_leaks, why_leaky
from fmserve.training.checks.new_fields import MOST_ROWS, FieldValues, NewFieldTest
from fmserve.training.dataset.dataset import Dataset, earlier_impressions
from fmserve.training.dataset.fields import EncodedColumn, make_field, to_examples
from fmserve.training.dataset.holdout import split_rows
from fmserve.training.fit.missing_values import FieldRows
from fmserve.training.warm_start.fingerprints import log_ends
from fmserve.training.warm_start.previous_model import first_settings
from fmserve.training.warm_start.warm_start import WarmStart

_TOY_IMPRESSIONS = 1000  # In a smaller log of one field, that field is the whole point, however much it tells.


def from_columns(
    columns: list[LogColumn],
    outcomes: Outcomes,
    trusted: Collection[str] = (),
    start: WarmStart | None = None,
    *,
    in_time_order: bool = False,
    is_joined: bool = False,
) -> Dataset:
    """Empties `columns`, so that each one's memory is freed as soon as it is encoded."""
    ends, is_learnt = log_ends(columns, outcomes), start.is_learnt if start else np.zeros(len(outcomes.clicks), bool)
    split = split_rows(outcomes, columns, is_learnt, in_time_order=in_time_order)
    fields = _Fields(outcomes, trusted, start, is_joined)
    if start:  # A new column is judged by what it adds to the model's fields, so those go first.
        columns.sort(key=lambda column: column.name not in start.previous.kinds)
    while columns:
        fields.add(columns.pop(0))
    fields.refuse_faults()

    kept = fields.kept
    rows, old_rows = to_examples(kept, len(is_learnt)), np.concatenate([encoded.old_rows for encoded in kept])
    sizes, made = np.array([len(encoded.old_rows) for encoded in kept]), [each.field for each in kept if each.field]
    layout = tuple(
        FieldRows(
            field.missing_row + 1 - size, field.missing_row, field.rare_row if isinstance(field, Categories) else None
        )
        for field, size in zip(made, sizes.tolist(), strict=True)
    )
    rare_values = tuple(encoded.rare_values for encoded in kept if encoded.rare_values)
    kept.clear()
    return Dataset(
        rows,
        outcomes,
        sizes,
        split,
        fields.summaries,
        ends,
        first_settings(start.previous if start else None, [field.name for field in made]),
        start.prior(rows, old_rows, split.fitted, layout) if start else None,
        is_learnt,
        earlier_impressions(start, old_rows),
        from_fields(made),
        layout,
        rare_values,
        fields.changes(),
    )


class _Fields:
    """The fields that have been made so far, and what became of each column."""

    def __init__(self, outcomes: Outcomes, trusted: Collection[str], start: WarmStart | None, is_joined: bool) -> None:
        self._outcomes, self._trusted, self._start, self._is_joined = outcomes, trusted, start, is_joined
        self._impressions = outcomes.impressions
        self._new_impressions = self._impressions * ~start.is_learnt if start else self._impressions
        self.kept: list[EncodedColumn] = []
        self.summaries: dict[str, str] = {}
        self._leaks: dict[str, str] = {}
        self._changed: dict[str, str] = {}
        self._left_out: dict[str, list[str]] = {}
        self._test: NewFieldTest | None = None

    def add(self, column: LogColumn) -> None:
        name, start = column.name, self._start
        known = start.previous.field(name, start.impressions, start.fading) if start else None
        is_in_doubt = not known and name not in self._trusted
        reason = left_out.by_time(column) if is_in_doubt else None
        if is_in_doubt and (start or self._is_joined):
            reason = reason or left_out.by_absence(column, self._impressions)
        first_row = self.kept[-1].field.missing_row + 1 if self.kept and self.kept[-1].field else 0
        impressions = self._new_impressions if known else self._impressions
        encoded = EncodedColumn(reason) if reason else make_field(column, impressions, first_row, known)
        if encoded.field and name not in self._trusted:
            if reason := why_leaky(column, encoded.features, self._outcomes, is_in_use=bool(known)):
                self._leaks[name] = reason
            elif start and not known and not self._improves(encoded, start):
                encoded = EncodedColumn(left_out.NO_GAIN)

        self.summaries[name] = "a new field of " * bool(start and encoded.field and not known) + encoded.summary
        if not encoded.field:
            self._left_out.setdefault(encoded.summary, []).append(name)
            return
        self.kept.append(encoded)
        if change := encoded.change if known else self.summaries[name]:
            self._changed[name] = change

    def refuse_faults(self) -> None:
        is_toy = len(self.kept) == 1 and self._impressions.sum() < _TOY_IMPRESSIONS
        if not is_toy:
            refuse_leaks(self._leaks)
        if not self.kept:
            reasons = "".join(f"; {name!r} is {summary}" for name, summary in list(self.summaries.items())[:5])
            raise InputError(f"no column is left to learn from{reasons}")

    def changes(self) -> dict[str, str]:
        """Columns that are left out for the same reason share a line, since callers may send hundreds."""
        return self._changed | {
            names[0]: reason + (f". So are {len(names) - 1:,} more: {listed(names[1:])}" if names[1:] else "")
            for reason, names in self._left_out.items()
        }

    def _improves(self, encoded: EncodedColumn, start: WarmStart) -> bool:
        rows = np.flatnonzero(self._outcomes.weighted_impressions * ~start.is_learnt)[-MOST_ROWS:]
        if not (outcomes := self._outcomes.at(rows)).fewest_of_a_kind():
            return False
        if self._test is None:
            known, V = [_entries(each, rows) for each in self.kept], start.previous.model.V[:, : start.previous.factors]
            sums = np.zeros((len(rows), V.shape[1]), np.float32)
            for each, (owners, codes) in zip(self.kept, known, strict=True):
                old_rows = each.old_rows[codes]
                sums += np.add.reduceat(
                    V[old_rows] * (old_rows != ABSENT)[:, None], owners.searchsorted(range(len(rows)))
                )
            self._test = NewFieldTest(logit(start.p[rows]), sums, outcomes, known)
        return self._test.is_passed_by(_entries(encoded, rows))


def _entries(encoded: EncodedColumn, rows: NDArray[np.int64]) -> FieldValues:
    """Its values on the `rows`. Both are numbered from 0."""
    assert encoded.field is not None
    positions = np.full(len(encoded.features) if encoded.starts is None else len(encoded.starts) - 1, ABSENT)
    positions[rows] = np.arange(len(rows))
    owners, first_row = for_each_value(positions, encoded.starts), encoded.field.missing_row + 1 - len(encoded.old_rows)
    return FieldValues(owners[owners != ABSENT], encoded.features[owners != ABSENT] - first_row)
