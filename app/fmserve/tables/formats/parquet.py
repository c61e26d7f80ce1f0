"""Parquet. Structs and maps are flattened to dotted paths."""

import mmap
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fmserve.errors import InputError, faults_in
from fmserve.files import Progress, opened
from fmserve.tables.formats.parquet_sizes import rows_that_fit
from fmserve.tables.nesting import FlatColumns, has_maps
from fmserve.tables.rows import TableRows
from fmserve.tables.table import JOINED_MARK, Table, refuse_repeated_names

MAGIC = b"PAR1"


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, (path,)
        with self._open() as (file, source):
            if not file.metadata.num_columns:
                raise InputError(f"{path} has no columns")
            self._refuse_joined_files(source, file.metadata)
            with faults_in(path):
                self._batch_rows = rows_that_fit(source, file.metadata)
            schema = file.schema_arrow
            refuse_repeated_names(path, schema.names)
            names = dict.fromkeys(self._flatten(pa.RecordBatch.from_pylist([], schema)).names)
            if maps := [field.name for field in schema if has_maps(field.type)]:
                for block in file.iter_batches(self._batch_rows, columns=maps, use_threads=False):
                    names |= dict.fromkeys(self._flatten(block).names)
        self.columns = tuple(names)

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        with self._open() as (file, _):
            done, is_joined = 0, JOINED_MARK in self.columns
            for block in file.iter_batches(self._batch_rows, use_threads=False):
                rows = np.arange(done + 1, done + 1 + block.num_rows)
                flat = self._flatten(block)
                yield TableRows(
                    self.path,
                    rows,
                    flat.coded_column,
                    unit="row",
                    with_empty_strings=flat.with_empty_strings,
                    is_as_sent=is_joined,
                )
                done += block.num_rows
                if progress:
                    progress(done, file.metadata.num_rows)

    def _flatten(self, block: Any) -> FlatColumns:
        columns = FlatColumns(block.num_rows)
        with faults_in(self.path):
            for name, array in zip(block.schema.names, block.columns, strict=True):
                columns.add(name, array)
        return columns

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Path]]:
        """Yields Arrow's reader, and the file that it reads."""
        with ExitStack() as stack:
            source = self.files[0]
            with source.open("rb") as file:
                is_compressed = file.read(len(MAGIC)) != MAGIC
            if is_compressed:  # Parquet is read from its end, and a compressed file only from its start.
                copy = stack.enter_context(tempfile.NamedTemporaryFile())
                with opened(source) as content:
                    shutil.copyfileobj(content, copy)
                copy.flush()
                source = Path(copy.name)
            try:
                metadata = pyarrow.parquet.read_metadata(str(source))
                reader = pyarrow.parquet.ParquetFile(
                    str(source),
                    metadata=metadata,
                    read_dictionary=_columns_of_few_texts(metadata),
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
                yield stack.enter_context(reader), source
            except (pa.ArrowException, OSError, UnicodeError, MemoryError) as error:
                if isinstance(error, MemoryError | pa.ArrowCapacityError) or "offset overflow" in str(error):
                    raise InputError(f"{self.path}: its rows expand to more than fits in memory") from None
                raise InputError(f"{self.path}: the Parquet file is cut short or damaged: {error}") from None

    def _refuse_joined_files(self, source: Path, metadata: Any) -> None:
        """After `cat`, the last file's footer describes the first file's bytes, and a reader may notice nothing.

        The earlier files are among the bytes that this footer does not account for, so the first ends within that many.
        """
        last_group = metadata.row_group(metadata.num_row_groups - 1) if metadata.num_row_groups else None
        data_end = last_group.column(last_group.num_columns - 1).data_page_offset if last_group else 0
        with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            end, at = len(content) - metadata.serialized_size - data_end, 0
            while (at := content.find(2 * MAGIC, at + 1, end)) > 0:
                # A footer ends with a zero byte, and its length follows.
                if content[at - 5] == 0 and len(2 * MAGIC) < int.from_bytes(content[at - 4 : at], "little") < at:
                    raise InputError(
                        f"{self.path} is several Parquet files joined end to end, which is not Parquet. "
                        "Give the separate files, or their folder"
                    )


def _columns_of_few_texts(metadata: Any) -> list[str]:
    """Those that are stored as codes. A text that is written out takes four bytes for its length alone."""
    if not metadata.num_row_groups:
        return []
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY"
        and "." not in chunk.path_in_schema
        and chunk.total_uncompressed_size < 4 * chunk.num_values
    ]
