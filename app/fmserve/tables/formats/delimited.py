"""Cells separated by commas, tabs, semicolons, bars or Hive's Ctrl-A."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.files import Progress, blocks, opened
from fmserve.tables.arrow import TEXT, Array, to_texts
from fmserve.tables.formats.escapes import has_escapes, without_escapes
from fmserve.tables.formats.quoting import LINE_BREAK, Quoting, double_the_quotes, has_quotes, row_at, whole_rows
from fmserve.tables.rows import TableRows
from fmserve.tables.table import MAX_COLUMNS, Table, UsualColumns, refuse_repeated_names
from fmserve.threads import map_in_threads

BLOCK_BYTES = 4 << 20
_MOST_TITLE_LINES = 10
_SEPARATORS = ",\t;|\x01"
_OFTEN_UNQUOTED = "\t\x01"  # Hive, MySQL and most hand-written loggers quote nothing between these.
_EXCEL_SEPARATOR = re.compile(rf'"?sep=([{_SEPARATORS}])"?[ {_SEPARATORS}]*', re.IGNORECASE)


class DelimitedTable(Table):
    def __init__(
        self, path: Path, lines: dict[int, str], columns: Sequence[str] | None, usual_columns: UsualColumns
    ) -> None:
        """`lines` are the file's first lines that are not blank, by their numbers."""
        self.path, self.files = path, (path,)
        filled = ((number, text) for number, text in lines.items() if text.strip(" " + _SEPARATORS))
        line, first = next(filled, min(lines.items()))
        if declared := _EXCEL_SEPARATOR.fullmatch(first):
            line, first = next(filled, (line, first))
        first = row_at(line, lines, _SEPARATORS)
        unquoted = re.sub(r'"[^"]*"', "", first)
        likeliest = "\x01" if "\x01" in unquoted else max(_SEPARATORS, key=unquoted.count)
        self._separator = declared[1] if declared else likeliest
        self._first_line, self._starts_quoted = line, first.startswith('"') and first.count('"') > 1
        try:
            cells = next(csv.reader([first], delimiter=self._separator, escapechar="\\" if '\\"' in first else None))
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{path}, line {line}: more than the limit of {MAX_COLUMNS:,} columns")
        self._name_columns(cells, columns, usual_columns)
        self._refuse_padded_title(cells, [text for _, text in islice(filled, _MOST_TITLE_LINES)])

    def _refuse_padded_title(self, cells: list[str], later_lines: list[str]) -> None:
        """A spreadsheet gives a title's row the table's width. Its one cell then stands above a full row of names."""
        if len(cells) < 2 or sum(bool(cell.strip()) for cell in cells) != 1:
            return
        for text in later_lines:
            below = [cell.strip(' "') for cell in text.split(self._separator)]
            if self._has_header:
                is_header = len(below) == len(cells) and all(re.search(r"[^\W\d]", cell) for cell in below)
            else:
                is_header = [cell.casefold() for cell in below] == [name.casefold() for name in self.columns]
            if is_header:
                raise InputError(
                    f"{self.path}: line {self._first_line} seems to be a title, since it has one cell. "
                    "Remove the lines above the header, or give each column a name"
                )

    def _name_columns(self, cells: list[str], columns: Sequence[str] | None, usual_columns: UsualColumns) -> None:
        bare = [re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in cells]
        splits = map(self._separator.join(bare).split, _SEPARATORS)  # A comment's text may have misled the separator.
        if any(len(notes) > 1 and all(note.startswith("# ") for note in notes) for notes in splits):
            raise InputError(f"{self.path}: line {self._first_line} is a comment. Remove the lines above the header")
        folded = [cell.casefold() for cell in bare]
        if columns is None:
            fitting = (names for names in usual_columns or () if len(names) == len(cells))
            columns = next((names for names in fitting if not _is_header(folded, names)), None)

        self._has_header = columns is None or folded == [name.casefold() for name in columns]
        if columns is None:
            # pandas saves its index under no name, and reads it back under this one.
            columns = [cell or (f"column{index + 1}" if index else "Unnamed: 0") for index, cell in enumerate(bare)]
            remedy = "add one" if usual_columns is None else "name the columns with --columns"
            self.header_hint = (
                f" Line {self._first_line} was read as the header: remove it if it is a title, "
                f"or {remedy} if the file has no header."
            )
        elif len(columns) != len(cells):
            raise InputError(
                f"{self.path}, line {self._first_line}: {len(cells)} cells, but --columns names {len(columns)}"
            )
        self.columns = tuple(columns)
        refuse_repeated_names(self.path, columns, self.header_hint)
        # Spaces around a column's name, or after each separator of the first row, show how its cells are laid out.
        is_laid_out = self._has_header or (len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:]))
        self._padded = {name for name, cell in zip(columns, cells, strict=True) if is_laid_out and cell.strip() != cell}

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        quoting = self._find_quoting()
        is_escaped = self._separator == "\t" and quoting is not Quoting.BACKSLASH and has_escapes(self.files[0])
        texts = self._blocks(quoting, progress)
        yield from filter(len, map_in_threads(lambda block: self._rows(*block, quoting, is_escaped), texts))

    def _rows(self, start: int, text: str, quoting: Quoting, is_escaped: bool) -> TableRows:
        block, numbers = self._parse(start, text, quoting)
        cells = {name: self._unpadded(name, _whole(block[name])) for name in self.columns}
        if is_escaped:
            cells = {name: without_escapes(column) for name, column in cells.items()}
        kept = ~_blank_rows(list(cells.values())) & (numbers >= self._first_line + self._has_header)
        if not kept.all():
            cells = {name: column.filter(kept) for name, column in cells.items()}
        self._refuse_second_header(cells, numbers[kept])
        return TableRows(self.path, numbers[kept], cells.__getitem__)

    def _find_quoting(self) -> Quoting:
        """The first way of quoting that the whole file follows."""
        if not has_quotes(self.files[0]):
            return Quoting.NONE
        faults = []
        for quoting in (Quoting.DOUBLED, Quoting.BACKSLASH):
            try:
                deque(self._blocks(quoting), maxlen=0)
                return quoting
            except InputError as fault:
                faults.append(fault)
        if self._separator in _OFTEN_UNQUOTED and not self._starts_quoted:
            return Quoting.NONE
        raise faults[0]

    def _blocks(self, quoting: Quoting, progress: Progress | None = None) -> Iterator[tuple[int, str]]:
        with opened(self.files[0], progress) as stream:
            yield from whole_rows(blocks(stream, BLOCK_BYTES, newline=""), quoting, self._separator, self.columns)

    def _parse(self, start: int, text: str, quoting: Quoting) -> tuple[Any, NDArray[np.int64]]:
        """The rows of a block that starts at this line, and the line of each."""
        misfits: list[Any] = []

        def skip(row: Any) -> str:
            misfits.append(row)
            return "skip"

        data = (double_the_quotes(text, self._separator) if quoting is Quoting.BACKSLASH else text).encode()
        if not data.endswith(b"\n"):
            data += b"\n"
        block = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            # Only on one thread does Arrow number the rows that it cannot take.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self.columns),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char=quoting is not Quoting.NONE and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, TEXT), check_utf8=False),
        )
        # Arrow counts rows. Lines differ from them by the line breaks inside quotes.
        heights = np.ones(len(block) + len(misfits), np.int64)
        taken = np.delete(np.arange(len(heights)), [row.number - 1 for row in misfits])
        for column in block.columns if quoting is not Quoting.NONE else ():
            if _has_line_breaks(_whole(column)):
                heights[taken] += pc.count_substring_regex(column, LINE_BREAK).to_numpy()
        lines = start + heights.cumsum() - heights
        for row in misfits:
            self._check_blank(row, int(lines[row.number - 1]))
        return block, lines[taken]

    def _check_blank(self, row: Any, line: int) -> None:
        """Raise unless a row of another width can be skipped."""
        if line < self._first_line or not row.text.strip(" \t" + self._separator):
            return
        cause = f"{row.actual_columns} cells, but line {self._first_line} has {row.expected_columns}"
        if line <= self._first_line + _MOST_TITLE_LINES and row.actual_columns > row.expected_columns:
            cause += f". If line {self._first_line} is a title, remove the lines above the header"
        raise InputError(f"{self.path}, line {line}: {cause}")

    def _refuse_second_header(self, cells: dict[str, Array], numbers: NDArray[np.int64]) -> None:
        repeats = np.full(len(numbers), len(cells) > 1)
        for name, column in cells.items():
            if not repeats.any():
                return
            repeats &= np.asarray(pc.equal(column, name))
        if repeats.any():
            raise InputError(f"{self.path}, line {numbers[repeats.argmax()]}: the header comes again. Remove that line")

    def _unpadded(self, name: str, cells: Array) -> Array:
        """Arrow takes a quote after a space for part of the cell."""
        if name not in self._padded:
            return cells
        return pc.replace_substring_regex(pc.utf8_trim(cells, " "), '^"([^"]*)"$', r"\1")


def _is_header(folded_cells: Sequence[str], names: Sequence[str]) -> bool:
    """One name in its own place is enough to tell, and so are two anywhere."""
    folded = [name.casefold() for name in names]
    return any(map(str.__eq__, folded, folded_cells)) or len(set(folded).intersection(folded_cells)) > 1


def _whole(column: Any) -> Array:
    """`combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _has_line_breaks(column: Array) -> bool:
    data = to_texts(column).data
    return bool(data.min(initial=255) <= ord("\r") and np.isin(data, list(b"\r\n")).any())


def _blank_rows(columns: Sequence[Array]) -> NDArray[np.bool_]:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        if not blank.any():
            break
        blank &= np.diff(to_texts(column).offsets) == 0
    return blank
