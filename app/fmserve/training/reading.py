"""A click log into memory, as a number for each cell and each distinct text once."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, faults_in, quote
from fmserve.features.growing import Growing
from fmserve.features.values import canonical, parse_numbers
from fmserve.files import Progress
from fmserve.tables import Table, TableRows
from fmserve.tables.arrow import TEXT, Array, flatten, from_texts, to_texts
from fmserve.tables.labels import LabelReader
from fmserve.training.columns import Categorical, Column, Numeric
from fmserve.training.trainer import Dataset, from_columns, from_pairs

# V has a row for every number up to the highest, so one stray number could ask for more memory than there is.
MAX_ROW_NUMBER = 1 << 26
_FRACTION = r"^ *[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)? *$"
_SAMPLE_CELLS = 1000


def read_dataset(
    table: Table,
    label: str,
    ignore: Collection[str] = (),
    numeric: Collection[str] = (),
    progress: Progress | None = None,
) -> Dataset:
    for option, names in (("--ignore", ignore), ("--numeric", numeric)):
        for name in names:
            table.require(name, option)
            if name == label:
                raise InputError(f"{option} names {quote(name)}, which is the label")
    if table.has_pairs:
        return _read_pairs(table, progress)
    readers = [
        _NumberReader(name) if name in numeric else _CategoryReader(name)
        for name in table.columns
        if name != label and name not in ignore
    ]
    if unfit := [reader.name for reader in readers if "=" in reader.name or not reader.name]:
        raise InputError(
            f"{table.path}: a field's name cannot be empty or hold '=', as {quote(unfit[0])} does. Rename it"
        )
    labels, clicks = LabelReader(label), [np.empty(0, bool)]
    for batch in table.batches(progress):
        clicks.append(labels.read(batch))
        for reader in readers:
            reader.read(batch)
    with faults_in(table.path):
        columns: list[Column] = [reader.finish() for reader in readers]
        readers.clear()
        pa.default_memory_pool().release_unused()
        return from_columns(columns, np.concatenate(clicks))


class _NumberReader:
    def __init__(self, name: str) -> None:
        self.name = name
        self._numbers = Growing(np.float64)

    def read(self, batch: TableRows) -> None:
        texts = batch.texts(self.name)
        numbers = parse_numbers(texts)
        if (bad := np.flatnonzero(np.isnan(numbers) & (np.diff(texts.offsets) > 0))).size:
            raise InputError(
                f"{batch.place(int(bad[0]))}: expected a number such as -1234.5, or an empty cell, "
                f"in column {quote(self.name)}, not {quote(texts.at(int(bad[0])))}"
            )
        self._numbers.add(numbers)

    def finish(self) -> Numeric:
        return Numeric(self.name, self._numbers.vector())


class _CategoryReader:
    """Numbers a column's values in the order in which they first appear."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._codes = Growing(np.int32)
        self._lengths: Growing | None = None  # Of each row's list, once there has been one.
        # The merged values and then each later batch's own. Codes from `_merged_codes` on index their concatenation.
        self._values: list[Array] = [pa.array([], TEXT)]
        self._value_count = self._merged_codes = 0
        self._sample: list[str] = []

    def read(self, batch: TableRows) -> None:
        cells, starts = flatten(batch.column(self.name))
        if starts is not None:
            cells, starts = _one_empty_cell_if_missing(cells, starts)
            if self._lengths is None:
                self._lengths = Growing(np.int32)
                self._lengths.add(np.ones(self._codes.rows, np.int32))
        if self._lengths is not None:
            self._lengths.add(np.ones(len(batch)) if starts is None else np.diff(starts))
        if len(self._sample) < _SAMPLE_CELLS:
            self._sample += cells.filter(pc.not_equal(cells, ""))[: _SAMPLE_CELLS - len(self._sample)].to_pylist()
            if len(self._sample) == _SAMPLE_CELLS:
                with faults_in(batch.path):
                    self._refuse_fractions()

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
        self._values, self._value_count, self._merged_codes = (
            [distinct.dictionary],
            len(distinct.dictionary),
            len(codes),
        )

    def _refuse_fractions(self) -> None:
        distinct = pa.array(self._sample, TEXT).unique()
        fractions = distinct.filter(pc.match_substring_regex(distinct, _FRACTION))
        if 2 * len(fractions) > max(len(self._sample), 10):
            raise InputError(
                f"column {quote(self.name)} is mostly distinct fractions, such as {quote(fractions[0].as_py())}, "
                "which mean nothing as categories. Name it in --numeric, or in --ignore"
            )

    def finish(self) -> Categorical:
        self._refuse_fractions()
        self._merge()
        starts = None if self._lengths is None else np.append(0, np.cumsum(self._lengths.vector(), dtype=np.int64))
        return Categorical(self.name, to_texts(self._values[0]), self._codes.vector(), starts)


def _one_empty_cell_if_missing(cells: Array, starts: NDArray[np.int64]) -> tuple[Array, NDArray[np.int64]]:
    """As in a request, an empty item of a list adds nothing, and a list with nothing else is missing."""
    is_given = np.asarray(pc.not_equal(cells, ""))
    starts = np.append(0, np.cumsum(is_given))[starts]
    lengths = np.diff(starts)
    indices = np.insert(np.flatnonzero(is_given), starts[:-1][lengths == 0], len(cells))
    return pa.concat_arrays([cells, pa.array([""], TEXT)]).take(indices), np.append(
        0, np.cumsum(np.maximum(lengths, 1))
    )


def _read_pairs(table: Table, progress: Progress | None) -> Dataset:
    labels = LabelReader("label")
    clicks, lengths, features, x = (Growing(dtype) for dtype in (np.bool_, np.int32, np.int32, np.float32))
    all_ones = True
    for batch in table.batches(progress):
        assert batch.pairs is not None
        clicks.add(labels.read(batch))
        numbers = batch.row_numbers()
        if (past := np.flatnonzero(numbers > MAX_ROW_NUMBER)).size:
            raise InputError(
                f"{batch.place_of_value(int(past[0]), batch.pairs.starts)}: feature {numbers[past[0]]:,} is past the "
                f"limit of {MAX_ROW_NUMBER:,}. Hash the features into a smaller range"
            )
        if all_ones and (batch.pairs.x != 1).any():
            all_ones = False
            x.add(np.ones(features.rows, np.float32))
        if not all_ones:
            x.add(batch.pairs.x)
        features.add(numbers)
        lengths.add(np.diff(batch.pairs.starts))
    starts = np.append(0, np.cumsum(lengths.vector(), dtype=np.int64))
    with faults_in(table.path):
        return from_pairs(starts, features.vector(), x.vector(), clicks.vector())
