"""Writes the joined log as Parquet. Its columns are known only at the end, so its rows wait in scratch files."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fmserve.click_logs.columns import ID, TIME
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.files import Progress
from fmserve.loop.join.joined_rows import FieldRules, JoinedRows, as_lists, spread
from fmserve.tables.arrow import TEXT, TEXT_LIST, Array, decoded
from fmserve.tables.nesting import SparseColumn
from fmserve.threads import map_in_threads

_CODED_TEXT = pa.dictionary(pa.int32(), TEXT)
_FEWEST_ROWS_A_GROUP = 16_384
_MOST_CHARACTERS = 100_000
_MOST_NAMES_LEFT_OUT = 100_000


class Part(NamedTuple):
    path: Path
    rows: int
    ours: pa.Schema
    rows_with: dict[str, int]  # For each field.
    lists: set[str]  # The fields that have lists.


def save_part(rows: JoinedRows, scratch: Path, counts: Counter[str]) -> Part:
    """Any thread may call it. Texts are coded here, so that the one thread that writes Parquet has little to do."""
    ours = pa.table(
        {
            name: cells if name == ID else _coded(cells, counts)
            for name, cells in zip(rows.ours.column_names, rows.ours.columns, strict=True)
        }
    )
    fields = _within_row_limit(rows.fields, len(ours), counts)
    fields = {name: SparseColumn(column.rows, _coded(column.cells, counts)) for name, column in fields.items()}
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        pickle.dump((ours, fields), file, pickle.HIGHEST_PROTOCOL)
    rows_with = {name: len(column.rows) for name, column in fields.items()}
    lists = {name for name, column in fields.items() if column.cells.type == TEXT_LIST}
    return Part(Path(file.name), len(ours), ours.schema, rows_with, lists)


def _within_row_limit(fields: dict[str, SparseColumn], row_count: int, counts: Counter[str]) -> dict[str, SparseColumn]:
    """Leave out the lists of a row that a later model would refuse. A server counts only its own model's values."""
    lists = {name: column for name, column in fields.items() if column.cells.type == TEXT_LIST}
    values = np.full(row_count, len(fields) - len(lists))
    for rows, cells in lists.values():
        values[rows] += np.asarray(pc.list_value_length(cells).fill_null(0))
    for name, (rows, cells) in lists.items():
        if not (fits := values[rows] <= MAX_ROW_ENTRIES).all():
            counts["long lists"] += int((~fits).sum())
            lists[name] = SparseColumn(rows[fits], cells.filter(fits))
    return fields | lists


def _coded(cells: Array, counts: Counter[str]) -> Array:
    if cells.type == TEXT_LIST:
        return pa.LargeListArray.from_arrays(cells.offsets, _cut(cells.values, counts), mask=cells.is_null())
    return _cut(cells, counts).dictionary_encode() if cells.type == TEXT else cells


def _cut(texts: Array, counts: Counter[str]) -> Array:
    """A request may hold a longer value than a table's reader takes."""
    if (pc.max(pc.binary_length(texts)).as_py() or 0) <= _MOST_CHARACTERS:
        return texts
    counts["cut values"] += pc.sum(pc.greater(pc.utf8_length(texts), _MOST_CHARACTERS)).as_py()
    return pc.utf8_slice_codeunits(texts, 0, _MOST_CHARACTERS)


class JoinedLog:
    def __init__(self, rules: FieldRules) -> None:
        self._rules = rules
        self._parts: list[Part] = []
        self._rows_with: Counter[str] = Counter()  # The fields, in the order in which they first came.
        self.rows = 0
        self.left_out: Counter[str] = Counter()

    def add(self, part: Part, left_out: Counter[str]) -> None:
        if part.rows:
            self._parts.append(part._replace(rows_with={}))
        self.rows += part.rows
        self._rows_with.update(part.rows_with)
        if len(self.left_out) < _MOST_NAMES_LEFT_OUT:
            self.left_out.update(left_out)

    def write(self, file: BinaryIO, progress: Progress) -> None:
        os.fchmod(file.fileno(), 0o600)  # It holds what callers sent, as the prediction log does.
        too_rare = self._rules.too_rare(self._rows_with, self.rows, self._rows_with)
        self.left_out.update({name: self._rows_with[name] for name in too_rare})
        lists = set().union(*(part.lists for part in self._parts))
        types = {name: TEXT_LIST if name in lists else _CODED_TEXT for name in self._rows_with if name not in too_rare}
        schema, done = pa.schema([*self._parts[0].ours, *types.items()]), 0
        # Without Arrow's own schema, every reader takes the coded texts as plain ones.
        settings = {
            "compression": "zstd",
            "write_page_checksum": True,
            "write_statistics": [TIME],
            "store_schema": False,
        }
        with pyarrow.parquet.ParquetWriter(
            file, schema, use_dictionary=[name for name in schema.names if name not in (ID, TIME)], **settings
        ) as writer:
            for table in map_in_threads(lambda group: _load_group(group, types, schema), self._row_groups()):
                writer.write(table)
                progress(done := done + len(table), self.rows)

    def _row_groups(self) -> Iterator[list[Part]]:
        group: list[Part] = []
        for part in self._parts:
            group.append(part)
            if sum(part.rows for part in group) >= _FEWEST_ROWS_A_GROUP or part is self._parts[-1]:
                yield group
                group = []


def _load_group(parts: list[Part], types: dict[str, pa.DataType], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([_load(part, types, schema) for part in parts]).combine_chunks()


def _load(part: Part, types: dict[str, pa.DataType], schema: pa.Schema) -> pa.Table:
    ours, fields = pickle.loads(part.path.read_bytes())
    part.path.unlink()
    columns = []
    for name, kind in types.items():
        if name in fields:
            rows, cells = fields[name]
            columns.append(spread(as_lists(decoded(cells)) if kind == TEXT_LIST else cells, rows, part.rows))
        else:
            columns.append(pa.nulls(part.rows, kind))
    return pa.table([*ours.columns, *columns], schema=schema)
