"""Which format a file has, going by its content."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fmserve.errors import InputError
from fmserve.files import blocks_of_lines, opened
from fmserve.tables.formats import parquet
from fmserve.tables.formats.delimited import DelimitedTable
from fmserve.tables.formats.json_lines import JsonLinesTable
from fmserve.tables.formats.libsvm import LibsvmTable, looks_like_libsvm
from fmserve.tables.table import Table, UsualColumns

_LIBSVM_SUFFIXES = {".libsvm", ".svm", ".libfm"}
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{[ \t]*(["}\r\n]|$)')
_VOWPAL_WABBIT = re.compile(r"[-+]?[\d.]+ [^|,;\t]*\|[^,;\t]*")
# Formats that are not read, by the bytes that they start with.
_OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or a zip archive. Save or unpack it as CSV",
    rb"(?s).{257}ustar[\x00 ][0 ]": "a tar archive. Unpack it, and give its folder",
    rb"Obj\x01": "Avro. Save it as Parquet",
    rb"ORC[\x00-\x08\x0b-\x1f]|ORC.{0,2}\x00": "ORC. Save it as Parquet",
    rb"ARROW1\x00": "an Arrow file. Save it as Parquet",
    rb"\xff\x06\x00\x00sNaPpY": "compressed with Snappy. Decompress it",
}


def open_file(path: Path, columns: Sequence[str] | None, usual_columns: UsualColumns) -> Table | None:
    """None if the file holds nothing."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: expected a file or a folder, not a pipe")
    with opened(path) as content:
        start = content.read(512)
    for magic, description in _OTHER_FORMATS.items():
        if re.match(magic, start):
            raise InputError(f"{path} is {description}")
    is_parquet = start.startswith(parquet.MAGIC)
    if path.suffix == ".snappy" and not is_parquet:
        raise InputError(f"{path} is compressed with Snappy. Decompress it")
    table: Table | None
    if is_parquet:
        table = parquet.ParquetTable(path)
    elif _JSON_OBJECT.match(start):  # Before any line is read, since objects end to end make one of any length.
        table = JsonLinesTable(path)
    else:
        table = _open_text(path, columns, usual_columns)
    if table and columns is not None and tuple(columns) != table.columns:
        raise InputError(f"{path} names its own columns, so leave out --columns. {table.describe_columns()}")
    return table


def _open_text(path: Path, columns: Sequence[str] | None, usual_columns: UsualColumns) -> Table | None:
    with closing(blocks_of_lines(path)) as blocks:
        lines = next(blocks, None)
    if lines is None:
        return None
    first = lines[min(lines)]
    if re.match(r"\s*\[\s*(\{|$)", first):
        raise InputError(f"{path} is a JSON array. Write one object a line, as `jq -c '.[]'` does")
    named_libsvm = not _LIBSVM_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes[-2:])
    if named_libsvm or (columns is None and looks_like_libsvm(lines.values())):
        return LibsvmTable(path, lines.values())
    if columns is None and not usual_columns and _VOWPAL_WABBIT.fullmatch(first):
        raise InputError(
            f"{path} seems to be in Vowpal Wabbit's format, which is not read. Write it as JSON Lines or libsvm"
            + ("" if usual_columns is None else ", or give --columns if its cells are separated by bars")
        )
    return DelimitedTable(path, lines, columns, usual_columns)
