"""The columns of a user's table of ads. Needs the `train` extra."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.catalog.ad_columns import AdColumns, Column, Separators
from fmserve.errors import InputError
from fmserve.files import Progress
from fmserve.tables import Table, TableRows
from fmserve.tables.arrow import TEXT, Array, flatten, to_texts
from fmserve.threads import map_in_threads

# A batch's texts in one column, with null for an empty cell, each one's ad, and whether they are in lists.
_Items = tuple[Array, NDArray[np.int32], bool]


def read_ads(
    table: Table,
    id_column: str,
    bid_column: str | None = None,
    separators: Separators | None = None,
    *,
    as_changes: bool = False,
    demo: bool = False,
    progress: Progress | None = None,
) -> AdColumns:
    """`as_changes` keeps a key that a row does not name apart from one that it leaves empty."""
    separators = separators or {}
    needed = [(id_column, "--id"), (None if as_changes else bid_column, "--bid")]
    for column, option in [*needed, *((name, "--list") for name in separators)]:
        if column is not None:
            table.require(column, option)
    items: dict[str, list[_Items]] = {name: [] for name in table.columns}
    firsts, has_header = [0], True
    origins: list[tuple[str, NDArray[np.int64]]] = []
    for batch in table.batches(progress):
        has_header = has_header and batch.absent(id_column) is None
        ads = np.arange(firsts[-1], firsts[-1] + len(batch), dtype=np.int32)
        for name, of_column in items.items():
            of_column.append(_items(batch, name, ads, batch.absent(name) if as_changes else None))
        firsts.append(firsts[-1] + len(batch))
        origins.append((f"{batch.path}, {batch.unit}", batch.lines))
    if not origins:
        raise InputError(f"{table.path} holds no ads")

    def place(ad: int) -> str:
        batch = bisect_right(firsts, ad) - 1
        return f"{origins[batch][0]} {origins[batch][1][ad - firsts[batch]]}"

    columns = dict(zip(table.columns, map_in_threads(_column, map(items.pop, table.columns)), strict=True))
    return AdColumns(columns, firsts[-1], place, id_column, bid_column, separators, has_header, demo).checked()


def _items(batch: TableRows, name: str, ads: NDArray[np.int32], absent: NDArray[np.bool_] | None) -> _Items:
    cells, lists = batch.column(name), batch.with_empty_strings(name)
    texts, starts = flatten(cells if lists is None else lists)
    rows = np.arange(len(ads))
    if starts is None:
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
    else:  # An empty list becomes one null.
        sizes = np.diff(starts)
        indices = np.insert(np.arange(len(texts)), starts[:-1][sizes == 0], len(texts))
        texts, rows = pa.concat_arrays([texts, pa.nulls(1, TEXT)]).take(indices), rows.repeat(np.maximum(sizes, 1))
    if absent is not None:
        texts, rows = texts.filter(~absent[rows]), rows[~absent[rows]]
    return texts, ads[rows], cells.type != TEXT


def _column(batches: Sequence[_Items]) -> Column:
    texts, ads, are_lists = zip(*batches, strict=True)
    distinct = pa.concat_arrays(texts).dictionary_encode(null_encoding="encode")
    values, empty_string = to_texts(distinct.dictionary.fill_null("")), pc.index(distinct.dictionary, "").as_py()
    return Column(values, distinct.indices.to_numpy(), np.concatenate(ads), any(are_lists), empty_string)
