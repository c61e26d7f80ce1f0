"""From what a user names to one table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from fmserve.errors import InputError
from fmserve.tables.formats import open_file
from fmserve.tables.frames import FrameTable
from fmserve.tables.parts import PartsTable, find_files
from fmserve.tables.table import Table


class Frame(Protocol):
    """pandas', Polars' and Arrow's tables all have this method."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Location: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Location | Sequence[Location] | Frame


def open_table(
    source: Source, columns: Sequence[str] | None = None, *, usual_columns: Sequence[Sequence[str]] = ()
) -> Table:
    """A data frame, or one or several files, folders of parts and patterns.

    `columns` names the cells of files that have no header. Without it, the first of `usual_columns` that has a file's
    width does, unless the file turns out to have a header.
    """
    if hasattr(source, "__arrow_c_stream__"):
        if columns is not None:
            raise InputError("a data frame names its own columns, so leave out `columns`")
        return FrameTable(source)
    locations = list(source) if isinstance(source, list | tuple) else [source]
    if not locations or not all(isinstance(location, str | os.PathLike) for location in locations):
        raise InputError(
            "expected a pandas, Polars or Arrow table, or the path of a file, a folder or a pattern, or a list of "
            f"paths, not this {type(source).__name__}"
        )
    return _open_files([os.fspath(location) for location in locations], columns, usual_columns)


def _open_files(locations: list[str], columns: Sequence[str] | None, usual_columns: Sequence[Sequence[str]]) -> Table:
    name = locations[0] + (f" and {len(locations) - 1:,} more" if len(locations) > 1 else "")
    # A file that is named twice, as by two patterns, is read once.
    files = list({os.path.realpath(file): file for location in locations for file in find_files(location)}.values())
    parts = [part for file in files if (part := open_file(file, columns, usual_columns)) is not None]
    if not parts:
        raise InputError(f"{name} is empty")
    return parts[0] if files == [Path(name)] else PartsTable(name, parts)
