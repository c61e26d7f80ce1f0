"""How large a Parquet file's rows are. Its own size does not tell: a value that is stored once may be in every row."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fmserve.errors import InputError
from fmserve.files import MAX_LINE_LENGTH
from fmserve.threads import map_in_threads

_BATCH_ROWS = 65_536  # Each batch comes with its own copy of the dictionaries, which its reader then looks up.
_BATCH_BYTES = 128 << 20  # The most that a batch may take once it is decoded.
_LOOKED_AT_VALUES = 1024


def rows_that_fit(source: Path, metadata: Any) -> int:
    """How many rows to read at once. Raises if a row is past the limit."""
    sizes = map_in_threads(partial(_row_bytes, source, metadata), range(metadata.num_row_groups))
    return max(min(_BATCH_ROWS, _BATCH_BYTES // (1 + max(sizes, default=0))), 1)


def _row_bytes(source: Path, metadata: Any, group: int) -> int:
    columns = list(map(metadata.schema.column, range(metadata.num_columns)))
    texts = [index for index, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"]
    rows = max(metadata.row_group(group).num_rows, 1)
    chunks = list(map(metadata.row_group(group).column, range(len(columns))))
    row_bytes: int = sum(chunk.total_uncompressed_size + chunk.num_values for chunk in chunks) // rows
    _check_size(row_bytes, group)
    with pyarrow.parquet.ParquetFile(
        str(source), metadata=metadata, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 16
    ) as file:
        for index, chunk in enumerate(chunks):
            longest = columns[index].length  # 0, but for bytes of a fixed length.
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and chunk.num_values:
                rows_at_once = max(1, _LOOKED_AT_VALUES * rows // chunk.num_values)
                longest = _longest_in_dictionary(file, group, index, rows_at_once)
            _check_size(longest, group)
            row_bytes += chunk.num_values * (8 + longest) // rows
    return row_bytes


def _check_size(size: int, group: int) -> None:
    if size > MAX_LINE_LENGTH:
        raise InputError(f"row group {group + 1} has a row that expands past the limit of {MAX_LINE_LENGTH >> 20} MiB")


def _longest_in_dictionary(file: Any, group: int, column: int, rows_at_once: int) -> int:
    """Arrow gives the whole dictionary with the first rows that have a value."""
    for batch in file.reader.iter_batches(rows_at_once, [group], [column], use_threads=False):
        texts = batch.column(0)
        while pa.types.is_nested(texts.type):
            texts = texts.field(0) if pa.types.is_struct(texts.type) else texts.values
        if not pa.types.is_dictionary(texts.type):  # A decimal, or a type of some library's own.
            break
        if len(texts.dictionary):
            return int(pc.max(pc.binary_length(texts.dictionary)).as_py())
    return 0
