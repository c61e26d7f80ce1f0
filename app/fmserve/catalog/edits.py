"""A catalog with some of its ads changed or taken out. The others keep their order. Nothing here touches a store."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_records import AdRecord, split_cells, values_in
from fmserve.catalog.catalog import Catalog, joined, read_bids
from fmserve.catalog.value_codes import AdLocator, AdValues
from fmserve.errors import InputError, listed, quote
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, parse_numbers
from fmserve.kernels.hash_table import ABSENT, Keys

_SAMPLED_ADS = 200


def without_ads(catalog: Catalog, ids: Texts) -> Catalog:
    """The ids are remembered as paused, whether the catalog has them or not."""
    found = catalog.find(ids)
    kept = np.delete(np.arange(len(catalog)), found[found != ABSENT])
    paused = dict.fromkeys(_strings(catalog.paused) + _strings(canonical(ids)))
    return _assemble([catalog], kept, catalog.all_columns(), Texts.of(paused))


def completed(changes: Catalog, live: Catalog, place: AdLocator) -> Catalog:
    """Each changed ad as it will be. It keeps its live value in every column that its change does not name."""
    bid_column = _bid_column(changes, live) if len(live) else next(iter(_bid_columns(changes)), None)
    separators = {name: text for name, text in live.separators.items() if name not in changes.separators}
    needed, records = None, []
    for number, ad in enumerate(live.find(changes.ids).tolist()):
        record = split_cells(changes.record(number), separators)
        if ad != ABSENT:
            record = _laid_over(live.record(ad), record)
        else:
            needed = _filled_columns(live) if needed is None else needed
            if lacking := [column for column in needed if column not in record]:
                raise InputError(
                    f"{place(number)}: the live catalog has no ad {quote(changes.ids.at(number))}, "
                    f"and a new ad must name these columns too, if only to leave them empty: {listed(lacking)}"
                )
        records.append(record)
    cells = Texts.of(str(record.get(bid_column, "")) for record in records) if bid_column else None
    return Catalog.build(
        changes.ids,
        joined([*map(msgspec.json.encode, records)]),
        _joined_columns(changes, live),
        np.empty(0) if cells is None else read_bids(cells, place),
        place,
        separators=separators | changes.separators,
        demo=changes.demo and live.demo,
    )


def with_ads(catalog: Catalog, changed: Catalog) -> Catalog:
    """Each `completed` ad takes the place of the one with its id, or goes at the end. It is no longer paused."""
    found, theirs = catalog.find(changed.ids), len(catalog) + np.arange(len(changed))
    order = np.append(np.arange(len(catalog)), theirs[found == ABSENT])  # Among the ads of both, one after the other.
    order[found[found != ABSENT]] = theirs[found != ABSENT]
    paused = catalog.paused.some(np.flatnonzero(changed.find(catalog.paused) == ABSENT).tolist())
    return _assemble([catalog, changed], order, _joined_columns(changed, catalog), Texts.of(paused))


def _assemble(sources: list[Catalog], order: NDArray[np.integer], columns: list[str], paused: Texts) -> Catalog:
    """A catalog of ads from others, none of which is read again. It has the last source's settings."""
    keys, first_keys = _keys_of(sources, columns)
    ids = Texts(*_take([(source.ids.data, source.ids.offsets) for source in sources], order))
    ads = Texts(*_take([(source.ads.data, source.ads.offsets) for source in sources], order))
    indices = [(source.codes + first, source.code_starts) for source, first in zip(sources, first_keys, strict=True)]
    bids = np.concatenate([source.bids for source in sources])
    return Catalog.build(
        ids,
        ads,
        columns,
        bids[order] if len(bids) else bids,
        lambda ad: f"ad {ids.at(ad)!r}",
        separators=sources[-1].separators,
        demo=sources[-1].demo,
        paused=paused,
        values=AdValues(keys, *_take(indices, order)),
    )


def _keys_of(sources: list[Catalog], columns: list[str]) -> tuple[Keys, list[int]]:
    """Every source's distinct values, which its table holds in the order of their codes, and where each's start."""
    pieces, first_keys, key_count, size = [], [], 0, 0
    for source in sources:
        text, starts, ends, fields = source.vocabulary.values.stored_keys().as_keys()
        column_of = np.array([*map(columns.index, source.columns())], np.int32)
        pieces.append((text, size + starts, size + ends, column_of[fields]))
        first_keys.append(key_count)
        key_count, size = key_count + len(starts), size + len(text)
    return Keys._make(map(np.concatenate, zip(*pieces, strict=True))), first_keys


def _take(
    sources: list[tuple[NDArray[Any], NDArray[np.int64]]], order: NDArray[np.integer]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Each source is its ads' items, and where each ad's start. Gives the same for the ads in `order`."""
    items = np.concatenate([items for items, _ in sources])
    sizes = np.concatenate([np.diff(starts) for _, starts in sources])
    starts = np.append(0, sizes.cumsum())
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1) if len(order) else []
    taken = [items[starts[run[0]] : starts[run[-1] + 1]] for run in runs]
    return np.concatenate([items[:0], *taken]), np.append(0, sizes[order].cumsum())


def _laid_over(old: AdRecord, change: AdRecord) -> AdRecord:
    """An empty `geo` also empties `geo.country`."""
    emptied = tuple(f"{name}." for name, cell in change.items() if not values_in(cell))
    return {name: "" if name.startswith(emptied) else cell for name, cell in old.items()} | change


def _joined_columns(changes: Catalog, live: Catalog) -> list[str]:
    known = {name.strip().casefold(): name for name in live.all_columns()}
    added = [name for name in changes.all_columns() if name not in live.all_columns()]
    for name in added:
        if alike := known.get(name.strip().casefold()):
            raise InputError(f"the column {name!r} differs from the live catalog's {alike!r} only in case or spaces")
    return live.all_columns() + added


def _bid_column(changes: Catalog, live: Catalog) -> str | None:
    """Also checks that the two keep their ids in the same column. A catalog's file names neither column."""
    if not set(id_columns := _id_columns(live)) & set(_id_columns(changes)):
        raise InputError(f"the live catalog's ids are in the column {listed(id_columns)}, so an update's must be too")
    columns = _bid_columns(live)
    if len(changes.bids):
        if shared := [column for column in _bid_columns(changes) if column in columns]:
            return shared[0]
        if not columns:
            raise InputError("the live catalog has no bids, so an update cannot bring any. Publish a whole catalog")
        raise InputError(f"the live catalog's bids are in the column {listed(columns)}, so an update's must be too")
    if len(columns) > 1 and set(columns) & set(changes.all_columns()):
        raise InputError(f"say with --bid which of these columns holds the bids: {listed(columns)}")
    return next(iter(columns), None)


def _id_columns(catalog: Catalog) -> list[str]:
    ads, cells = _sample(catalog)
    ids = _strings(canonical(Texts.of(catalog.ids.some(ads))))
    return [column for column, texts in cells.items() if _strings(canonical(texts)) == ids]


def _bid_columns(catalog: Catalog) -> list[str]:
    if not len(catalog.bids):
        return []
    ads, cells = _sample(catalog)
    return [column for column, texts in cells.items() if np.array_equal(parse_numbers(texts), catalog.bids[ads])]


def _sample(catalog: Catalog) -> tuple[list[int], dict[str, Texts]]:
    """Ads from all over the catalog, and their first values in each column."""
    ads = list(range(0, len(catalog), len(catalog) // _SAMPLED_ADS + 1))
    records = [catalog.record(ad) for ad in ads]
    return ads, {
        column: Texts.of("".join(values_in(record.get(column, ""))[:1]) for record in records)
        for column in catalog.columns()
    }


def _filled_columns(catalog: Catalog) -> list[str]:
    """Those in which every ad has a value."""
    fields = catalog.field_of_code()[catalog.codes]
    has_value = np.zeros((len(catalog.columns()), len(catalog)), bool)
    has_value[fields, np.repeat(np.arange(len(catalog)), np.diff(catalog.code_starts))] = True
    return [column for column, ads in zip(catalog.columns(), has_value, strict=True) if ads.all()]


def _strings(texts: Texts) -> list[str]:
    return texts.some(range(texts.count))
