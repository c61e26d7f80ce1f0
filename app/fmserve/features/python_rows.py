"""Python's dicts and lists as one column of cells. A value means what its JSON would mean in a request."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fmserve.errors import RequestError
from fmserve.features.cells import CELL, IGNORED, NOT_A_ROW, NOT_A_VALUE, NUMERAL, TEXT, TOO_DEEP, TOO_LONG, Cells
from fmserve.features.column_encoder import pack_cells
from fmserve.features.limits import MAX_DEPTH, MAX_ROW_ENTRIES
from fmserve.features.vocabulary import CATEGORY, KIND, Vocabulary
from fmserve.kernels.hash_table import ABSENT

_NESTED = (list, tuple, dict)
_PLAIN = (str, int, float, type(None), *_NESTED)


def cells_of_rows(vocabulary: Vocabulary, features: object, candidates: Iterable[object]) -> Cells:
    """Each row keeps its own order of values, so its sums are rounded as the server's are."""
    writer = _Writer(vocabulary)
    try:
        writer.add_row([] if features is None else features)
        for row in candidates:
            writer.add_row(row)
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise RequestError(f"a row holds what JSON cannot (a missing value is None, not NaN): {error}") from None
    text, items = np.frombuffer(writer.text, np.uint8), np.array(writer.cells, CELL)
    return pack_cells([text], items, [writer.starts], writer.has_fields, writer.names_a_field)


class _Writer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._find_field = vocabulary, functools.cache(vocabulary.names.find)
        self.text, self.starts, self.names_a_field = bytearray(), [0], False
        self.cells: list[tuple[float, int, int, int, int]] = []
        self.has_fields: list[bool] = []

    def add_row(self, row: object) -> None:
        row = _plain(row)
        if isinstance(row, dict):
            self._add_fields({name if type(name) is str else _key(name): value for name, value in row.items()})
        elif isinstance(row, list | tuple):
            for pair in row:
                self._add_pair(_plain(pair))
        else:
            self._add(NOT_A_ROW, _spell(row)[1])
        self.has_fields.append(not isinstance(row, list | tuple))
        self.starts.append(len(self.cells))

    def _add(self, kind: int, text: str = "", field: int = ABSENT, x: float = 0.0) -> None:
        start = len(self.text)
        self.text += text.encode()
        self.cells.append((x, start, len(self.text), field, kind))

    def _add_fields(self, row: dict[str, Any]) -> None:
        if len(row) > MAX_ROW_ENTRIES:
            self._add(TOO_LONG)
        for name, value in row.items():  # As in JSON, these faults come before those of any value.
            if type(value) is not str and _depth(value) > MAX_DEPTH:
                self._add(TOO_DEEP, "", self._find_field(name))
        for name, value in row.items():
            if (field := self._find_field(name)) == ABSENT:
                self._add(IGNORED, name)
                continue
            self.names_a_field = True
            if type(value) is str:
                self._add(TEXT, value, field)
            else:
                self._add_value(_plain(value), field)

    def _add_value(self, value: Any, field: int) -> None:
        is_list = isinstance(value, list | tuple) and (not value or self._vocabulary.fields[field, KIND] == CATEGORY)
        for item in value if is_list else [value]:
            self._add(*_spell(_plain(item)), field)

    def _add_pair(self, pair: Any) -> None:
        _depth(pair)
        feature, x = map(_plain, pair) if isinstance(pair, list | tuple) and len(pair) == 2 else (None, None)
        (feature_kind, feature_text), (x_kind, x_text) = _spell(feature), _spell(x)
        if x_kind == NUMERAL and (feature_kind == NUMERAL or isinstance(feature, str)):
            self._add(feature_kind, feature_text, ABSENT, float(x_text))
        else:
            self._add(NOT_A_VALUE)


def _plain(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's own."""
    return value if isinstance(value, _PLAIN) else _plain(value.tolist())


def _spell(value: object) -> tuple[int, str]:
    """The kind of a plain value's cell, and its text."""
    if value is None or isinstance(value, str):
        return TEXT, value or ""
    if isinstance(value, bool):
        return TEXT, "true" if value else "false"
    if isinstance(value, int):
        return NUMERAL, int.__repr__(value)
    if not isinstance(value, float):
        return NOT_A_VALUE, ""
    if not math.isfinite(value):
        raise ValueError(f"Out of range float values are not JSON compliant: {value!r}")
    return NUMERAL, float.__repr__(value)


def _key(name: object) -> str:
    if not isinstance(name, str | int | float | None):
        raise TypeError(f"keys must be str, int, float, bool or None, not {type(name).__name__}")
    return "null" if name is None else _spell(name)[1]


def _depth(value: object) -> int:
    """How deeply it is nested. Raises for anything in it that JSON cannot hold."""
    value = _plain(value)
    if isinstance(value, _NESTED):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    _spell(value)
    return 0
