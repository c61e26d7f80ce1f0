"""Pausing and resuming ads. The store keeps their ids beside its catalogs, so that no catalog can end a pause."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.paused_list import PausedList
from fmserve.errors import InputError, ModelError, StoreError, listed
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical
from fmserve.kernels.hash_table import ABSENT
from fmserve.registry.catalog_storage import load_unless_cleared, until_no_rival, write_file
from fmserve.store import DamagedError, Snapshot, Store

Warn = Callable[[str], None]


class PauseResult(NamedTuple):
    catalog: str  # The live one's version, which a pause leaves as it is, or "".
    paused: str  # The version of the list.
    notes: list[str]
    faults: list[str]  # What a person must look into. The change is made all the same.


def paused_ids(store: Store, warn: Warn) -> set[str]:
    return until_no_rival(store, lambda snapshot: _read(store, snapshot, warn))


def keep_ads_paused(store: Store, warn: Warn) -> set[str]:
    """Call it before another catalog goes live, since the one that it replaces may be all that lists them."""

    def read_and_store(snapshot: Snapshot) -> set[str]:
        if (ids := _read(store, snapshot, warn)) and not snapshot.paused.live:
            _write(store, snapshot, ids)
        return ids

    return until_no_rival(store, read_and_store)


def change_pauses(store: Store, given: list[str], *, pause: bool) -> PauseResult:
    """Stores the change first, and only then looks for misspelt ids, which takes the whole catalog."""
    if not given:
        raise InputError(f"no id was given to {'pause' if pause else 'resume'}")
    ids = set(_strings(canonical(Texts.of(given))))

    def change(snapshot: Snapshot) -> tuple[set[str], int, str, list[str]]:
        if not snapshot.catalogs.releases:
            raise StoreError(f"{store.name} has no catalog. Publish one first")
        faults: list[str] = []
        before = _read(store, snapshot, faults.append)
        after = before | ids if pause else before - ids
        return before ^ after, len(after), _write(store, snapshot, after), faults

    changed, total, version, faults = until_no_rival(store, change)
    notes = [f"{'Paused' if pause else 'Resumed'} {len(changed):,} ad(s), which makes {total:,} paused."]
    catalog, lacking = until_no_rival(store, lambda snapshot: _lacking(store, snapshot, changed if pause else ids))
    if pause and lacking:
        faults.append(f"the live catalog has no ad {listed(lacking)}. Every id is paused all the same, until --resume")
    elif unknown := [ad for ad in lacking if ad not in changed]:
        faults.append(f"there is no ad {listed(unknown)}, paused or in the live catalog. Any others were resumed")
    elif lacking:
        notes.append(f"The live catalog lacks these, so add them with --update to serve them: {listed(lacking)}.")
    return PauseResult(catalog, version, notes, faults)


def _read(store: Store, snapshot: Snapshot, warn: Warn) -> set[str]:
    """Without a sound live list, an ad counts as paused if any stored list has it."""
    lists, catalogs, ids = store.of("paused"), snapshot.catalogs, set[str]()
    if snapshot.paused.live:
        try:
            return set(_strings(load_unless_cleared(PausedList, lists, snapshot.paused.live).ids()))
        except (DamagedError, ModelError) as error:
            warn(
                f"the list of paused ads cannot be read ({error}), so the one before stands in for it. "
                "Repeat the last --remove or --resume"
            )
    elif catalogs.history and (release := catalogs.get(catalogs.history[0])) and release.may_list_paused:
        try:
            ids.update(_strings(load_unless_cleared(Catalog, store.of("catalogs"), release).removed))
        except (DamagedError, ModelError) as error:  # That must not stand in the way of replacing it.
            warn(f"any ads that were removed from catalog {release.version} are not known to be paused: {error}")
    for release in snapshot.paused.releases:
        with suppress(DamagedError, ModelError):
            ids.update(_strings(load_unless_cleared(PausedList, lists, release).ids()))
    return ids


def _write(store: Store, snapshot: Snapshot, ids: set[str]) -> str:
    live = snapshot.paused.live.version if snapshot.paused.live else ""
    return write_file(PausedList.of(ids).container, store.of("paused"), if_live=live, keep=2).version


def _lacking(store: Store, snapshot: Snapshot, ids: set[str]) -> tuple[str, list[str]]:
    """The live catalog's version, and the ids that it is known not to have."""
    live, ordered = snapshot.catalogs.live, sorted(ids)
    with suppress(DamagedError, ModelError):
        if live and ids:
            found = load_unless_cleared(Catalog, store.of("catalogs"), live).find(Texts.of(ordered))
            return live.version, [ad for ad, number in zip(ordered, found, strict=True) if number == ABSENT]
    return live.version if live else "", []


def _strings(texts: Texts) -> list[str]:
    return texts.some(range(texts.count))
