"""A catalog from a user's table of ads. Needs the `train` extra."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from fmserve.errors import InputError
from fmserve.ranking.catalog import AdLocator, Catalog
from fmserve.tables import open_table
from fmserve.tables.arrow import to_texts


def read_catalog(
    path: Path, id_column: str, bid_column: str | None = None, progress: Callable[[int, int], None] | None = None
) -> tuple[Catalog, AdLocator]:
    """The catalog, and a function that says on which line each of its ads stands."""
    table = open_table(path)
    table.require(id_column, "--id")
    if bid_column is not None:
        table.require(bid_column, "--bid")
    ids, bids, lines, unit = [], [], [], ""
    ads: list[bytes] = []
    for batch in table.batches(progress):
        ids.append(batch.single(id_column))
        if bid_column is not None:
            bids.append(batch.single(bid_column))
        ads += map(msgspec.json.encode, batch.records(table.columns))
        lines.append(batch.lines)
        unit = batch.unit
    if not ads:
        raise InputError(f"{path} holds no ads")
    line_of = np.concatenate(lines)

    def place(ad: int) -> str:
        return f"{path}, {unit} {line_of[ad]}"

    all_bids = to_texts(pa.concat_arrays(bids)) if bids else None
    return Catalog.build(to_texts(pa.concat_arrays(ids)), ads, table.columns, all_bids, place), place
