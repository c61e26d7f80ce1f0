"""Which format a file has, going by its content."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fmserve.errors import InputError
from fmserve.files import numbered_lines, opened
from fmserve.tables.delimited import DelimitedTable
from fmserve.tables.json_lines import JsonLinesTable
from fmserve.tables.libsvm import LibsvmTable, looks_like_libsvm
from fmserve.tables.parquet import ParquetTable
from fmserve.tables.table import Table

_LIBSVM_SUFFIXES = {".libsvm", ".svm", ".libfm"}


def open_table(
    path: Path, columns: Sequence[str] | None = None, *, usual_columns: Sequence[Sequence[str]] = ()
) -> Table:
    """`columns` names the cells of a file that has no header.

    Without it, the first of `usual_columns` that has the file's width does, unless the file turns out to have a header.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: expected a file, not a folder or a pipe")
    with opened(path) as content:
        magic = content.read(4)
    if magic == b"PK\x03\x04":
        raise InputError(f"{path} is a spreadsheet or a zip archive. Save or unpack it as CSV")
    table = ParquetTable(path) if magic == b"PAR1" else _open_text(path, columns, usual_columns)
    if columns is not None and tuple(columns) != table.columns:
        raise InputError(f"{path} names its own columns, so leave out --columns. {table.describe_columns()}")
    return table


def _open_text(path: Path, columns: Sequence[str] | None, usual_columns: Sequence[Sequence[str]]) -> Table:
    with closing(numbered_lines(path)) as lines:
        number, first = next(lines, (0, ""))
    if not first:
        raise InputError(f"{path} is empty")
    if re.match(r"\s*\[\s*(\{|$)", first):
        raise InputError(f"{path} is a JSON array. Write one object a line, as `jq -c '.[]'` does")
    if re.match(r'\s*\{\s*("|\}|$)', first):
        return JsonLinesTable(path)
    named_libsvm = not _LIBSVM_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes[-2:])
    if named_libsvm or (columns is None and looks_like_libsvm(first)):
        return LibsvmTable(path)
    return DelimitedTable(path, number, first, columns, usual_columns)
