"""A catalog with some ads changed or added. The others keep their order. Nothing here touches a store."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_columns import AdColumns, Column, columns_of_records
from fmserve.catalog.ad_records import AdRecord, values_in
from fmserve.catalog.catalog import Catalog
from fmserve.catalog.value_codes import AdValues, chosen_keys, joined_keys
from fmserve.errors import InputError, listed, quote
from fmserve.features.text.texts import Texts
from fmserve.kernels.hash_table import ABSENT, Keys


def completed(changes: AdColumns, live: Catalog) -> Catalog:
    """Each changed ad as it will be. It keeps its live value in every column that its change does not name."""
    id_column, bid_column = _id_and_bid_columns(changes, live)
    ids, records, needed = changes.ids(), changes.records(), None
    for number, ad in enumerate(live.find(ids).tolist()):
        if ad != ABSENT:
            records[number] = _laid_over(live.record(ad), records[number])
            continue
        needed = _filled_columns(live) if needed is None else needed
        if lacking := [column for column in needed if column not in records[number]]:
            raise InputError(
                f"{changes.place(number)}: the live catalog has no ad {quote(ids.at(number))}, "
                f"and a new ad must name these columns too, if only to leave them empty: {listed(lacking)}"
            )
    columns = dict.fromkeys(_joined_columns(changes, live), Column.of_cells({})) | columns_of_records(records)
    separators, demo = {**live.separators, **changes.separators}, changes.demo and live.demo
    return Catalog.of_columns(
        AdColumns(columns, ids.count, changes.place, id_column, bid_column, separators, demo=demo)
    )


def with_ads(catalog: Catalog, changed: Catalog) -> Catalog:
    """Each `completed` ad takes the place of the one with its id, or goes at the end. No other is read again."""
    sources, found = (catalog, changed), catalog.find(changed.ids)
    theirs, is_new = len(catalog) + np.arange(len(changed)), found == ABSENT
    order = np.append(np.arange(len(catalog)), theirs[is_new])  # Among the ads of both, one after the other.
    order[found[~is_new]] = theirs[~is_new]
    columns = list(dict.fromkeys(catalog.all_columns() + changed.all_columns()))
    fields, values = [*map(catalog.vocabulary.names.find, changed.columns())], catalog.vocabulary.values
    codes = np.array([values.find(text, fields[field]) for field, text, _ in changed.vocabulary.categories()], np.int32)
    is_new_value = codes == ABSENT
    codes[is_new_value] = catalog.code_count + np.arange(np.count_nonzero(is_new_value))
    keys, _ = joined_keys([_keys_of(catalog, columns), chosen_keys(_keys_of(changed, columns), is_new_value)])
    indices = (catalog.codes, catalog.code_starts), (codes[changed.codes], changed.code_starts)
    return Catalog.assemble(
        Texts(*_take(order, *((source.ids.data, source.ids.offsets) for source in sources))),
        Texts(*_take(order, *((source.ads.data, source.ads.offsets) for source in sources))),
        np.append(catalog.bids, changed.bids)[order] if len(changed.bids) else changed.bids,
        AdValues(keys, *_take(order, *indices)),
        columns,
        changed,
        None if is_new.any() else catalog.index,
    )


def ready_for(changes: AdColumns, live: Catalog) -> Catalog:
    """The live catalog, read again if an update says something new of its columns.

    That is a --list for a column that was not split, or the id and bid columns of format 1 or 2. Those formats name
    neither column, and another column may well hold the same numbers as the bids.
    """
    new_lists = (changes.separators.keys() - live.separators.keys()).intersection(live.columns())
    if not len(live) or (live.id_column is not None and not new_lists):
        return live
    id_column, bid_column = _id_and_bid_columns(changes, live)
    if len(live.bids) and bid_column is None:
        raise InputError("the live catalog does not record which column holds its bids. Name it with --bid, this once")
    records = map(live.record, range(len(live)))
    columns = dict.fromkeys(live.all_columns(), Column.of_cells({})) | columns_of_records(records)
    separators, bid_column = {**changes.separators, **live.separators}, bid_column if len(live.bids) else None
    ads = AdColumns(columns, len(live), live.place, id_column, bid_column, separators, demo=live.demo)
    if id_column not in columns or not np.array_equal(live.find(ads.ids()), np.arange(len(live))):
        raise InputError(f"the live catalog's ids are not in the column {quote(id_column)}")
    new = Catalog.of_columns(ads)
    if 2 * np.count_nonzero(new.bids != live.bids) > len(live):
        raise InputError(f"the live catalog's bids are not in the column {quote(str(bid_column))}")
    return new


def _keys_of(catalog: Catalog, columns: list[str]) -> Keys:
    """Its distinct values, which its table holds in the order of their codes."""
    keys = catalog.vocabulary.values.stored_keys().as_keys()
    return keys._replace(groups=np.array([*map(columns.index, catalog.columns())], np.int32)[keys.groups])


def _take(
    order: NDArray[np.integer], *sources: tuple[NDArray[Any], NDArray[np.int64]]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Each of two sources is its ads' items, and where each ad's start. Gives the same for the ads in `order`."""
    first_count, taken = len(sources[0][1]) - 1, []
    for run in np.split(order, np.flatnonzero((np.diff(order) != 1) | (order[1:] == first_count)) + 1):
        (items, starts), first = (sources[0], run[0]) if run[0] < first_count else (sources[1], run[0] - first_count)
        taken.append(items[starts[first] : starts[first + len(run)]])
    sizes = np.concatenate([np.diff(starts) for _, starts in sources])
    return np.concatenate(taken), np.append(0, sizes[order].cumsum())


def _laid_over(old: AdRecord, change: AdRecord) -> AdRecord:
    """An empty `geo` also empties `geo.country`."""
    emptied = tuple(f"{name}." for name, cell in change.items() if not values_in(cell))
    return {name: cell for name, cell in old.items() if not name.startswith(emptied)} | change


def _joined_columns(changes: AdColumns, live: Catalog) -> list[str]:
    columns = live.all_columns()
    known, added = {name.strip().casefold(): name for name in columns}, [*changes.columns.keys() - columns]
    for name in added:
        if alike := known.get(name.strip().casefold()):
            raise InputError(f"the column {name!r} differs from the live catalog's {alike!r} only in case or spaces")
    return columns + sorted(added)


def _id_and_bid_columns(changes: AdColumns, live: Catalog) -> tuple[str, str | None]:
    if live.id_column is None:
        return changes.id_column, changes.bid_column
    if changes.id_column != live.id_column:
        raise InputError(f"the live catalog's ids are in the column {live.id_column!r}, so an update's must be too")
    if changes.bid_column in (None, live.bid_column):
        return live.id_column, live.bid_column
    if live.bid_column is None:
        raise InputError("the live catalog has no bids, so an update cannot bring any. Publish a whole catalog")
    raise InputError(f"the live catalog's bids are in the column {live.bid_column!r}, so an update's must be too")


def _filled_columns(catalog: Catalog) -> list[str]:
    """Those in which every ad has a value."""
    fields = catalog.field_of_code()[catalog.codes]
    has_value = np.zeros((len(catalog.columns()), len(catalog)), bool)
    has_value[fields, np.repeat(np.arange(len(catalog)), np.diff(catalog.code_starts))] = True
    return [column for column, ads in zip(catalog.columns(), has_value, strict=True) if ads.all()]
