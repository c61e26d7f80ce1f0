"""One JSON object a line. Its columns are all the paths that any line has."""

import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, faults_in
from fmserve.files import Progress, blocks_of_lines
from fmserve.tables.cell_text import text_of_number
from fmserve.tables.nesting import FlatColumns, by_key
from fmserve.tables.rows import TableRows
from fmserve.tables.table import MAX_COLUMNS, Table

# Arrow's own JSON reader guesses types, which rounds long integers and refuses a column that mixes 7 and "7".
_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=text_of_number)


def flatten_json(objects: Iterable[bytes | msgspec.Raw]) -> FlatColumns:
    """A row for each JSON object, and a column for each dotted path. The objects must be valid JSON."""
    return _flatten(list(map(_decode_valid, objects)))


def _decode_valid(text: bytes | msgspec.Raw) -> dict[str, Any]:
    try:
        return _DECODER.decode(text)
    except msgspec.ValidationError:  # A request may hold an integer with more digits than Python converts.
        return dict(json.loads(bytes(text), parse_int=text_of_number, parse_float=text_of_number))


def _flatten(objects: list[dict[str, Any]]) -> FlatColumns:
    columns = FlatColumns(len(objects))
    for key, values in by_key(objects):
        columns.add(key, values)
    return columns


def _absent(objects: list[dict[str, Any]], path: str) -> NDArray[np.bool_]:
    return np.array([not _names(item, path) for item in objects])


def _names(value: Any, path: str) -> bool:
    """Whether it gives the path a value, be that null, or null to an object above it."""
    if isinstance(value, list):
        return not value or any(_names(item, path) for item in value)
    if not isinstance(value, dict):
        return value is None
    return path in value or any(_names(value[key], path[len(key) + 1 :]) for key in value if path.startswith(f"{key}."))


class JsonLinesTable(Table):
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, (path,)
        names: dict[str, None] = {}
        for lines in blocks_of_lines(path):
            names |= dict.fromkeys(self._read(lines)[1].names)
            if len(names) > MAX_COLUMNS:
                raise InputError(f"{path}, line {max(lines)}: more than the limit of {MAX_COLUMNS:,} different keys")
        self.columns = tuple(names)

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        for lines in blocks_of_lines(self.files[0], progress):
            objects, columns = self._read(lines)
            absent = functools.partial(_absent, objects)
            yield TableRows(self.path, np.fromiter(lines, np.int64), columns.column, absent=absent)

    def _read(self, lines: dict[int, str]) -> tuple[list[dict[str, Any]], FlatColumns]:
        objects = [self._decode(number, line) for number, line in lines.items()]
        with faults_in(f"{self.path}, lines {min(lines)} to {max(lines)}"):
            return objects, _flatten(objects)

    def _decode(self, number: int, line: str) -> dict[str, Any]:
        try:
            try:
                return _DECODER.decode(line)
            except msgspec.DecodeError:
                # Python's own writer puts a bare NaN for a missing number, and only its own reader takes that.
                if not (line.lstrip().startswith("{") and ("NaN" in line or "Infinity" in line)):
                    raise
                return dict(json.loads(line, parse_float=text_of_number, parse_constant=text_of_number))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.path}, line {number}: expected one JSON object a line: {error}") from None
