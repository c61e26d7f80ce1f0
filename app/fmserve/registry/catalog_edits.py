"""Edits of a store's live catalog.

Each is made on the live version and committed only if that is still live, or else made again, so rival edits are all
kept. Each goes through a hold, because a pause must stop the spending.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.edits import completed, with_ads, without_ads
from fmserve.catalog.value_codes import AdLocator
from fmserve.errors import InputError, ModelError, StoreError, listed
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical
from fmserve.kernels.hash_table import ABSENT
from fmserve.registry.catalog_publishing import check_fit, write_catalog
from fmserve.registry.publishing import load_release
from fmserve.store import DamagedError, LiveChangedError, Release, Snapshot, Store

EditResult = TypeVar("EditResult")


class Edit(NamedTuple):
    version: str  # Live now.
    notes: list[str]
    fault: str | None = None  # What was asked and could not be done, though the rest was.


def store_changes(changes: Catalog, catalogs: Store, place: AdLocator) -> Edit:
    def edit(snapshot: Snapshot) -> Edit:
        live = _load_live(catalogs, snapshot)
        changed = completed(changes, live, place)
        notes, unchecked = check_fit(changed, catalogs, snapshot, place)
        if unchecked:
            raise StoreError(f"{unchecked}. Nothing was changed. Mend or roll back that model; --remove needs none")
        new = with_ads(live, changed)
        outcome = write_catalog(new, catalogs, if_live=live.version, through_hold=True)
        added = len(new) - len(live)
        counts = f"Added {added:,} ad(s) and updated {len(changed) - added:,}, which makes {len(new):,}."
        return Edit(new.version, [counts, *notes, outcome.summary])

    return _until_no_rival(catalogs, edit)


def store_removal(ids: list[str], catalogs: Store) -> Edit:
    """The result takes the live version's place in the history, so a pause is no step for a rollback to undo."""

    if not ids:
        raise InputError("no id was given to remove")

    def edit(snapshot: Snapshot) -> Edit:
        live = _load_live(catalogs, snapshot)
        is_live = live.find(Texts.of(ids)) != ABSENT
        unknown = _never_there([ids[at] for at in np.flatnonzero(~is_live)], live)
        fault = f"the live catalog has no ad {listed(unknown)}" if unknown else None
        if not is_live.any():
            return Edit(live.version, ["No ad was removed." if fault else "They are out already."], fault)
        new = without_ads(live, Texts.of(ids[at] for at in np.flatnonzero(is_live)))
        outcome = write_catalog(new, catalogs, if_live=live.version, through_hold=True, replaces=1)
        notes = [
            f"Removed {len(live) - len(new):,} ad(s), which leaves {len(new):,}. {outcome.summary}",
            f"A rollback leaves them out. To undo this, run: {catalogs.command(f'activate {live.version}')}",
        ]
        return Edit(new.version, notes, fault and f"{fault}. The others were removed")

    return _until_no_rival(catalogs, edit)


def roll_back_catalog(catalogs: Store, say: Callable[[str], None]) -> Release:
    """As `Store.rollback`, but the ads that were removed from the live catalog stay out of the one before."""

    def step_back(snapshot: Snapshot) -> Release:
        state = snapshot.catalogs
        live = state.live.version if state.live else ""
        previous = state.get(state.history[1]) if live and len(state.history) > 1 else None
        if previous is None or not (paused := _paused_in_live(catalogs, snapshot, say)).count:
            return catalogs.rollback(if_live=live)
        new = without_ads(load_release(Catalog, catalogs, previous), paused)
        write_catalog(new, catalogs, if_live=live, through_hold=True, replaces=2, hold=True)
        say(f"{new.version} is {previous.version} without the {paused.count:,} ad(s) that were removed since.")
        return catalogs.state().get(new.version) or previous

    return _until_no_rival(catalogs, step_back)


def _until_no_rival(catalogs: Store, change: Callable[[Snapshot], EditResult]) -> EditResult:
    while True:
        snapshot = catalogs.snapshot_for_change()
        try:
            return change(snapshot)
        except LiveChangedError:
            continue
        except DamagedError:  # Rivals may have cleared the version while it was read.
            if catalogs.snapshot_for_change().catalogs.generation == snapshot.catalogs.generation:
                raise


def _load_live(catalogs: Store, snapshot: Snapshot) -> Catalog:
    if snapshot.catalogs.live is None:
        raise StoreError(f"{catalogs.name} has no live catalog to edit. Publish a whole one first")
    return load_release(Catalog, catalogs, snapshot.catalogs.live)


def _paused_in_live(catalogs: Store, snapshot: Snapshot, say: Callable[[str], None]) -> Texts:
    try:
        return _load_live(catalogs, snapshot).paused
    except (DamagedError, ModelError) as error:  # That is a reason to roll back, and must not stand in the way.
        say(f"Any ads that were removed from the live catalog come back, because it cannot be read: {error}.")
        return Texts.of([])


def _never_there(ids: list[str], live: Catalog) -> list[str]:
    """Of some ids that a catalog lacks, those that no edit took out. To repeat a pause is no fault."""
    paused = set(live.paused.some(range(live.paused.count)))
    return [
        ad for ad, key in zip(ids, canonical(Texts.of(ids)).some(range(len(ids))), strict=True) if key not in paused
    ]
