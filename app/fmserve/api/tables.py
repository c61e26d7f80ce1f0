"""Data frames and Python's own values, for callers who may lack the `train` extra."""

import importlib.util
from collections.abc import Collection, Mapping
from typing import Any

from fmserve.errors import InputError, RequestError
from fmserve.features.python_values import json_value


def require_train_extra() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise InputError("Tables need the `train` extra. In a checkout of fmserve, run: pip install '.[train]'")


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") and (hasattr(value, "columns") or hasattr(value, "schema"))


def json_row(row: Any) -> Any:
    """A row, or a list of them, as JSON would hold it. A row may be a pandas Series."""
    if hasattr(row, "iloc") and not isinstance(row, Mapping):
        row = dict(zip(row.index, row.array, strict=True))
    try:
        return json_value(row)
    except RecursionError:
        raise RequestError("a row holds itself, or is nested too deeply") from None


def frame_rows(frame: Any, wanted: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Each row as a request would hold it. A column that is not `wanted` is left unread, and is None."""
    require_train_extra()
    from fmserve.tables import open_table

    table = open_table(frame)
    read = [name for name in table.columns if wanted is None or name in wanted]
    unread = dict.fromkeys(name for name in table.columns if name not in read)
    rows = (row for batch in table.batches() for row in (batch.records(read) if read else [{}] * len(batch)))
    return [{name: _lone_item(value) for name, value in row.items()} | unread for row in rows]


def _lone_item(value: str | list[str]) -> str | list[str]:
    """A numeric field takes no list, though a list of one object may have brought its value."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value
