"""Writes impressions as Parquet. Its columns are known only at the end, so they wait in scratch files until then."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fmserve.errors import InputError, quote
from fmserve.loop.join.impressions import Impression
from fmserve.tables.arrow import TEXT, TEXT_LIST, Array
from fmserve.tables.formats.json_lines import flatten_json
from fmserve.tables.table import MAX_COLUMNS

_OURS = {
    "_id": TEXT,
    "_time": pa.timestamp("us", "UTC"),
    "_model": TEXT,
    "_version": TEXT,
    "_p_click": pa.float64(),
}
_MOST_FIELDS = MAX_COLUMNS - len(_OURS) - 1


class JoinedLog:
    def __init__(self, scratch: Path, label: str, model: str) -> None:
        self._scratch, self._label, self._model = scratch, label, model
        self._parts: list[Path] = []
        self._types: dict[str, pa.DataType] = {}  # Of the fields, in the order in which they first came.
        self.reserved: set[str] = set()  # Fields that were left out, because their name is one of ours.
        self.given_twice: set[str] = set()  # Fields that a request and its ad both gave.

    def add(self, impressions: Sequence[Impression]) -> None:
        fields = _columns([impression.features for impression in impressions])
        for name, of_ads in _columns([impression.candidate for impression in impressions]).items():
            fields[name] = self._merge(name, fields[name], of_ads) if name in fields else of_ads
        if self._label in fields:
            raise InputError(f"requests have a field {quote(self._label)}, so the outcomes' label needs another name")
        self.reserved |= fields.keys() & _OURS.keys()
        fields = {name: column for name, column in fields.items() if name not in _OURS}
        for name, column in fields.items():
            if self._types.get(name) != TEXT_LIST:
                self._types[name] = column.type
        if len(self._types) > _MOST_FIELDS:
            raise InputError(
                f"the requests have more than the limit of {_MOST_FIELDS:,} different fields, such as {quote(name)}. "
                "A value belongs in a field, and not in its name"
            )
        columns = {
            "_id": [impression.id for impression in impressions],
            "_time": [round(impression.time * 1e6) for impression in impressions],
            "_model": [self._model] * len(impressions),
            "_version": [impression.version for impression in impressions],
            "_p_click": [impression.p_click for impression in impressions],
        }
        clicks = np.array([impression.clicked for impression in impressions], np.int8)
        ours = {name: pa.array(values, _OURS[name]) for name, values in columns.items()}
        self._parts.append(self._scratch / f"part-{len(self._parts)}.arrow")
        part = pa.table({**ours, self._label: clicks, **fields})
        with pa.ipc.new_file(self._parts[-1], part.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
            file.write(part)

    def write(self, file: BinaryIO) -> None:
        schema = pa.schema({**_OURS, self._label: pa.int8(), **self._types})
        with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
            for path in self._parts:
                with pa.OSFile(str(path)) as source:
                    part = pa.ipc.open_file(source).read_all().combine_chunks()
                present = set(part.column_names)
                columns = [
                    _as_type(part[name].chunk(0), kind) if name in present else pa.nulls(len(part), kind)
                    for name, kind in zip(schema.names, schema.types, strict=True)
                ]
                writer.write(pa.table(columns, schema=schema))
                path.unlink()

    def _merge(self, name: str, shared: Array, of_ads: Array) -> Array:
        """Both can have a value only in a field that the model lacked. The request's is the one that was sent."""
        kind = TEXT_LIST if TEXT_LIST in (shared.type, of_ads.type) else TEXT
        shared, of_ads = _as_type(shared, kind), _as_type(of_ads, kind)
        is_shared = _is_given(shared)
        if (is_shared & _is_given(of_ads)).any():
            self.given_twice.add(name)
        return pc.if_else(is_shared, shared, of_ads)


def _columns(objects: Sequence[bytes]) -> dict[str, Array]:
    flat = flatten_json(objects)
    return {name: flat.column(name) for name in flat.names}


def _is_given(column: Array) -> Array:
    if column.type == TEXT:
        return np.asarray(pc.binary_length(column)) > 0
    return _is_given(pc.binary_join(column, pa.scalar("", TEXT)))


def _as_type(column: Array, kind: pa.DataType) -> Array:
    """The only other type that a column can have to take is that of a list of texts."""
    if column.type == kind:
        return column
    is_given = _is_given(column)
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(is_given)), column.filter(is_given))
