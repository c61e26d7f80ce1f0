"""Parquet. A value becomes the text that the same value means in a request."""

import functools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fmserve.errors import InputError, quote
from fmserve.features.values import number_category
from fmserve.files import Progress, is_gzipped, opened
from fmserve.tables.arrow import TEXT, Array
from fmserve.tables.rows import TableRows
from fmserve.tables.table import Table

_BATCH_ROWS = 32_768


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self.columns = tuple(file.schema_arrow.names)
        if len(set(self.columns)) < len(self.columns):
            raise InputError(f"{path}: two columns have the same name. {self.describe_columns()}")

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        with self._open() as file:
            done = 0
            for block in file.iter_batches(_BATCH_ROWS, use_threads=False):
                rows = np.arange(done + 1, done + 1 + block.num_rows)
                yield TableRows(self.path, rows, functools.partial(self._column, block), unit="row")
                done += block.num_rows
                if progress:
                    progress(done, file.metadata.num_rows)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with ExitStack() as stack:
            source = str(self.path)
            if is_gzipped(self.path):  # Parquet is read from its end, and gzip only from its start.
                copy = stack.enter_context(tempfile.NamedTemporaryFile())
                with opened(self.path) as content:
                    shutil.copyfileobj(content, copy)
                copy.flush()
                source = copy.name
            try:
                yield stack.enter_context(pyarrow.parquet.ParquetFile(source, pre_buffer=False))
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{self.path}: the Parquet file is cut short or damaged: {error}") from None

    def _column(self, block: Any, name: str) -> Array:
        column = block[name]
        try:
            if not isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
                return _to_text(column)
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
            return pa.LargeListArray.from_arrays(starts, _to_text(column.flatten()))
        except pa.ArrowException:
            raise InputError(
                f"{self.path}: column {quote(name)} has the type {quote(str(column.type))}. "
                "Expected UTF-8 text, numbers, booleans, times, or flat lists of those"
            ) from None


def _to_text(values: Array) -> Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    text = values.cast(TEXT).fill_null("")
    if not (pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)):
        return text
    distinct = text.dictionary_encode()
    return pa.array([_respell(number) for number in distinct.dictionary.to_pylist()], TEXT).take(distinct.indices)


def _respell(number: str) -> str:
    """NaN is missing, as a data frame means it."""
    if number.lstrip("-") in ("", "nan"):
        return ""
    return number if number.endswith("inf") else number_category(number)
