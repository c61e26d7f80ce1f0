"""The values that Python programs and data frames hold, as the JSON values that they stand for."""

import math
import uuid
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np

# A narrow float that is a whole number below this is taken at its exact value: it is an id, and all its digits count.
EXACT_FLOATS_BELOW = 2.0**53
_PANDAS_MISSING_TYPES = ("NAType", "NaTType")


def json_value(value: Any) -> Any:
    """NaN becomes None, and a date its ISO text. What has no meaning in JSON is returned as it is."""
    if type(value) in (str, int, bool, type(None)):
        return value
    if isinstance(value, np.float32 | np.float16):
        is_whole = float(value).is_integer() and abs(float(value)) < EXACT_FLOATS_BELOW
        value = float(value) if is_whole else float(str(value))
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {name: json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0):
        return [json_value(item) for item in value]
    if type(value).__name__ in _PANDAS_MISSING_TYPES:
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return _decimal_value(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, np.datetime64):  # In nanoseconds, its `item` is a bare count.
        return json_value((value.astype("datetime64[us]") if value.dtype == "datetime64[ns]" else value).item())
    if isinstance(value, np.generic | np.ndarray):
        return json_value(value.item())
    return value


def _decimal_value(number: Decimal) -> str | float | None:
    """A text, since a float would lose digits. It is spelt as the same number in a request would be."""
    if not number.is_finite():
        return None if number.is_nan() else float(number)
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
