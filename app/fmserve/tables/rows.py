"""Some rows of a table. Every cell is its exact text, and a missing one is empty."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, faults_in, quote
from fmserve.features.text.bracketed_lists import items_in_brackets
from fmserve.features.text.texts import Texts
from fmserve.tables.arrow import TEXT, TEXT_LIST, Array, decoded, flatten, to_texts


class LibsvmPairs(NamedTuple):
    """libsvm's `feature:x` entries. Row i has those from `starts[i]` to `starts[i + 1]`."""

    features: Array
    x: NDArray[np.float64]
    starts: NDArray[np.int64]
    weights: NDArray[np.float64] | None = None  # Each row's, if the file has `label:weight`.
    fields: NDArray[np.int64] | None = None  # Each entry's, if the file has libffm's `field:feature:x`.


@dataclass(frozen=True)
class TableRows:
    path: Path | str
    lines: NDArray[np.int64]  # Where each row starts in the file, from 1. Parquet counts rows, and a data frame from 0.
    read_column: Callable[[str], Array]
    pairs: LibsvmPairs | None = None
    unit: str = "line"
    # For each row, whether it does not even name a column, as JSON and parts need not. An empty cell is not absent.
    absent: Callable[[str], NDArray[np.bool_] | None] = lambda name: None
    # For the models in which "" is a value: a column as lists that keep it. None if it holds none, as no CSV can.
    with_empty_strings: Callable[[str], Array | None] = lambda name: None
    is_as_sent: bool = False  # Whether the cells are what callers sent, in which brackets are plain text.

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def place_of_value(self, index: int, starts: NDArray[np.int64] | None) -> str:
        """The place of the row that holds one of the values of `flatten`, or one of the pairs."""
        return self.place(index if starts is None else int(np.searchsorted(starts, index, "right")) - 1)

    def column(self, name: str) -> Array:
        """An Arrow array of texts or of lists of texts, without nulls.

        Only a column that is asked for is converted, so only such a column can be at fault.
        """
        return decoded(self.coded_column(name))

    def coded_column(self, name: str) -> Array:
        """As `column`, but texts stay dictionary-encoded where the table has them so."""
        with faults_in(self.path):
            return self.read_column(name)

    def lists(self, name: str) -> Array:
        """As `column`, for one that is known to hold lists. A cell such as `['a', 'b']` or `{a,b}` is read as one."""
        cells = self.column(name)
        if self.is_as_sent or cells.type != TEXT or not pc.match_substring_regex(cells, r"^\s*[\[{]").true_count:
            return cells
        distinct = cells.dictionary_encode()
        texts = distinct.dictionary.to_pylist()
        lists = [[text] if (items := items_in_brackets(text)) is None else items for text in texts]
        return pa.array(lists, TEXT_LIST).take(distinct.indices)

    def single(self, name: str) -> Array:
        """A column that must hold at most one value a row. That may be in a list, as OpenRTB's one `imp` is."""
        values, starts = flatten(self.column(name))
        if starts is None:
            return values
        lengths = np.diff(starts)
        if (several := np.flatnonzero(lengths > 1)).size:
            place = self.place(int(several[0]))
            raise InputError(f"{place}: column {quote(name)} holds a list, where one value is expected")
        return values.take(pa.array(starts[:-1], mask=lengths == 0)).fill_null("")

    def texts(self, name: str) -> Texts:
        return to_texts(self.single(name))

    def records(self, columns: Iterable[str]) -> list[dict[str, str | list[str] | None]]:
        """Each row as a request would hold it. There must be a column."""
        values = {name: self._as_sent(name) for name in columns}
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]

    def _as_sent(self, name: str) -> list[str | list[str] | None]:
        cells, lists = self.column(name), self.with_empty_strings(name)
        if cells.type != TEXT:
            return list((cells if lists is None else lists).to_pylist())
        if lists is None:
            return [cell or None for cell in cells.to_pylist()]
        return [cell[0] if cell else None for cell in lists.to_pylist()]

    def row_numbers(self, *, field_aware: bool = False) -> NDArray[np.int64]:
        """The features of libsvm rows, as rows of V. Those of libffm rows are given only to a `field_aware` caller."""
        assert self.pairs is not None
        if len(self.pairs.x) and field_aware != (self.pairs.fields is not None):
            forms = ["`feature:x`", "libffm's `field:feature:x`"]
            place = self.place_of_value(0, self.pairs.starts)
            raise InputError(f"{place}: expected {forms[field_aware]}, not {forms[not field_aware]}")
        features = self.pairs.features
        if (bad := pc.index(pc.match_substring_regex(features, r"^\d{1,18}$"), False).as_py()) >= 0:
            place, feature = self.place_of_value(bad, self.pairs.starts), quote(features[bad].as_py())
            raise InputError(f"{place}: expected a feature's number, 0 or more and of up to 18 digits, not {feature}")
        return np.asarray(features.cast(pa.int64()))
