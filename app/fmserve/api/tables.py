"""Data frames and their columns' names, for callers who may lack the `train` extra."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from fmserve.errors import InputError
from fmserve.extras import require_train_extra

Names: TypeAlias = str | Sequence[str] | None


def column_name(name: object, option: str) -> str | None:
    """A data frame's columns may be numbered."""
    if name is not None and not isinstance(name, str | Integral):
        raise InputError(f"`{option}` is the name of one of the table's columns, not this {type(name).__name__}")
    return None if name is None else str(name)


def column_names(names: Names) -> list[str]:
    """One text holds names between commas, as on the command line."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return [] if names is None else [*map(str, names)]


def frame_rows(frame: Any, wanted: Collection[str] | None = None) -> list[dict[str, Any]]:
    """Each row as a request would hold it. A column that is not `wanted` is left unread, and is None."""
    require_train_extra()
    from fmserve.tables import open_table

    table = open_table(frame)
    read = [name for name in table.columns if wanted is None or name in wanted]
    unread = dict.fromkeys(name for name in table.columns if name not in read)
    rows = (row for batch in table.batches() for row in (batch.records(read) if read else [{}] * len(batch)))
    return [row | unread for row in rows]
