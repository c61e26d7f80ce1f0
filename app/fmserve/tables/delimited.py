"""Cells separated by commas, tabs, semicolons or bars."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.files import MAX_LINE_LENGTH, Progress, blocks, is_gzipped, opened
from fmserve.tables.arrow import TEXT, Array, to_texts
from fmserve.tables.rows import TableRows
from fmserve.tables.table import Table

BLOCK_BYTES = MAX_LINE_LENGTH  # Arrow needs a row to fit in one block.
_SEPARATORS = ",\t;|"
_LINE_BREAK = r"\r\n|\r|\n"
_MAX_COLUMNS = 10_000


class DelimitedTable(Table):
    def __init__(
        self, path: Path, line: int, first: str, columns: Sequence[str] | None, usual_columns: Sequence[Sequence[str]]
    ) -> None:
        """`first` is the first line that is not blank, and `line` is its number."""
        self.path, self._first_line = path, line
        unquoted = re.sub(r'"[^"]*"', "", first)
        self._separator = max(_SEPARATORS, key=unquoted.count)
        try:
            cells = next(csv.reader([first], delimiter=self._separator))
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if len(cells) > _MAX_COLUMNS:
            raise InputError(f"{path}, line {line}: more than the limit of {_MAX_COLUMNS:,} columns")
        folded = [cell.strip().casefold() for cell in cells]
        if columns is None:
            fitting = (names for names in usual_columns if len(names) == len(cells))
            columns = next((names for names in fitting if not _is_header(folded, names)), None)

        self._has_header = columns is None or folded == [name.casefold() for name in columns]
        if columns is None:
            columns = [cell.strip() or f"column{index}" for index, cell in enumerate(cells, 1)]
            self.header_hint = (
                f" Line {line} was read as the header: remove it if it is a title, "
                "or name the columns with --columns if the file has no header."
            )
        elif len(columns) != len(cells):
            raise InputError(f"{path}, line {line}: {len(cells)} cells, but --columns names {len(columns)}")
        self.columns = tuple(columns)
        if repeated := [name for name, count in Counter(columns).items() if count > 1]:
            raise InputError(f"{path}: two columns are named {quote(repeated[0])}.{self.header_hint}")
        # Spaces around a column's name show that its cells are laid out with spaces too.
        self._padded = {name for name, cell in zip(columns, cells, strict=True) if cell.strip() == name != cell}

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        with opened(self.path) as stream:  # Arrow cannot hand over a row of another width unless it is valid text.
            deque(blocks(stream), maxlen=0)
        size = self.path.stat().st_size
        lines = _LineCounter(self._first_line, self._separator)
        with pa.OSFile(str(self.path)) as file:
            for block in self._blocks(file, lines):
                numbers = lines.number(block.columns)
                self._check_widths(lines)
                cells = {name: self._cells(name, block[name], numbers) for name in self.columns}
                kept = ~_blank_rows(list(cells.values()))
                if self._has_header:
                    kept &= numbers != self._first_line
                if not kept.all():
                    cells = {name: column.filter(kept) for name, column in cells.items()}
                self._refuse_second_header(cells, numbers[kept])
                if kept.any():
                    yield TableRows(self.path, numbers[kept], cells.__getitem__)
                if progress:
                    progress(file.tell(), size)
        lines.number([])
        self._check_widths(lines)

    def _blocks(self, file: Any, lines: "_LineCounter") -> Iterator[Any]:
        try:
            yield from pyarrow.csv.open_csv(
                pa.CompressedInputStream(file, "gzip") if is_gzipped(self.path) else file,
                # Only on one thread does Arrow number the rows that it cannot take.
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=BLOCK_BYTES, column_names=self.columns, skip_rows=self._first_line - 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=lines.skip,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, TEXT), check_utf8=False),
            )
        except pa.ArrowInvalid as error:
            cause = f"a quote is never closed, or a row is longer than the limit of {BLOCK_BYTES >> 20} MiB"
            cause = cause if "straddl" in str(error) else quote(str(error))
            raise InputError(f"{self.path}, line {lines.next_line}: {cause}") from None

    def _check_widths(self, lines: "_LineCounter") -> None:
        if lines.fault is None:
            return
        line, row = lines.fault
        cause = f"{row.actual_columns} cells, but line {self._first_line} has {row.expected_columns}"
        if "\n" in row.text.strip():
            cause += ". A quote that opens here may not be closed"
        elif line <= self._first_line + 10 and row.actual_columns > row.expected_columns:
            cause += f". If line {self._first_line} is a title, remove all that is above the header"
        raise InputError(f"{self.path}, line {line}: {cause}")

    def _refuse_second_header(self, cells: dict[str, Array], numbers: NDArray[np.int64]) -> None:
        repeats = np.full(len(numbers), len(cells) > 1)
        for name, column in cells.items():
            if not repeats.any():
                return
            repeats &= np.asarray(pc.equal(column, name))
        if repeats.any():
            raise InputError(f"{self.path}, line {numbers[repeats.argmax()]}: the header comes again. Remove that line")

    def _cells(self, name: str, text: Array, numbers: NDArray[np.int64]) -> Array:
        if _has_line_breaks(text):
            # Arrow reads on from a stray quote without complaint, and the rows after it would vanish into one cell.
            cell = rf"[^{self._separator}\r\n]*"
            whole_row = rf"[\r\n]{cell}([{self._separator}]{cell}){{{min(len(self.columns) - 1, 1000)}}}([\r\n]|$)"
            if (row := pc.index(pc.match_substring_regex(text, whole_row), True).as_py()) >= 0:
                raise InputError(
                    f"{self.path}, line {numbers[row]}: a quote opens in column {quote(name)} "
                    "and is not closed before the next row"
                )
        return pc.utf8_trim(text, " ") if name in self._padded else text


class _LineCounter:
    """Arrow counts rows. Lines differ from them by the rows that it skips, and by line breaks inside quotes."""

    def __init__(self, first_line: int, separator: str) -> None:
        self.next_line = first_line
        self.fault: tuple[int, Any] | None = None  # The first row of another width, and its line.
        self._next_row = first_line
        self._blank = " \t" + separator
        self._skipped: deque[int] = deque()
        self._misfit: Any = None

    def skip(self, row: Any) -> str:
        """Arrow's handler of a row of another width. It runs ahead of `number`, and so cannot know the line yet."""
        if self._misfit is None:
            if row.text.strip(self._blank):
                self._misfit = row
            else:
                self._skipped.append(row.number)
        return "skip"

    def number(self, columns: Sequence[Array]) -> NDArray[np.int64]:
        """The line of each row in the next block."""
        count = len(columns[0]) if columns else 0
        skipped: list[int] = []
        while self._skipped and self._skipped[0] <= self._next_row + count + len(skipped):
            skipped.append(self._skipped.popleft() - self._next_row)
        heights = np.ones(count + len(skipped), np.int64)
        taken = np.delete(np.arange(len(heights)), skipped)
        for column in filter(_has_line_breaks, columns):
            heights[taken] += pc.count_substring_regex(column, _LINE_BREAK).to_numpy()
        lines = self.next_line + np.concatenate([[0], np.cumsum(heights)])
        if self._misfit is not None and self._misfit.number - self._next_row < len(lines):
            self.fault = int(lines[self._misfit.number - self._next_row]), self._misfit
        self._next_row += len(heights)
        self.next_line = int(lines[-1])
        return np.asarray(lines[taken])


def _is_header(folded_cells: Sequence[str], names: Sequence[str]) -> bool:
    """One name in its own place is enough to tell, and so are two anywhere."""
    folded = [name.casefold() for name in names]
    return any(map(str.__eq__, folded, folded_cells)) or len(set(folded).intersection(folded_cells)) > 1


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
