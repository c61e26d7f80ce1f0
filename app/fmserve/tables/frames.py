"""A pandas, Polars or Arrow table in memory. NaN is missing. Neither pandas nor Polars is imported."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from fmserve.errors import RequestError, faults_in
from fmserve.features.json.python_rows import to_json
from fmserve.files import Progress
from fmserve.tables.arrow import Array
from fmserve.tables.cell_text import text_of_number
from fmserve.tables.nesting import FlatColumns
from fmserve.tables.rows import TableRows
from fmserve.tables.table import BATCH_ROWS, Table, refuse_repeated_names

_DECODER = msgspec.json.Decoder(float_hook=text_of_number)


class FrameTable(Table):
    path = "the data frame"

    def __init__(self, frame: Any) -> None:
        if hasattr(frame, "iloc"):
            # A named level of the index is data, as after `set_index`.
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
            self._values = [(str(name), _values_of_series(series)) for name, series in frame.items()]
        else:
            frame = pa.table(frame)
            self._values = list(zip(frame.column_names, frame.columns, strict=True))
        self._row_count = len(frame)
        refuse_repeated_names(self.path, [name for name, _ in self._values])
        starts = range(0, self._row_count or 1, BATCH_ROWS)
        self.columns = tuple({name: None for start in starts for name in self._flatten(start).names})

    def batches(self, progress: Progress | None = None) -> Iterator[TableRows]:
        for start in range(0, self._row_count, BATCH_ROWS):
            end = min(start + BATCH_ROWS, self._row_count)
            flat, rows = self._flatten(start), np.arange(start, end)
            yield TableRows(
                self.path, rows, flat.coded_column, unit="position", with_empty_strings=flat.with_empty_strings
            )
            if progress:
                progress(end, self._row_count)

    def _flatten(self, start: int) -> FlatColumns:
        columns = FlatColumns(min(BATCH_ROWS, self._row_count - start))
        with faults_in(self.path):
            for name, values in self._values:
                some = values[start : start + BATCH_ROWS]
                columns.add(name, some.combine_chunks() if isinstance(some, pa.ChunkedArray) else some)
        return columns


def _values_of_series(series: Any) -> list[Any] | Array:
    """Arrow would refuse or round a column of Python objects that mixes types, as 7 and "7" do."""
    if series.dtype != object and not re.search("interval|period", repr(series.dtype)):
        try:
            return pa.array(series, from_pandas=True)
        except (pa.ArrowException, TypeError):
            pass
    # Periods, and the intervals of `pandas.cut`, are their text, as in a CSV file.
    values = [str(value) if type(value).__name__ in ("Interval", "Period") else value for value in series]
    return _as_json_values(values)


def _as_json_values(values: list[Any]) -> list[Any]:
    """What JSON cannot hold is kept as it is, and is a fault only if its column is read."""
    try:
        return list(_DECODER.decode(to_json(values)))
    except RequestError:
        return [_as_json_values([value])[0] for value in values] if len(values) > 1 else values
