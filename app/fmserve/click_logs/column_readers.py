"""A click log's columns into memory, as a number for each cell and each distinct text once."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, Numeric
from fmserve.errors import InputError, quote
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.features.text.spellings import is_missing_number
from fmserve.features.text.values import canonical, parse_numbers
from fmserve.tables import TableRows
from fmserve.tables.arrow import TEXT, Array, flatten, from_texts, to_texts

# V has a row for every number up to the highest, so one stray number could ask for more memory than there is.
MAX_ROW_NUMBER = 1 << 26


def only_numbers(column: Array, largest: float = math.inf) -> Array:
    """A joined log's column as a field of numbers, in which any other value is missing.

    A model that lacked the field let callers send anything in it, and one of them must not stop the training.
    """
    cells, starts = flatten(column)
    cells = pc.if_else(np.abs(parse_numbers(to_texts(cells))) <= largest, cells, "")
    return cells if starts is None else pa.LargeListArray.from_arrays(starts, cells)


class NumberReader:
    def __init__(self, name: str, is_joined: bool = False) -> None:
        self.name, self._is_joined = name, is_joined
        self._numbers, self._lengths = GrowingArray(np.float64), _ListLengths()

    def read(self, batch: TableRows) -> None:
        column = batch.column(self.name)
        cells, starts = self._lengths.add(*flatten(only_numbers(column) if self._is_joined else column))
        texts = to_texts(cells)
        numbers = parse_numbers(texts)
        if (bad := np.flatnonzero(np.isnan(numbers) & ~is_missing_number(texts))).size:
            raise InputError(
                f"{batch.place_of_value(int(bad[0]), starts)}: expected a number such as -1234.5, or an empty cell, "
                f"in column {quote(self.name)}, not {quote(texts.at(int(bad[0])))}"
            )
        self._numbers.add(numbers)

    def finish(self) -> Numeric:
        return Numeric(self.name, self._numbers.vector(), self._lengths.starts())


class CategoryReader:
    """Numbers a column's values in the order in which they first appear. A `separator` splits its cells into lists."""

    def __init__(self, name: str, separator: str = "") -> None:
        self.name, self._separator = name, separator
        self._codes, self._lengths = GrowingArray(np.int32), _ListLengths()
        # The merged values and then each later batch's own. Codes from `_merged_codes` on index their concatenation.
        self._values: list[Array] = [pa.array([], TEXT)]
        self._value_count = self._merged_codes = 0

    def read(self, batch: TableRows) -> None:
        cells, starts = flatten(batch.lists(self.name) if self._separator else batch.column(self.name))
        if self._separator:
            cells, piece_starts = flatten(pc.split_pattern(cells, self._separator))
            assert piece_starts is not None
            starts = piece_starts if starts is None else piece_starts[starts]
        cells, _ = self._lengths.add(cells, starts)

        distinct = cells.dictionary_encode()
        self._codes.add(distinct.indices.to_numpy() + self._value_count)
        self._values.append(from_texts(canonical(to_texts(distinct.dictionary))))
        self._value_count += len(distinct.dictionary)
        # Merging only when the values have doubled keeps the total work linear.
        if self._value_count > 2 * len(self._values[0]) + 10_000:
            self._merge()

    def _merge(self) -> None:
        distinct = pa.concat_arrays(self._values).dictionary_encode()
        codes = self._codes.vector()
        codes[self._merged_codes :] = distinct.indices.to_numpy()[codes[self._merged_codes :]]
        self._values = [distinct.dictionary]
        self._value_count, self._merged_codes = len(distinct.dictionary), len(codes)

    def finish(self) -> Categorical:
        self._merge()
        starts = self._lengths.starts()
        return Categorical(self.name, to_texts(self._values[0]), self._codes.vector(), starts, self._separator)


class _ListLengths:
    """How many values each row of a column has. Nothing is kept until some row has several."""

    def __init__(self) -> None:
        self._row_count = 0
        self._lengths: GrowingArray | None = None

    def add(self, cells: Array, starts: NDArray[np.int64] | None) -> tuple[Array, NDArray[np.int64] | None]:
        """Takes what `flatten` gives for a batch, and returns it with at least one cell in each row."""
        if starts is not None:
            cells, starts = _one_empty_cell_if_missing(cells, starts)
        row_count = len(cells) if starts is None else len(starts) - 1
        if self._lengths is None and len(cells) > row_count:
            self._lengths = GrowingArray(np.int32)
            self._lengths.add(np.ones(self._row_count, np.int32))
        if self._lengths is not None:
            self._lengths.add(np.ones(row_count) if starts is None else np.diff(starts))
        self._row_count += row_count
        return cells, starts

    def starts(self) -> NDArray[np.int64] | None:
        return None if self._lengths is None else np.append(0, np.cumsum(self._lengths.vector(), dtype=np.int64))


def _one_empty_cell_if_missing(cells: Array, starts: NDArray[np.int64]) -> tuple[Array, NDArray[np.int64]]:
    """As in a request, an empty item of a list adds nothing, and a list with nothing else is missing."""
    is_given = np.asarray(pc.not_equal(cells, ""))
    starts = np.append(0, np.cumsum(is_given))[starts]
    lengths = np.diff(starts)
    indices = np.insert(np.flatnonzero(is_given), starts[:-1][lengths == 0], len(cells))
    filled = pa.concat_arrays([cells, pa.array([""], TEXT)]).take(indices)
    return filled, np.append(0, np.cumsum(np.maximum(lengths, 1)))


class PairReader:
    def __init__(self, field_aware: bool = False) -> None:
        """If it is `field_aware`, it takes libffm's rows, and passes over their fields."""
        self._field_aware = field_aware
        self._lengths, self._features, self._x = (GrowingArray(dtype) for dtype in (np.int32, np.int32, np.float32))
        self._all_ones = True

    def read(self, batch: TableRows) -> None:
        assert batch.pairs is not None
        numbers = batch.row_numbers(field_aware=self._field_aware)
        if (past := np.flatnonzero(numbers > MAX_ROW_NUMBER)).size:
            raise InputError(
                f"{batch.place_of_value(int(past[0]), batch.pairs.starts)}: feature {numbers[past[0]]:,} is past the "
                f"limit of {MAX_ROW_NUMBER:,}. Hash the features into a smaller range"
            )
        if self._all_ones and (batch.pairs.x != 1).any():
            self._all_ones = False
            self._x.add(np.ones(self._features.rows, np.float32))
        if not self._all_ones:
            self._x.add(batch.pairs.x)
        self._features.add(numbers)
        self._lengths.add(np.diff(batch.pairs.starts))

    def finish(self) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
        """Where each row starts, the features, and their x, which is empty if it is always 1."""
        starts = np.append(0, np.cumsum(self._lengths.vector(), dtype=np.int64))
        return starts, self._features.vector(), self._x.vector()
