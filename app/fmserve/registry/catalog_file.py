"""A catalog from a user's table of ads. Needs the `train` extra."""

from bisect import bisect_right

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.catalog.ad_records import AdRecord, Separators, check_separators, split_cells
from fmserve.catalog.catalog import Catalog
from fmserve.catalog.value_codes import AdLocator
from fmserve.errors import InputError
from fmserve.files import Progress
from fmserve.tables import Table, TableRows
from fmserve.tables.arrow import to_texts


def read_catalog(
    table: Table,
    id_column: str,
    bid_column: str | None = None,
    separators: Separators | None = None,
    *,
    as_changes: bool = False,
    demo: bool = False,
    progress: Progress | None = None,
) -> tuple[Catalog, AdLocator]:
    """The catalog, and a function that says on which line each of its ads stands.

    `as_changes` keeps a key that a row does not name apart from one that it leaves empty.
    """
    separators = separators or {}
    check_separators(separators, id_column, bid_column)
    for column, option in [(id_column, "--id"), (bid_column, "--bid"), *((name, "--list") for name in separators)]:
        if column is not None:
            table.require(column, option)
    ids, bids, has_header = [], [], True
    ads: list[bytes] = []
    firsts: list[int] = []
    origins: list[tuple[str, NDArray[np.int64]]] = []
    for batch in table.batches(progress):
        has_header = has_header and batch.absent(id_column) is None
        firsts.append(len(ads))
        origins.append((f"{batch.path}, {batch.unit}", batch.lines))
        ids.append(batch.single(id_column))
        if bid_column is not None:
            bids.append(batch.single(bid_column))
        records = _named_cells(batch, table.columns) if as_changes else batch.records(table.columns)
        ads += (msgspec.json.encode(split_cells(record, separators) if separators else record) for record in records)
    if not ads:
        raise InputError(f"{table.path} holds no ads")

    def place(ad: int) -> str:
        batch = bisect_right(firsts, ad) - 1
        return f"{origins[batch][0]} {origins[batch][1][ad - firsts[batch]]}"

    all_ids, all_bids = to_texts(pa.concat_arrays(ids)), to_texts(pa.concat_arrays(bids)) if bids else None
    catalog = Catalog.of_rows(
        all_ids, ads, table.columns, all_bids, place, separators=separators, has_header=has_header, demo=demo
    )
    return catalog, place


def _named_cells(batch: TableRows, columns: tuple[str, ...]) -> list[AdRecord]:
    records = batch.records(columns)
    for column in columns:
        if (absent := batch.absent(column)) is not None:
            for row in np.flatnonzero(absent):
                del records[row][column]
    return records
