"""Some rows of a table. Every cell is its exact text, and a missing one is empty."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.texts import Texts
from fmserve.tables.arrow import TEXT, Array, comma_separated, concatenate, flatten, json_escaped, to_texts


class Pairs(NamedTuple):
    """libsvm's `feature:x` entries. Row i has those from `starts[i]` to `starts[i + 1]`."""

    features: Array
    x: NDArray[np.float64]
    starts: NDArray[np.int64]


@dataclass(frozen=True)
class TableRows:
    path: Path
    lines: NDArray[np.int64]  # Where each row starts in the file, from 1. Parquet counts rows.
    # A column by name, as an Arrow array of texts or of lists of texts, without nulls. Only a column that is asked
    # for is converted, so only such a column can be at fault.
    column: Callable[[str], Array]
    pairs: Pairs | None = None
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def place_of_value(self, index: int, starts: NDArray[np.int64] | None) -> str:
        """The place of the row that holds one of the values of `flatten`, or one of the pairs."""
        return self.place(index if starts is None else int(np.searchsorted(starts, index, "right")) - 1)

    def single(self, name: str) -> Array:
        """A column that must hold one value a row."""
        column = self.column(name)
        if column.type == TEXT:
            return column
        longest = int(np.diff(column.offsets.to_numpy()).argmax())
        raise InputError(f"{self.place(longest)}: column {quote(name)} holds a list, where one value is expected")

    def texts(self, name: str) -> Texts:
        return to_texts(self.single(name))

    def json_rows(self, columns: Iterable[str] | Mapping[str, str]) -> list[bytes]:
        """Each row as a JSON object of strings and lists of strings. A mapping gives each column another key."""
        keys = columns if isinstance(columns, Mapping) else {name: name for name in columns}
        parts: list[Array | str] = []
        closing = "{"
        for name, key in keys.items():
            values, starts = flatten(self.column(name))
            opening = f"{closing}{',' if parts else ''}{msgspec.json.encode(key).decode()}:"
            if starts is None:
                parts += opening + '"', json_escaped(values)
            else:
                parts += opening + "[", comma_separated(concatenate('"', json_escaped(values), '"'), starts)
            closing = '"' if starts is None else "]"
        return _to_bytes(concatenate(*parts, closing + "}")) if parts else [b"{}"] * len(self)

    def json_pairs(self, *, named: bool) -> list[bytes]:
        """Each libsvm row as a JSON list of [feature, x], in which a feature is a name or else a row number."""
        assert self.pairs is not None
        if named:
            features = concatenate('"', json_escaped(self.pairs.features), '"')
        else:
            features = pa.array(self.row_numbers()).cast(TEXT)
        items = concatenate("[", features, ",", pa.array(self.pairs.x).cast(TEXT), "]")
        return _to_bytes(concatenate("[", comma_separated(items, self.pairs.starts), "]"))

    def row_numbers(self) -> NDArray[np.int64]:
        """The features of libsvm rows, as rows of V."""
        assert self.pairs is not None
        features = self.pairs.features
        if (bad := pc.index(pc.match_substring_regex(features, r"^\d{1,18}$"), False).as_py()) >= 0:
            place, feature = self.place_of_value(bad, self.pairs.starts), quote(features[bad].as_py())
            raise InputError(f"{place}: expected a feature's number, 0 or more and of up to 18 digits, not {feature}")
        return np.asarray(features.cast(pa.int64()))


def _to_bytes(rows: Array) -> list[bytes]:
    return list(rows.cast(pa.large_binary()).to_pylist())
