"""One JSON object a line. Its columns are all the keys that any line has."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from fmserve.errors import InputError, quote
from fmserve.features.values import number_category
from fmserve.files import Progress, blocks_of_lines, numbered_lines
from fmserve.tables.arrow import TEXT, TEXT_LIST, Array
from fmserve.tables.rows import TableRows
from fmserve.tables.table import Table

_MAX_COLUMNS = 10_000
# Arrow's own JSON reader guesses types, which rounds long integers and refuses a column that mixes 7 and "7".
_KEYS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_VALUES = msgspec.json.Decoder(float_hook=functools.lru_cache(1 << 16)(number_category))


class JsonLinesTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        keys: dict[str, object] = {}
        for number, line in numbered_lines(path):
            keys.update(self._decode(_KEYS, number, line))
            if len(keys) > _MAX_COLUMNS:
                raise InputError(f"{path}, line {number}: more than the limit of {_MAX_COLUMNS:,} different keys")
        self.columns = tuple(keys)

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        for lines in blocks_of_lines(self.path, progress):
            numbers, rows = list(lines), [self._decode(_VALUES, number, line) for number, line in lines.items()]
            yield TableRows(self.path, np.array(numbers, np.int64), functools.partial(self._column, rows, numbers))

    def _decode(self, decoder: msgspec.json.Decoder[Any], number: int, line: str) -> Any:
        try:
            return decoder.decode(line)
        except (msgspec.DecodeError, RecursionError, InputError) as error:
            raise InputError(f"{self.path}, line {number}: expected one JSON object a line: {error}") from None

    def _column(self, rows: list[dict[str, Any]], numbers: list[int], name: str) -> Array:
        values = [row.get(name, "") for row in rows]
        kinds = set(map(type, values))
        if kinds == {str}:
            return pa.array(values, TEXT)
        if not kinds & {list, dict}:
            return pa.array(map(_to_text, values), TEXT, size=len(values))
        lists = []
        for number, value in zip(numbers, values, strict=True):
            items = value if isinstance(value, list) else [value]
            if any(isinstance(item, list | dict) for item in items):
                raise InputError(
                    f"{self.path}, line {number}: {quote(name)} is nested. "
                    "Expected a string, a number, true, false, null, or a flat list of those"
                )
            lists.append([_to_text(item) for item in items])
        return pa.array(lists, TEXT_LIST)


def _to_text(value: str | int | None) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)
