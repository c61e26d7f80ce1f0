"""All that training takes from its one pass over a log."""

import numpy as np

from fmserve.click_logs.column_readers import CategoryReader, NumberReader, PairReader
from fmserve.click_logs.columns import BID_FIELD
from fmserve.click_logs.outcome_reader import OutcomeReader
from fmserve.evaluation.log_scorer import LogScorer, is_joined
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.tables import Table, TableRows
from fmserve.training.checks.column_kinds import ColumnKindCheck
from fmserve.training.checks.unit_limit import UnitLimit
from fmserve.training.correction.log_entries import EntryReader
from fmserve.training.options import TrainingPlan
from fmserve.training.warm_start.previous_model import PreviousModel
from fmserve.training.warm_start.row_ids import RowIdReader


class LogReader:
    def __init__(self, table: Table, plan: TrainingPlan, names: list[str], previous: PreviousModel | None) -> None:
        settled = {*plan.trust, *plan.separators, *(previous.kinds if previous else ())}
        unsettled = [name for name in names if name not in settled and not plan.is_numeric(name)]
        self.checks = [ColumnKindCheck(name, previous is not None, is_joined(table)) for name in unsettled]
        # Raising a bid must not change its ad's score, unless someone has asked for that.
        may_be_bids = set(names).difference(plan.trust, previous.kinds if previous else ())
        self._may_be_bids, self._names_bids = may_be_bids if is_joined(table) else set(), BID_FIELD in table.columns
        self.bids = {name for name in self._may_be_bids if name.casefold() == "bid"}
        self.columns: list[NumberReader | CategoryReader] = [
            NumberReader(name, is_joined(table))
            if plan.is_numeric(name)
            else CategoryReader(name, plan.separators.get(name, ""))
            for name in names
        ]
        weight, impressions = (name if name in table.columns else None for name in (plan.weight, plan.impressions))
        self.outcomes = OutcomeReader(plan.label, weight, impressions)
        self.pairs = PairReader(field_aware=bool(previous and previous.model.family.numbered_fields))
        self.previous_p = GrowingArray(np.float64)
        self.ids, self.units = RowIdReader(table), UnitLimit(table)
        self.scorer = previous and (EntryReader if previous.is_kept_whole else LogScorer)(previous.model, table)

    def read(self, batch: TableRows) -> None:
        self.outcomes.read(batch)
        self.ids.read(batch)
        self.units.read(batch)
        if self._names_bids:
            self.bids |= self._may_be_bids.intersection(batch.single(BID_FIELD).unique().to_pylist())
        self.checks = [check for check in self.checks if check.name not in self.bids]
        for check in self.checks:
            check.read(batch)
        for column in self.columns:
            column.read(batch)
        if batch.pairs is not None:
            self.pairs.read(batch)
        if self.scorer:
            self.previous_p.add(self.scorer.score(batch))
