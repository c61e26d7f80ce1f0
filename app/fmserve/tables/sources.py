"""From what a user names to one table."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from fmserve.errors import InputError
from fmserve.features.json.python_rows import is_frame
from fmserve.tables.formats.detection import open_file
from fmserve.tables.frames import FrameTable
from fmserve.tables.parts import PartsTable, find_files, natural_order
from fmserve.tables.table import Table, UsualColumns


class Frame(Protocol):
    """pandas', Polars' and Arrow's tables all have this method."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Location: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Location | Sequence[Location] | Frame


def open_table(source: Source, columns: Sequence[str] | None = None, *, usual_columns: UsualColumns = None) -> Table:
    """A data frame, or one or several files, folders of parts and patterns, on disk or under s3://.

    `columns` names the cells of files that have no header. Without it, the first of `usual_columns` that has a file's
    width does, unless the file turns out to have a header. It is None for a command that takes no --columns.
    """
    if is_frame(source):
        if columns is not None:
            raise InputError("a data frame names its own columns, so leave out `columns`")
        return FrameTable(source)
    locations: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if not locations or not all(isinstance(location, str | os.PathLike) for location in locations):
        raise InputError(
            "expected a pandas, Polars or Arrow table, or the path of a file, a folder or a pattern, or a list of "
            f"paths, not this {type(source).__name__}"
        )
    return _open_files([os.fspath(location) for location in locations], columns, usual_columns)


def _open_files(locations: list[str], columns: Sequence[str] | None, usual_columns: UsualColumns) -> Table:
    name = locations[0] + (f" and {len(locations) - 1:,} more" if len(locations) > 1 else "")
    with ExitStack() as cleanup:
        # Each file and what messages call it. One that is named twice, as by two patterns, is read once.
        found: dict[str, tuple[Path, Path | str]] = {}
        for location in locations:
            if location.startswith("s3://"):
                found |= {url: (file, url) for url, file in _download(location, cleanup).items()}
            else:
                found |= {os.path.realpath(file): (file, file) for file in find_files(location)}
        parts = []
        for file, shown in found.values():
            if (part := open_file(file, columns, usual_columns)) is not None:
                part.path = shown
                parts.append(part)
        if not parts:
            raise InputError(f"{name} is empty")
        is_one_file = len(found) == 1 and Path(parts[0].path) == Path(name)
        table = parts[0] if is_one_file else PartsTable(name, parts)
        weakref.finalize(table, cleanup.pop_all().close)
    return table


def _download(url: str, cleanup: ExitStack) -> dict[str, Path]:
    """Copies of the objects, by their URLs, which last until `cleanup` is closed."""
    from fmserve.store.s3_files import download

    folder = Path(tempfile.mkdtemp(prefix="fmserve-"))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return {f"s3://{file.relative_to(folder)}": file for file in sorted(download(url, folder), key=natural_order)}
