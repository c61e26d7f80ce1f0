"""JSON objects, one a line or end to end as Amazon Data Firehose writes them. The columns are all their paths."""

import codecs
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, faults_in
from fmserve.files import BLOCK_BYTES, MAX_LINE_LENGTH, Progress, Stream, opened
from fmserve.tables.json_values import JsonValues
from fmserve.tables.nesting import FlatColumns
from fmserve.tables.rows import TableRows
from fmserve.tables.table import MAX_COLUMNS, Table

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode_lines
# Python's own writer puts a bare NaN for a missing number, and only its own reader takes that.
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode


class _Block(NamedTuple):
    objects: JsonValues
    lines: NDArray[np.int64]  # Each object's, from 1.


class JsonLinesTable(Table):
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, (path,)
        names: dict[str, None] = {}
        for block in self._blocks(None):
            names |= dict.fromkeys(self._flatten(block).names)
            if len(names) > MAX_COLUMNS:
                raise InputError(
                    f"{path}, line {block.lines[-1]}: more than the limit of {MAX_COLUMNS:,} different keys"
                )
        self.columns = tuple(names)

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        for block in self._blocks(progress):
            absent = functools.partial(_absent, functools.cache(functools.partial(_python_objects, block.objects)))
            flat = self._flatten(block)
            yield TableRows(
                self.path, block.lines, flat.column, absent=absent, with_empty_strings=flat.with_empty_strings
            )

    def _blocks(self, progress: Progress | None) -> Iterator[_Block]:
        try:
            with opened(self.files[0], progress) as stream:
                yield from _read_blocks(stream)
        except _LineError as error:
            raise InputError(f"{self.path}, {error}") from None

    def _flatten(self, block: _Block) -> FlatColumns:
        columns = FlatColumns(len(block.objects))
        with faults_in(f"{self.path}, lines {block.lines[0]} to {block.lines[-1]}"):
            columns.add_objects(block.objects)
        return columns


class _LineError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def _read_blocks(stream: Stream) -> Iterator[_Block]:
    """Every object that it yields is valid JSON."""
    first_line, data = 1, stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    while data:
        objects, rest = JsonValues.leading_objects(data)
        line_breaks = np.flatnonzero(objects.text[:rest] == ord("\n"))
        block = _Block(objects, first_line + np.searchsorted(line_breaks, objects.starts))
        try:
            _check_syntax(data[:rest].decode())
        except (ValueError, RecursionError):
            for line, start, end in zip(block.lines, objects.starts, objects.ends, strict=True):
                _check_object(line, data[start:end])
        if len(objects):
            yield block
        first_line, data, more = first_line + len(line_breaks), data[rest:], stream.read(BLOCK_BYTES)
        if len(data) > MAX_LINE_LENGTH:
            raise _LineError(first_line, f"an object is past the limit of {MAX_LINE_LENGTH >> 20} MiB")
        if data and (b"\n" in data or not more):  # Reading on cannot make an object of it.
            _check_object(first_line, data.partition(b"\n")[0])
            raise _LineError(first_line, "expected one JSON object a line, and this is another kind of value")
        data += more


def _check_object(line: int, data: bytes) -> None:
    try:
        text = data.decode()
        (_decode if "NaN" in text or "Infinity" in text else _check_syntax)(text)
    except UnicodeDecodeError:
        raise _LineError(line, "the text is not UTF-8. Save it in that encoding") from None
    except (ValueError, RecursionError) as error:
        raise _LineError(line, f"expected one JSON object a line: {error}") from None


def _python_objects(objects: JsonValues) -> list[Any]:
    spans = zip(objects.starts, objects.ends, strict=True)
    return [_decode(objects.text[start:end].tobytes().decode()) for start, end in spans]


def _absent(objects: Callable[[], list[Any]], path: str) -> NDArray[np.bool_]:
    return np.array([not _names(item, path) for item in objects()])


def _names(value: Any, path: str) -> bool:
    """Whether it gives the path a value, be that null, or null to an object above it."""
    if isinstance(value, list):
        return not value or any(_names(item, path) for item in value)
    if not isinstance(value, dict):
        return value is None
    return path in value or any(_names(value[key], path[len(key) + 1 :]) for key in value if path.startswith(f"{key}."))
