"""Python's dicts and lists as JSON, so that a value means just what it would mean in a request."""

import datetime
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import RequestError

# Python writes NaN and Infinity as words that JSON lacks. Strings are matched to pass over the words in them.
_STRING_OR_WORD = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|Infinity')
_WORDS = {b"NaN": b"null", b"Infinity": b"1e999"}  # Missing, and a number that each of a model's fields refuses.


def to_json(value: object) -> bytes:
    """NaN, NaT and pandas' NA are null, a narrow float is widened, and a date is its ISO 8601 text."""
    try:
        return without_python_words(_encode(value).encode())
    except (RecursionError, TypeError, ValueError) as error:
        raise RequestError(f"a row holds what JSON cannot: {error}") from None


def without_python_words(text: bytes) -> bytes:
    """JSON as Python's json module writes it, as JSON."""
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _STRING_OR_WORD.sub(lambda match: _WORDS.get(match[0], match[0]), text)


def is_frame(value: object) -> bool:
    """Whether it is a pandas, Polars or Arrow table. None of those need be installed."""
    return hasattr(value, "__arrow_c_stream__") and (hasattr(value, "columns") or hasattr(value, "schema"))


def rows_of_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    try:
        if not any(isinstance(column, str | bytes | Mapping) for column in columns.values()):
            return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    except (TypeError, ValueError):
        pass
    raise RequestError("expected every column to be a list, and all to have one length", ["candidates"])


def widen(narrow: NDArray[np.floating]) -> NDArray[np.float64]:
    """A float16 or float32 means itself if it is whole, as an id is, and otherwise its shortest decimal."""
    is_whole = (narrow == np.trunc(narrow)) & (np.abs(narrow) < np.float64(2**53))
    return np.where(is_whole, narrow, narrow.astype(np.bytes_).astype(np.float64))


def _plain(value: Any) -> object:
    """What stands for a value of a type that the json module does not know."""
    if isinstance(value, np.float16 | np.float32):
        return widen(np.asarray(value)).item()
    if isinstance(value, np.datetime64):  # In nanoseconds, `tolist` would give a number.
        return value.astype("datetime64[us]").tolist() if np.datetime_data(value.dtype)[0] == "ns" else value.tolist()
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas need not be installed.
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):  # A pandas Series is a row.
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of the type {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_plain).encode
