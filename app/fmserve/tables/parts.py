"""Several files as one table: which files a folder or a pattern means, and columns that come and go between them."""

import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.errors import InputError, listed, quote
from fmserve.files import HISTORY_MARKERS, Progress, is_bookkeeping, refuse_table_with_history, unwatched
from fmserve.tables.arrow import TEXT, Array
from fmserve.tables.rows import TableRows
from fmserve.tables.table import Table

_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_files(source: str, *, may_be_empty: bool = False) -> list[Path]:
    """A file itself, or the files of a folder or a pattern. Only a folder `may_be_empty`."""
    path = Path(source).expanduser()
    if "://" in source and not path.exists():
        raise InputError(f"{source}: a table is read from a path or from s3://, and from no other kind of URL")
    if path.exists() or not glob.has_magic(source):
        if not path.is_dir():
            return [path]
        matches = [path]
    else:
        fixed_parts = len(Path(re.split(r"[*?[]", str(path))[0] + "*").parts) - 1
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        matches = [match for match in matches if not any(map(is_bookkeeping, match.parts[fixed_parts:]))]
    files = {file for match in matches for file in _files_under(match)}
    if not files and not (may_be_empty and path.exists()):
        raise InputError(f"{source} holds no files" if path.exists() else f"no file matches {source}")
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for marker in HISTORY_MARKERS:
            if os.path.lexists(folder / marker.partition("/")[0]) and any(folder.glob(marker)):
                refuse_table_with_history(str(folder), marker)
    return sorted(files, key=natural_order)


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in path.iterdir():
        if not is_bookkeeping(child.name):
            yield from _files_under(child)


def natural_order(path: Path) -> list[str | int]:
    """So that hour=2 is before hour=10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", os.fspath(path)))]


def _partition_values(path: Path) -> dict[str, str]:
    """What the `key=value` folders above a file say of all its rows."""
    pairs = (folder.partition("=") for folder in path.parent.parts)
    return {
        unquote(key): "" if value == _MISSING_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


class PartsTable(Table):
    """A column that a part lacks is missing in its rows."""

    def __init__(self, name: str, parts: Sequence[Table]) -> None:
        self.path, self._parts = name, parts
        self.files = tuple(part.files[0] for part in parts)
        self.has_pairs, self.header_hint = parts[0].has_pairs, parts[0].header_hint
        names: dict[str, None] = {}
        for part in parts:
            self._check_fit(part, names)
            names |= dict.fromkeys(part.columns)
        if not self.has_pairs:
            names |= {key: None for file in self.files for key in _partition_values(file)}
        self.columns = tuple(names)

    def _check_fit(self, part: Table, names: dict[str, None]) -> None:
        first = self._parts[0]
        if part.has_pairs != first.has_pairs:
            raise InputError(f"only one of {first.path} and {part.path} is libsvm, so they cannot be read as one")
        if names and names.keys().isdisjoint(part.columns):
            raise InputError(
                f"{part.path} shares no column with {first.path}, which has {listed(first.columns)}. "
                + part.describe_columns()
            )
        lacking = {name.casefold(): name for name in names.keys() - part.columns}
        for column in part.columns:
            if column not in names and (other := lacking.get(column.casefold())):
                raise InputError(
                    f"{part.path} has the column {quote(column)}, which earlier parts call {quote(other)}. "
                    "Give it one letter case"
                )

    def expect_labels(self) -> None:
        for part in self._parts:
            part.expect_labels()

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        sizes, before = [file.stat().st_size for file in self.files], 0
        for part, size in zip(self._parts, sizes, strict=True):
            watch = functools.partial(_report, progress or unwatched, before, size, sum(sizes))
            own, constants = frozenset(part.columns), _partition_values(part.files[0])
            for batch in part.batches(watch):
                column = functools.partial(_column, batch, own, constants)
                absent = functools.partial(_absent, batch, own, constants)
                yield replace(batch, read_column=column, absent=absent)
            before += size


def _report(progress: Progress, before: int, size: int, total_size: int, done: int, total: int) -> None:
    progress(before + size * done // max(total, 1), total_size)


def _column(batch: TableRows, own: frozenset[str], constants: dict[str, str], name: str) -> Array:
    return batch.read_column(name) if name in own else pa.repeat(pa.scalar(constants.get(name, ""), TEXT), len(batch))


def _absent(batch: TableRows, own: frozenset[str], constants: dict[str, str], name: str) -> NDArray[np.bool_] | None:
    return batch.absent(name) if name in own else np.full(len(batch), name not in constants)
