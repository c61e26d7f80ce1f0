"""A catalog with some of its ads changed or taken out. The others keep their order. Nothing here touches a store."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, listed, quote
from fmserve.features.texts import Texts
from fmserve.features.values import canonical, parse_numbers
from fmserve.kernels.hash_table import ABSENT
from fmserve.ranking.catalog import AdLocator, Catalog, read_bids
from fmserve.ranking.records import Record, split_cells, values_in

_SAMPLED_ADS = 500


def without_ads(catalog: Catalog, ids: Texts) -> Catalog:
    """The ids are remembered as paused, whether the catalog has them or not."""
    found = catalog.find(ids)
    kept = np.delete(np.arange(len(catalog)), found[found != ABSENT])
    paused = dict.fromkeys(_strings(catalog.paused) + _strings(canonical(ids)))
    return Catalog.build(
        Texts.of(catalog.ids.some(kept.tolist())),
        _json_of(catalog, kept),
        catalog.all_columns(),
        catalog.bids[kept] if len(catalog.bids) else catalog.bids,
        catalog.place,
        separators=catalog.separators,
        demo=catalog.demo,
        paused=Texts.of(paused),
    )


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
        [*map(msgspec.json.encode, records)],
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
    ids = _strings(catalog.ids) + _strings(changed.ids)
    ads = _json_of(catalog, np.arange(len(catalog))) + _json_of(changed, np.arange(len(changed)))
    return Catalog.build(
        Texts.of(ids[ad] for ad in order.tolist()),
        [ads[ad] for ad in order.tolist()],
        _joined_columns(changed, catalog),
        np.append(catalog.bids, changed.bids)[order] if len(changed.bids) else changed.bids,
        lambda ad: f"ad {ids[order[ad]]!r}",
        separators=changed.separators,
        demo=changed.demo,
        paused=Texts.of(catalog.paused.some(np.flatnonzero(changed.find(catalog.paused) == ABSENT).tolist())),
    )


def _laid_over(old: Record, change: Record) -> Record:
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


def _json_of(catalog: Catalog, ads: NDArray[np.integer]) -> list[bytes]:
    text, offsets = catalog.ads.data.tobytes(), catalog.ads.offsets
    return [text[start : end - 1] for start, end in zip(offsets[ads].tolist(), offsets[ads + 1].tolist(), strict=True)]
