"""Reads a tracker's files: of shown ads and of clicks, or of outcomes with a label."""

import functools
import math
import os
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, listed, quote
from fmserve.features.text.spellings import is_missing_number
from fmserve.features.text.values import parse_numbers
from fmserve.files import Progress
from fmserve.loop.join.ids import one_spelling
from fmserve.loop.join.options import EventColumns
from fmserve.tables import Table, TableRows
from fmserve.tables.arrow import TEXT, Array, to_texts
from fmserve.tables.formats.detection import open_file
from fmserve.tables.labels import LabelReader, find_label
from fmserve.tables.parts import find_files, natural_order
from fmserve.tables.sources import Location

NO_CANDIDATE = -1
SAMPLE_IDS = 200
_CLOCK_SLACK_SECONDS = 60


@dataclass
class EventFile:
    place: str
    ids: list[str]  # These two are samples.
    ads: list[str]
    has_only_clicks: bool = True


@dataclass
class EventReader:
    """Gives events as tables of: their order, their file, the request's key, candidate, ad, is_shown and clicked."""

    columns: EventColumns
    scratch: Path
    files: list[EventFile] = field(default_factory=list)
    label: str | None = None  # As the first file of outcomes calls it.
    without_id: int = 0
    unfinished: list[str] = field(default_factory=list)  # The files whose last line was passed over.
    _count: int = 0

    def open_files(self, locations: Sequence[Location], since: float) -> list[Table]:
        """Those that were changed since then, oldest first. Each is a table of its own, and may be empty."""
        since, scratch = since - _CLOCK_SLACK_SECONDS, self.scratch
        places: dict[Path, str] = {}
        for location in (os.fspath(location) for location in locations):
            if location.startswith("s3://"):
                from fmserve.store.s3_files import download

                places |= {
                    copy: f"s3://{copy.relative_to(scratch)}"
                    for copy in download(location, scratch, changed_since=since)
                }
            else:
                places |= {path.resolve(): str(path) for path in find_files(location, may_be_empty=True)}
        changed_at, tables = {path: Path(path).stat().st_mtime for path in places}, []
        for path in sorted(places, key=lambda path: (math.floor(changed_at[path]), natural_order(path))):
            source = path if places[path].startswith("s3://") else Path(places[path])
            try:
                table = open_file(source, None, None) if changed_at[path] >= since else None
            except InputError as error:
                table = self._without_last_line(source, places[path], error)
            if table:
                table.path = places[path]
                tables.append(table)
        return tables

    def read_events(self, tables: Sequence[tuple[Table, bool]], progress: Progress) -> Iterator[pa.Table]:
        """With each table comes whether it holds clicks."""
        for table, is_clicks, watch in _watched(tables, progress):
            for events in self._read_finished_lines(table, is_clicks, watch):
                has_id = pc.not_equal(events["key"], "")  # A request without an id is not logged.
                self.without_id += len(events) - pc.sum(has_id, min_count=0).as_py()
                yield events if pc.all(has_id).as_py() else events.filter(has_id)

    def _read_finished_lines(self, table: Table, is_clicks: bool, watch: Progress) -> Iterator[pa.Table]:
        def read(table: Table, seen: int) -> Iterator[pa.Table]:
            columns = self._columns_of(table)
            for rows in table.batches(watch):
                yield self._events(rows, columns, not is_clicks, np.full(len(rows), is_clicks))[seen:]
                seen = max(0, seen - len(rows))

        seen = 0
        try:
            for events in read(table, 0):
                seen += len(events)
                yield events
        except InputError as error:
            if finished := self._without_last_line(table.files[0], str(table.path), error):
                yield from read(finished, seen)

    def _without_last_line(self, path: Path, place: str, error: InputError) -> Table | None:
        """A tracker that is still writing a file, or was killed, leaves half a line. Any other `error` is raised."""
        copy = Path(tempfile.mkdtemp(dir=self.scratch), path.name)
        with path.open("rb") as source, copy.open("wb") as target:
            target.writelines(line for line in source if line.endswith(b"\n"))
        try:
            if not copy.stat().st_size:
                raise error
            if table := open_file(copy, None, None):
                table.path = place
                deque(table.batches(), 0)
        except InputError:
            raise error from None
        self.unfinished.append(place)
        return table

    def read_outcomes(self, tables: Sequence[Table], label: str | None, progress: Progress) -> Iterator[pa.Table]:
        for table, _, watch in _watched([(table, False) for table in tables], progress):
            columns, found = self._columns_of(table), find_label(table, label, self.label)
            self.label, labels = self.label or found, LabelReader(found)
            for rows in table.batches(watch):
                events = self._events(rows, columns, True, labels.read(rows))
                if (empty := pc.index(events["key"], "").as_py()) >= 0:
                    raise InputError(f"{rows.place(empty)}: the outcome has no id")
                yield events

    def _columns_of(self, table: Table) -> EventColumns:
        found = EventColumns(
            *(
                _column_named(table, given or usual) if given != "" else None
                for usual, given in self.columns._asdict().items()
            )
        )
        if found.id is None:
            raise _lack(table, self.columns.id or "id", "the request's id (--id)")
        return found

    def require_named_columns(self, tables: Sequence[Table]) -> None:
        """A file of clicks needs only the id, so a name is wrong only if no file has it."""
        for option, name in self.columns._asdict().items():
            if name and tables and not any(_column_named(table, name) for table in tables):
                raise _lack(tables[0], name, f"--{option}")

    def _events(self, rows: TableRows, columns: EventColumns, is_shown: bool, clicked: NDArray[np.bool_]) -> pa.Table:
        ids, ads, candidates = (_cells(rows, column) for column in columns)
        if not self.files or self.files[-1].place != str(rows.path):
            self.files.append(EventFile(str(rows.path), ids[:SAMPLE_IDS].tolist(), ads[:SAMPLE_IDS].tolist()))
        self.files[-1].has_only_clicks &= bool(clicked.all())
        self._count += len(rows)
        return pa.table(
            {
                "ordinal": np.arange(self._count - len(rows), self._count),
                "file": np.full(len(rows), len(self.files) - 1, np.int32),
                "key": ids,
                "candidate": _positions(rows, candidates, columns.candidate),
                "ad": ads,
                "is_shown": np.full(len(rows), is_shown),
                "clicked": clicked,
            }
        )


def _watched(tables: Sequence[tuple[Table, bool]], progress: Progress) -> Iterator[tuple[Table, bool, Progress]]:
    def watch(before: int, done: int, total: int) -> None:
        progress(1000 * before + 1000 * done // max(total, 1), 1000 * len(tables))

    for before, (table, is_clicks) in enumerate(tables):
        yield table, is_clicks, functools.partial(watch, before)
    progress(1, 1)


def _column_named(table: Table, name: str) -> str | None:
    alike = [column for column in table.columns if column.casefold() == name.casefold()]
    if len(alike) > 1 and name not in alike:
        raise InputError(f"{table.path}: letter case leaves it unclear which of {listed(alike)} is {quote(name)}")
    return name if name in alike else next(iter(alike), None)


def _lack(table: Table, name: str, purpose: str) -> InputError:
    """A table's own message would advise `--columns`, which `join` does not have."""
    hint = " Its first line must be a header that names them." if table.header_hint else ""
    return InputError(f"{table.path} has no column {quote(name)} for {purpose}, only {listed(table.columns)}.{hint}")


def _cells(rows: TableRows, column: str | None) -> Array:
    return pa.repeat(pa.scalar("", TEXT), len(rows)) if column is None else one_spelling(rows.single(column))


def _positions(rows: TableRows, cells: Array, column: str | None) -> NDArray[np.int32]:
    if column is None:
        return np.full(len(rows), NO_CANDIDATE, np.int32)
    distinct = cells.dictionary_encode()
    texts, codes = to_texts(distinct.dictionary), distinct.indices.to_numpy()
    numbers, is_given = parse_numbers(texts), ~is_missing_number(texts)
    is_position = (numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers))
    if (bad := np.flatnonzero((is_given & ~is_position)[codes])).size:
        raise InputError(
            f"{rows.place(int(bad[0]))}: `{column}` is a position in the request, counted from 0, "
            f"not {quote(texts.at(codes[bad[0]]))}. If it holds ads' ids, name it `ad`, or give it as --ad"
        )
    return np.asarray(np.where(is_given, numbers, NO_CANDIDATE).astype(np.int32)[codes])
