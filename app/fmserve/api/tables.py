"""Data frames, for callers who may lack the `train` extra."""

import importlib.util
from collections.abc import Collection
from typing import Any

from fmserve.errors import InputError


def require_train_extra() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise InputError("Tables need the `train` extra. In a checkout of fmserve, run: pip install '.[train]'")


def frame_rows(frame: Any, wanted: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Each row as a request would hold it. A column that is not `wanted` is left unread, and is None."""
    require_train_extra()
    from fmserve.tables import open_table

    table = open_table(frame)
    read = [name for name in table.columns if wanted is None or name in wanted]
    unread = dict.fromkeys(name for name in table.columns if name not in read)
    rows = (row for batch in table.batches() for row in (batch.records(read) if read else [{}] * len(batch)))
    return [row | unread for row in rows]
