"""Nested values as flat columns, by the rules in `features/json/nested_values.py`.

Values are taken apart a column at a time. They may be in a Python list or in an Arrow array.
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
from fmserve.tables.table import MAX_COLUMNS

Values: TypeAlias = list[Any] | Array
_ARROW_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType


class _Run(NamedTuple):
    """Values that share a path, each with the row that holds it."""

    values: Values
    rows: NDArray[np.int64]
    is_listed: bool = False
    depth: int = 0

    def deeper(self, values: Values, rows: NDArray[np.int64], is_list: bool = False) -> "_Run":
        return _Run(values, rows, self.is_listed or is_list, self.depth + 1)


class FlatColumns:
    """The columns of `row_count` rows. Only one that is asked for is turned into text."""

    def __init__(self, row_count: int) -> None:
        self._all_rows = np.arange(row_count)
        self._runs: dict[str, list[_Run]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._runs)

    def add(self, name: str, values: Values) -> None:
        """Add a value for each row."""
        self._add(name, _Run(values, self._all_rows))

    def column(self, name: str) -> Array:
        """Texts, or lists of texts if some row has a list or several values. A name that no row has is missing."""
        return decoded(self.coded_column(name))

    def coded_column(self, name: str) -> Array:
        """As `column`, but texts may be dictionary-encoded."""
        runs, row_count = self._runs.get(name, []), len(self._all_rows)
        if not runs:
            return pa.repeat(pa.scalar("", TEXT), row_count)
        convert = [text_of_values if isinstance(run.values, list) else text_of_array for run in runs]
        texts = [to_text(run.values, name) for to_text, run in zip(convert, runs, strict=True)]
        if len(runs) == 1 and runs[0].rows is self._all_rows:
            return texts[0]
        values, rows = pa.concat_arrays(list(map(decoded, texts))), np.concatenate([run.rows for run in runs])
        given = np.flatnonzero(pc.not_equal(values, ""))
        given = given[np.argsort(rows[given], kind="stable")]
        counts = np.bincount(rows[given], minlength=row_count)
        if any(run.is_listed for run in runs) or counts.max(initial=0) > 1:
            return pa.LargeListArray.from_arrays(np.append(0, counts.cumsum()), values.take(given))
        index_of_row = np.zeros(row_count, np.int64)
        index_of_row[rows[given]] = given
        return values.take(pa.array(index_of_row, mask=counts == 0)).fill_null("")

    def _add(self, path: str, run: _Run) -> None:
        if run.depth > MAX_DEPTH:
            raise InputError(f"{quote(path)} is nested past the limit of {MAX_DEPTH} levels")
        for key, inner in (_open_values if isinstance(run.values, list) else _open_array)(run):
            if key is not None:
                self._add(f"{path}.{key}", inner)
            elif inner.depth > run.depth:
                self._add(path, inner)
            else:
                self._runs.setdefault(path, []).append(inner)
        if len(self._runs) > MAX_COLUMNS:
            raise InputError(f"more than the limit of {MAX_COLUMNS:,} different keys")


def by_key(objects: list[dict[Any, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Each key that some object has, with every object's value for it."""
    keys = dict.fromkeys(chain.from_iterable(objects))
    if len(keys) > MAX_COLUMNS:
        raise InputError(f"more than the limit of {MAX_COLUMNS:,} different keys")
    for key in keys:
        yield str(key), [item.get(key) for item in objects]


def has_maps(kind: Any) -> bool:
    """Whether an Arrow type's paths depend on its data."""
    return pa.types.is_map(kind) or any(has_maps(kind.field(index).type) for index in range(kind.num_fields))


def _open_values(run: _Run) -> Iterator[tuple[str | None, _Run]]:
    """Go one level down. Yields each key's values, and with no key the lists' items and the values that are flat."""
    kinds = set(map(type, run.values))
    if kinds.isdisjoint((list, dict)):
        yield None, run
        return

    def chosen(*wanted: type) -> tuple[list[Any], NDArray[np.int64]]:
        if kinds.issubset(wanted):
            return run.values, run.rows
        is_wanted = [type(value) in wanted for value in run.values]
        return list(compress(run.values, is_wanted)), run.rows[is_wanted]

    if flat_kinds := kinds - {list, dict, type(None)}:
        yield None, _Run(*chosen(*flat_kinds), run.is_listed, run.depth)
    if list in kinds:
        lists, rows = chosen(list)
        yield None, run.deeper(list(chain.from_iterable(lists)), np.repeat(rows, list(map(len, lists))), is_list=True)
    if dict in kinds:
        objects, rows = chosen(dict)
        yield from ((key, run.deeper(values, rows)) for key, values in by_key(objects))


def _open_array(run: _Run) -> Iterator[tuple[str | None, _Run]]:
    """As `_open_values`, for an Arrow array. A map is an object."""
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
