"""A joined log on disk, with a few numbers for each of its rows in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.parquet
from numpy.typing import NDArray

from fmserve.click_logs.outcome_reader import OutcomeReader
from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.log_scorer import LogScorer, scored_batches
from fmserve.evaluation.metrics import Probabilities
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import Progress
from fmserve.loop.retrain.stretches import Floats
from fmserve.models.model import Model
from fmserve.tables import Table, open_table
from fmserve.tables.table import BATCH_ROWS
from fmserve.training.checks.unit_limit import UnitLimit
from fmserve.training.warm_start.row_ids import RowIdReader

JOINED_NAME = "the joined impressions"


@dataclass(frozen=True)
class ScoredLog:
    path: Path
    times: Floats
    outcomes: Outcomes  # Weighted by the limit on one unit.
    p: Probabilities

    @classmethod
    def read(cls, path: Path, model: Model, label: str, progress: Progress | None = None) -> Self:
        table = open_joined(path)
        ids, units, labels = RowIdReader(table), UnitLimit(table), OutcomeReader(label)
        p = GrowingArray(np.float64)
        for batch, (scores,) in scored_batches(table, [LogScorer(model, table)], progress):
            for reader in (ids, units, labels):
                reader.read(batch)
            p.add(scores)
        row_ids = ids.finish()
        assert row_ids
        return cls(path, row_ids.times / 1e6, units.limited(labels.finish(), row_ids.times), p.vector())

    @property
    def predicted(self) -> Floats:
        return self.p * self.outcomes.weights

    @property
    def observed(self) -> Floats:
        return self.outcomes.weighted_clicks

    def only(self, is_kept: NDArray[np.bool_]) -> Self:
        """The file is copied a batch at a time, beside itself."""
        if is_kept.all():
            return self
        path, done = self.path.with_name(f"kept-{self.path.name}"), 0
        with (
            pyarrow.parquet.ParquetFile(self.path) as source,
            pyarrow.parquet.ParquetWriter(path, source.schema_arrow) as writer,
        ):
            for batch in source.iter_batches(BATCH_ROWS, use_threads=False):
                if len(kept := batch.filter(is_kept[done : done + len(batch)])):
                    writer.write(kept)
                done += len(batch)
        return type(self)(path, self.times[is_kept], self.outcomes.at(is_kept), self.p[is_kept])


def open_joined(path: Path) -> Table:
    """Messages do not name the file, which is gone by the time that a person reads them."""
    table = open_table(path)
    table.path = JOINED_NAME
    return table
