"""A log's rows through the server's own kernels, so that offline and online scores differ by rounding at most."""

import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.click_logs.column_readers import only_numbers
from fmserve.errors import InputError, RequestError, listed, quote
from fmserve.features.columns.cells import Cells
from fmserve.features.columns.encoder import (
    Coded,
    ColumnEncoder,
    EncoderColumn,
    Lists,
    capacity_for_cells,
    cells_of_columns,
    cells_of_pairs,
)
from fmserve.features.entries import Entries
from fmserve.features.limits import MAX_REQUEST_ENTRIES, MAX_X
from fmserve.features.tally import MISSING, UNSEEN
from fmserve.files import Progress
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.models.scorer import Scorer
from fmserve.tables import Source, Table, TableRows, open_table
from fmserve.tables.arrow import decoded, flatten, to_texts
from fmserve.tables.table import JOINED_MARK
from fmserve.threads import map_in_threads

_MOST_ROWS_AT_ONCE = 1000  # With fewer, threads wait for the GIL between kernels. With more, entries leave the cache.


def trained_label(*models: Model) -> str | None:
    return next((label for model in models if isinstance(label := model.about.get("label"), str)), None)


def is_joined(table: Table) -> bool:
    """Whether `fmserve join` wrote it, and so it has each field just as callers sent it."""
    return JOINED_MARK in table.columns


def open_log(source: Source, columns: Sequence[str] | None, *models: Model) -> Table:
    """A log without a header may have the columns that one of the models was trained on, with or without the label."""
    usual = []
    for model in models:
        if isinstance(names := model.about.get("columns"), list) and all(isinstance(name, str) for name in names):
            usual += [names, [name for name in names if name != trained_label(model)]]
    return open_table(source, columns, usual_columns=usual)


class LogScorer:
    """Several threads may score batches at once."""

    def __init__(self, model: Model, table: Table) -> None:
        self._model, self._table = model, table
        self._tally = model.new_tally()
        self._fields = [field.name for field in model.fields()]
        largest = {"buckets": math.inf, "number": MAX_X} if is_joined(table) else {}
        self._largest = {field.name: largest[field.kind] for field in model.fields() if field.kind in largest}
        self._rows_at_once = min(_MOST_ROWS_AT_ONCE, MAX_REQUEST_ENTRIES // (len(self._fields) + 1) + 1)
        self._field_of = {} if table.has_pairs else self._match_columns()
        self._ignored_pairs = 0
        self._counts_lock = threading.Lock()

    def _match_columns(self) -> dict[str, str]:
        table, model = self._table, self._model
        if not model.has_vocabulary:
            raise InputError(
                f"{table.path} is a table, but model {model.version} has no vocabulary and takes only libsvm rows. "
                "Import it with --vocabulary to score fields"
            )
        spare: dict[str, list[str]] = {}
        # The server passed over a caller's field in another letter case, so a joined log must be scored without it.
        for column in () if is_joined(table) else set(table.columns).difference(self._fields):
            spare.setdefault(column.casefold(), []).append(column)
        field_of, columns = {}, set(table.columns)
        for field in self._fields:
            alike = [field] if field in columns else spare.get(field.casefold(), [])
            if len(alike) > 1 or (alike and alike[0] in field_of):
                raise InputError(
                    f"{table.path}: letter case leaves it unclear which column is the field {quote(field)}"
                )
            field_of.update(dict.fromkeys(alike, field))
        if not field_of:
            raise InputError(
                f"{table.path} has none of the fields of model {model.version}, which are {listed(self._fields)}. "
                + table.describe_columns()
            )
        return field_of

    def lacking(self) -> list[str]:
        """The model's fields that the log has no column for."""
        matched = set(self._field_of.values())
        return [] if self._table.has_pairs else [field for field in self._fields if field not in matched]

    def remarks(self) -> list[str]:
        """Where the log, as far as it has been scored, does not fit the model."""
        remarks = []
        if lacking := self.lacking():
            remarks.append(f"The log lacks these fields of the model, which count as missing: {listed(lacking, 50)}.")
        if recased := [column for column, field in self._field_of.items() if column != field]:
            remarks.append(
                f"These columns were matched to fields in another letter case, which the server will not do: "
                f"{listed(recased)}."
            )
        if self._ignored_pairs:
            remarks.append(f"Entries with a feature that the model lacks, which add nothing: {self._ignored_pairs:,}.")
        return remarks

    def unseen(self) -> dict[str, int]:
        return self._counts(UNSEEN)

    def missing(self) -> dict[str, int]:
        return self._counts(MISSING)

    def _counts(self, kind: int) -> dict[str, int]:
        return dict(zip(self._fields, map(int, self._tally.values[:, kind]), strict=True))

    def score(self, batch: TableRows) -> NDArray[np.float64]:
        model, cells, tally = self._model, self._cells(batch), self._model.new_tally()
        capacity = capacity_for_cells(cells, self._rows_at_once, model.vocabulary)
        scorer = Scorer(model.family, model.link_function, model.vocabulary, capacity, tally, ColumnEncoder)
        p = np.empty(len(batch))
        for start in range(0, len(batch), self._rows_at_once):
            end = min(start + self._rows_at_once, len(batch))
            scored = scorer.score([cells._replace(first=start, end=end)], 1)
            if scored.faults:
                raise self._blame(scored.faults[0], batch, start)
            p[start:end] = scored.p
        with self._counts_lock:
            self._tally.values[:] += tally.values
        return p

    def embed(self, batch: TableRows) -> NDArray[np.float32]:
        """Each row's vectors for the model's fields, end to end."""
        model, field_count = self._model, len(self._fields)
        vectors = np.empty((len(batch), field_count * model.factors), np.float32)
        for rows, encoded, _ in self.encoded(batch):
            count = rows.stop - rows.start
            starts = encoded.part_starts[1 : count + 2]
            entries = encoded.items[starts[0] : starts[-1]]
            groups = np.repeat(np.arange(count), np.diff(starts)) * field_count + entries["field"]
            has_row = entries["row"] != ABSENT
            found = model.family.embed(entries[has_row], groups[has_row], count * field_count)
            vectors[rows] = found.reshape(count, -1)
        return vectors

    def encoded(self, batch: TableRows, keep_texts: bool = False) -> Iterator[tuple[slice, Entries, NDArray[np.uint8]]]:
        """Each run of rows, as the candidates of one request. With `keep_texts`, entries' spans lie in the text."""
        model, cells = self._model, self._cells(batch, keep_texts)
        capacity = capacity_for_cells(cells, self._rows_at_once, model.vocabulary)
        encoder = ColumnEncoder(model.vocabulary, model.row_count, capacity, model.family.numbered_fields)
        for start in range(0, len(batch), self._rows_at_once):
            end = min(start + self._rows_at_once, len(batch))
            if faults := encoder.encode([cells._replace(first=start, end=end)], 1).faults:
                raise self._blame(faults[0], batch, start)
            yield slice(start, end), encoder.entries, cells.text

    def _cells(self, batch: TableRows, keep_texts: bool = False) -> Cells:
        vocabulary = self._model.vocabulary
        if batch.pairs is None:
            find, named = vocabulary.names.find, self._field_of.items()
            columns = {find(field): self._column(batch, name, field, keep_texts) for name, field in named}
            return cells_of_columns(vocabulary, len(batch), columns)
        ignored = self._count_ignored_pairs(batch)  # This also refuses what is not a row number.
        with self._counts_lock:
            self._ignored_pairs += ignored
        pairs = batch.pairs
        return cells_of_pairs(vocabulary, to_texts(pairs.features), pairs.x, pairs.starts, pairs.fields)

    def _column(self, batch: TableRows, name: str, field: str, keep_texts: bool) -> EncoderColumn:
        vocabulary = self._model.vocabulary
        array = batch.lists(name) if vocabulary.separator(vocabulary.names.find(field)) else batch.coded_column(name)
        if vocabulary.has_exact_texts and (lists := batch.with_empty_strings(name)) is not None:
            array = lists
        if field in self._largest:
            array = only_numbers(decoded(array), self._largest[field])
        if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array) and not keep_texts:
            return Coded(to_texts(array.dictionary), array.indices.to_numpy())
        values, starts = flatten(decoded(array))
        return to_texts(values) if starts is None else Lists(to_texts(values), starts)

    def _count_ignored_pairs(self, batch: TableRows) -> int:
        assert batch.pairs is not None
        vocabulary = self._model.vocabulary
        if not self._model.has_vocabulary or batch.pairs.fields is not None:
            rows = batch.row_numbers(field_aware=self._model.family.numbered_fields > 0)
            return int((rows >= self._model.row_count).sum())
        fields = pc.value_counts(pc.list_element(pc.split_pattern(batch.pairs.features, "=", max_splits=1), 0))
        return sum(field["counts"] for field in fields.to_pylist() if vocabulary.names.find(field["values"]) == ABSENT)

    def _blame(self, error: RequestError, batch: TableRows, first_row: int) -> InputError:
        _, row, field = (*error.place, None, None, None)[:3]
        place = batch.place(first_row + (row if isinstance(row, int) else 0))
        column = next((column for column, name in self._field_of.items() if name == field), None)
        if column is None or not isinstance(row, int):
            return InputError(f"{place}: {error.cause}")
        cell = batch.column(column)[first_row + row].as_py()
        return InputError(f"{place}: column {quote(column)} holds {quote(str(cell))}: {error.cause}")


def scored_batches(
    table: Table, scorers: Sequence[LogScorer], progress: Progress | None = None
) -> Iterator[tuple[TableRows, list[NDArray[np.float64]]]]:
    """The table's batches in their order, each with every scorer's probabilities. They are scored on all cores."""
    return map_in_threads(lambda batch: (batch, [scorer.score(batch) for scorer in scorers]), table.batches(progress))
