"""Some rows of a table. Every cell is its exact text, and a missing one is empty."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.texts import Texts
from fmserve.tables.arrow import TEXT, Array, to_texts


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

    def records(self, columns: Iterable[str]) -> list[dict[str, str | list[str]]]:
        """Each row as a request would hold it. There must be a column."""
        values = {name: self.column(name).to_pylist() for name in columns}
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]

    def row_numbers(self) -> NDArray[np.int64]:
        """The features of libsvm rows, as rows of V."""
        assert self.pairs is not None
        features = self.pairs.features
        if (bad := pc.index(pc.match_substring_regex(features, r"^\d{1,18}$"), False).as_py()) >= 0:
            place, feature = self.place_of_value(bad, self.pairs.starts), quote(features[bad].as_py())
            raise InputError(f"{place}: expected a feature's number, 0 or more and of up to 18 digits, not {feature}")
        return np.asarray(features.cast(pa.int64()))
