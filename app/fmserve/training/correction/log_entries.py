"""A log as the model itself reads it, so that each correction is learnt just as it will be served."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.evaluation.log_scorer import LogScorer
from fmserve.evaluation.metrics import Probabilities, logistic
from fmserve.features.entries import ENTRY
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.features.vocabulary import MAX_ROWS, RARE_ROW
from fmserve.kernels.hash_table import ABSENT, Keys, number_distinct
from fmserve.models.model import Model
from fmserve.tables import Table, TableRows
from fmserve.training.correction.log_odds import log_odds


class LogEntries(NamedTuple):
    """A value is known by its row in the model. Those that have none are numbered on from the model's last row."""

    margins: NDArray[np.float64]  # The model's, for each row of the log.
    starts: NDArray[np.int64]  # Row i of the log has the entries from `starts[i]` to `starts[i + 1]`.
    values: NDArray[np.int32]
    factors: NDArray[np.float32]  # What multiplies each entry's weight, once its value has a row.
    fields: NDArray[np.int32]  # Each value's. Where fields share a hashed row, it is the last one that used it.
    unseen: Keys  # The text and the field of each value that has no row. Empty without a vocabulary.


def unseen_rows(model: Model) -> NDArray[np.int32]:
    """For each field, the row that an unseen value gets. It is ABSENT if there is none, or if it only pads lists."""
    entries = np.zeros(len(model.vocabulary.fields), ENTRY)
    entries["field"], entries["row"], entries["x"] = np.arange(len(entries)), model.vocabulary.fields[:, RARE_ROW], 1
    return np.where(model.family.weight_factors(entries, np.arange(len(entries))) != 0, entries["row"], ABSENT)


class EntryReader:
    """Scores a log as a LogScorer does, and keeps its entries."""

    def __init__(self, model: Model, table: Table) -> None:
        self._model, self._scorer, self._find_margins = model, LogScorer(model, table), model.family.new_margins()
        self._unseen_rows, self._fields = unseen_rows(model), np.zeros(model.row_count, np.int32)
        self._margins, self._factors = GrowingArray(np.float64), GrowingArray(np.float32)
        self._lengths, self._values, self._unseen_fields = (GrowingArray(np.int32) for _ in range(3))
        self._unseen_text, self._unseen_lengths = GrowingArray(np.uint8), GrowingArray(np.int64)

    def score(self, batch: TableRows) -> Probabilities:
        model, margins = self._model, np.empty(len(batch))
        for rows, encoded, text in self._scorer.encoded(batch, keep_texts=True):
            self._find_margins(encoded, 1, margins[rows])
            starts = encoded.part_starts[1 : rows.stop - rows.start + 2]
            entries, lengths = encoded.items[starts[0] : starts[-1]], np.diff(starts)
            if model.has_vocabulary:
                self._add_values(entries, text)
            self._lengths.add(lengths)
            self._factors.add(model.family.weight_factors(entries, np.repeat(np.arange(len(lengths)), lengths)))
        if not model.has_vocabulary:  # Each pair made one entry, which has lost a number past the model's last row.
            self._values.add(batch.row_numbers(field_aware=model.family.numbered_fields > 0))
        self._margins.add(margins)
        return logistic(log_odds(model.link, margins)[0] + math.log(model.negative_rate))

    def _add_values(self, entries: NDArray[np.void], text: NDArray[np.uint8]) -> None:
        """An unseen value that would get no vector is left as the row that it will have: one with only a weight."""
        values, is_unseen = entries["row"].copy(), entries["unseen"]
        self._fields[values[~is_unseen]] = entries["field"][~is_unseen]
        fields, starts, lengths = (entries[name][is_unseen] for name in ("field", "start", "length"))
        values[is_unseen] = self._model.row_count + self._unseen_fields.rows + np.arange(len(fields))
        entries["row"][np.flatnonzero(is_unseen)[self._unseen_rows[fields] == ABSENT]] = MAX_ROWS
        self._values.add(values)
        self._unseen_fields.add(fields)
        self._unseen_lengths.add(lengths)
        self._unseen_text.add(text[np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())])

    def finish(self) -> LogEntries:
        values, row_count = self._values.vector(), self._model.row_count
        lengths, text, fields = self._unseen_lengths.vector(), self._unseen_text.vector(), self._unseen_fields.vector()
        starts, ends = lengths.cumsum() - lengths, lengths.cumsum()
        numbers, firsts = number_distinct(Keys(text, starts, ends, fields))
        unseen = Keys(text, starts[firsts], ends[firsts], fields[firsts])
        if self._model.has_vocabulary:
            values[values >= row_count] = row_count + numbers
            self._fields[self._unseen_rows[self._unseen_rows != ABSENT]] = np.flatnonzero(self._unseen_rows != ABSENT)
            value_fields = np.append(self._fields, unseen.groups)
        else:
            value_fields = np.zeros(max(row_count, int(values.max(initial=0)) + 1), np.int32)
        row_starts = np.append(0, np.cumsum(self._lengths.vector(), dtype=np.int64))
        return LogEntries(self._margins.vector(), row_starts, values, self._factors.vector(), value_fields, unseen)
