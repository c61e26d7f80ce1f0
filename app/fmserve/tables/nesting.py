"""Nested values as flat columns, by the rules in `features/json/nested_values.py`.

Values are taken apart a column at a time. They may be JSON, in a Python list, or in an Arrow array.
"""

from collections.abc import Iterator
from itertools import chain, compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.limits import MAX_DEPTH
from fmserve.tables.arrow import TEXT, Array, decoded
from fmserve.tables.cell_text import text_of_array, text_of_values
from fmserve.tables.json_kernels import LIST, NULL, OBJECT
from fmserve.tables.json_values import JsonValues
from fmserve.tables.table import MAX_COLUMNS

Values: TypeAlias = JsonValues | list[Any] | Array
_ARROW_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_ARROW_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType


class _Run(NamedTuple):
    """Values that share a path, each with the row that holds it."""

    values: Values
    rows: NDArray[np.int64]
    is_listed: bool = False
    depth: int = 0

    def deeper(self, values: Values, rows: NDArray[np.int64], is_list: bool = False) -> "_Run":
        return _Run(values, rows, self.is_listed or is_list, self.depth + 1)


class SparseColumn(NamedTuple):
    """A column in only those rows that name it."""

    rows: NDArray[np.int64]  # Ascending.
    cells: Array  # Texts, or lists of texts.


class FlatColumns:
    """The columns of `row_count` rows. Memory follows the values, and a column becomes text only when it is read."""

    def __init__(self, row_count: int, most_columns: float = MAX_COLUMNS) -> None:
        self._all_rows, self._most_columns = np.arange(row_count), most_columns
        self._runs: dict[str, list[_Run]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._runs)

    def add(self, name: str, values: Values, rows: NDArray[np.int64] | None = None) -> None:
        """Add a value for each of these ascending rows, or else for every row."""
        self._add(name, _Run(values, self._all_rows if rows is None else rows))

    def add_objects(self, objects: JsonValues, rows: NDArray[np.int64] | None = None) -> None:
        """As `add`, for each key of the objects."""
        for key, values, own_rows in _members(objects, self._all_rows if rows is None else rows):
            self.add(key, values, own_rows)

    def rows_of(self, name: str) -> NDArray[np.int64]:
        """The rows that name the column."""
        runs = self._runs.get(name, [])
        if len(runs) == 1 and not runs[0].is_listed:
            return runs[0].rows
        return np.unique(np.concatenate([self._all_rows[:0], *(run.rows for run in runs)]))

    def column(self, name: str) -> Array:
        """Texts, or lists of texts if some row has a list or several values. A name that no row has is missing."""
        return decoded(self.coded_column(name))

    def coded_column(self, name: str) -> Array:
        """As `column`, but texts may be dictionary-encoded."""
        return self._cells(name, self._all_rows)

    def with_empty_strings(self, name: str) -> Array | None:
        """The column as lists in which "" is a value like any other, or None if it holds no ""."""
        has_some = any(_are_empty_strings(run.values).any() for run in self._runs.get(name, []))
        return self._cells(name, self._all_rows, keeps_empty_strings=True) if has_some else None

    def sparse_column(self, name: str) -> SparseColumn:
        """For a column of JSON. A row whose value is null is left out, and so differs from one that has ""."""
        rows = self.rows_of(name)
        cells = self._cells(name, rows)
        if cells.type != TEXT:
            return SparseColumn(rows, self._cells(name, rows, keeps_empty_strings=True))
        if pc.min(pc.binary_length(cells)).as_py():
            return SparseColumn(rows, cells)
        is_given = np.zeros(len(rows), bool)
        for run in self._runs.get(name, []):
            assert isinstance(run.values, JsonValues)
            is_given[np.searchsorted(rows, run.rows[run.values.kinds() != NULL])] = True
        return SparseColumn(rows[is_given], cells.filter(is_given))

    def _cells(self, name: str, of_rows: NDArray[np.int64], *, keeps_empty_strings: bool = False) -> Array:
        """`of_rows` has every row that names the column. Only lists can keep "", so they are what that gives."""
        runs, row_count = self._runs.get(name, []), len(of_rows)
        if not runs:
            return pa.repeat(pa.scalar("", TEXT), row_count)
        texts = [_texts(run.values, name) for run in runs]
        as_lists = keeps_empty_strings or any(run.is_listed for run in runs)
        if len(runs) == 1 and not as_lists and len(runs[0].rows) == row_count:
            return texts[0]
        values, rows = pa.concat_arrays(list(map(decoded, texts))), np.concatenate([run.rows for run in runs])
        if row_count < len(self._all_rows):
            rows = np.searchsorted(of_rows, rows)
        is_given = np.asarray(pc.not_equal(values, ""))
        if keeps_empty_strings and not is_given.all():
            is_given = is_given | np.concatenate([_are_empty_strings(run.values) for run in runs])
        given = np.flatnonzero(is_given)
        given = given[np.argsort(rows[given], kind="stable")]
        counts = np.bincount(rows[given], minlength=row_count)
        if as_lists or counts.max(initial=0) > 1:
            return pa.LargeListArray.from_arrays(np.append(0, counts.cumsum()), values.take(given))
        index_of_row = np.zeros(row_count, np.int64)
        index_of_row[rows[given]] = given
        return values.take(pa.array(index_of_row, mask=counts == 0)).fill_null("")

    def _add(self, path: str, run: _Run) -> None:
        if run.depth > MAX_DEPTH:
            raise InputError(f"{quote(path)} is nested past the limit of {MAX_DEPTH} levels")
        for key, inner in _open(run):
            if key is not None:
                self._add(f"{path}.{key}", inner)
            elif inner.depth > run.depth:
                self._add(path, inner)
            else:
                self._runs.setdefault(path, []).append(inner)
        if len(self._runs) > self._most_columns:
            raise InputError(f"more than the limit of {self._most_columns:,} different keys")


def _texts(values: Values, name: str) -> Array:
    if isinstance(values, JsonValues):
        return values.texts()
    return text_of_values(values, name) if isinstance(values, list) else text_of_array(values, name)


def _are_empty_strings(values: Values) -> NDArray[np.bool_]:
    if isinstance(values, JsonValues):
        return np.asarray((values.kinds() == ord('"')) & (values.ends - values.starts == len('""')))
    if isinstance(values, list):
        return np.array([isinstance(value, str) and not value for value in values], bool)
    if pa.types.is_dictionary(values.type):
        return np.asarray(pa.array(_are_empty_strings(values.dictionary)).take(values.indices).fill_null(False))
    if values.type not in _ARROW_STRINGS:
        return np.zeros(len(values), bool)
    return np.asarray(pc.equal(values.cast(TEXT), "").fill_null(False))


def _open(run: _Run) -> Iterator[tuple[str | None, _Run]]:
    """Go one level down. Yields each key's values, and with no key the lists' items and the values that are flat."""
    if isinstance(run.values, JsonValues):
        return _open_json(run, run.values)
    return _open_values(run, run.values) if isinstance(run.values, list) else _open_array(run)


def _open_json(run: _Run, values: JsonValues) -> Iterator[tuple[str | None, _Run]]:
    if not values.may_nest or not (is_nested := ((kinds := values.kinds()) == LIST) | (kinds == OBJECT)).any():
        yield None, run
        return
    if (is_flat := ~is_nested & (kinds != NULL)).any():
        yield None, run._replace(values=values.take(is_flat), rows=run.rows[is_flat])
    if LIST in kinds:
        items, offsets = values.items()
        yield None, run.deeper(items, np.repeat(run.rows, np.diff(offsets)), is_list=True)
    if OBJECT in kinds:
        yield from ((key, run.deeper(inner, rows)) for key, inner, rows in _members(values, run.rows))


def _members(objects: JsonValues, rows: NDArray[np.int64]) -> Iterator[tuple[str, JsonValues, NDArray[np.int64]]]:
    for key, values, parents in objects.members():
        yield key, values, rows if len(parents) == len(rows) else rows[parents]


def has_maps(kind: Any) -> bool:
    """Whether an Arrow type's paths depend on its data."""
    return pa.types.is_map(kind) or any(has_maps(kind.field(index).type) for index in range(kind.num_fields))


def _open_values(run: _Run, values: list[Any]) -> Iterator[tuple[str | None, _Run]]:
    kinds = set(map(type, values))
    if kinds.isdisjoint((list, dict)):
        yield None, run
        return

    def chosen(*wanted: type) -> tuple[list[Any], NDArray[np.int64]]:
        if kinds.issubset(wanted):
            return values, run.rows
        is_wanted = [type(value) in wanted for value in values]
        return list(compress(values, is_wanted)), run.rows[is_wanted]

    if flat_kinds := kinds - {list, dict, type(None)}:
        yield None, _Run(*chosen(*flat_kinds), run.is_listed, run.depth)
    if list in kinds:
        lists, rows = chosen(list)
        yield None, run.deeper(list(chain.from_iterable(lists)), np.repeat(rows, list(map(len, lists))), is_list=True)
    if dict in kinds:
        objects, rows = chosen(dict)
        owners: dict[Any, list[int]] = {}
        for index, item in enumerate(objects):
            for key in item:
                owners.setdefault(key, []).append(index)
        for key, indices in owners.items():
            yield str(key), run.deeper([objects[index][key] for index in indices], rows[indices])


def _open_array(run: _Run) -> Iterator[tuple[str | None, _Run]]:
    """A map is an object."""
    array: Array = run.values
    if pa.types.is_struct(array.type):
        for field, values in zip(array.type, array.flatten(), strict=True):
            yield field.name, run.deeper(values, run.rows)
    elif pa.types.is_map(array.type):
        items, rows = _items(array.cast(pa.list_(array.type.field(0))), run.rows)
        keys, values = items.flatten()
        keys = decoded(text_of_array(keys, "a map's key")).dictionary_encode()
        codes = keys.indices.to_numpy()
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for key, group in zip(keys.dictionary.to_pylist(), groups, strict=False):
            yield key, run.deeper(values.take(group), rows[group])
    elif isinstance(array.type, _ARROW_LISTS):
        yield None, run.deeper(*_items(array, run.rows), is_list=True)
    else:
        yield None, run


def _items(lists: Array, rows: NDArray[np.int64]) -> tuple[Array, NDArray[np.int64]]:
    return lists.flatten(), np.repeat(rows, pc.list_value_length(lists).fill_null(0).to_numpy())
