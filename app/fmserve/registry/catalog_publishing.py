"""Whole catalogs and updates into a store."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fmserve.catalog.ad_columns import AdColumns, Column
from fmserve.catalog.catalog import Catalog
from fmserve.catalog.edits import completed, ready_for, with_ads
from fmserve.errors import InputError, ModelError, StoreError, listed
from fmserve.features.text.texts import Texts
from fmserve.files import Progress
from fmserve.logger import logger
from fmserve.registry import catalog_checks as checks
from fmserve.registry.catalog_pauses import keep_ads_paused
from fmserve.registry.catalog_storage import load_unless_cleared, until_no_rival, write_file
from fmserve.registry.publishing import NotActivatedError
from fmserve.store import DEFAULT_STORE, DamagedError, PublishResult, Snapshot, Store, open_store

Warn = Callable[[str], None]
Published = tuple[PublishResult, list[str]]  # The second is notes for the person who publishes.


def publish_catalog(catalog: Catalog, store: str | Path = DEFAULT_STORE) -> str:
    """Make a catalog the store's live one, and return its version.

    Raises NotActivatedError if it was stored but not made live, for one of the reasons in docs/ranking.md.
    """
    with open_store(os.fspath(store), "catalogs") as catalogs:
        return live_version(store_catalog(source_of(catalog), catalogs, logger.warning, built=catalog)[0])


def source_of(catalog: Catalog) -> AdColumns:
    if catalog.source is None:
        raise InputError("expected a catalog that `Catalog.of_records` has made")
    return catalog.source


def live_version(outcome: PublishResult) -> str:
    if outcome.refusal:
        raise NotActivatedError(outcome.refusal, outcome.version)
    return outcome.version


def store_catalog(
    ads: AdColumns, catalogs: Store, warn: Warn, progress: Progress | None = None, built: Catalog | None = None
) -> Published:
    """Raises InputError if servers would refuse it. `built` is the catalog of just these ads, if the caller has it."""

    def publish(snapshot: Snapshot) -> Published:
        models, live, release = checks.read_models(catalogs, snapshot), None, snapshot.catalogs.live
        try:
            live = load_unless_cleared(Catalog, catalogs, release) if release and not release.demo else None
        except (DamagedError, ModelError) as error:  # Publishing is how such a catalog is mended.
            warn(f"The live catalog cannot be read, so this one was not compared with it: {error}.")
        checks.refuse_rounded_ids(ads, live)
        whole, notes = _carried_over(ads, live) if live else (ads, [])
        catalog = built if built and whole is ads else Catalog.of_columns(whole)
        match = checks.check_fit(catalog, models, snapshot, ads.place)
        paused = Texts.of(keep_ads_paused(catalogs, warn))
        objection = match.unchecked or (checks.why_held_back(catalog, live, paused) if live else None)
        notes += [*match.notes, *checks.describe_unsplit_lists(whole), *_describe_paused(catalog, paused)]
        outcome = write_file(
            catalog.container, catalogs, demo=catalog.demo, guard=lambda _: objection, progress=progress
        )
        return outcome, [f"Read {len(catalog):,} ad(s).", *notes]

    return until_no_rival(catalogs, publish)


def store_changes(changes: AdColumns, catalogs: Store, warn: Warn) -> Published:
    """An update is committed only if the catalog that it was made on is still live, so rival updates are all kept.

    It goes through a hold, because cutting a bid must stop the spending.
    """

    def update(snapshot: Snapshot) -> Published:
        if (release := snapshot.catalogs.live) is None:
            raise StoreError(f"{catalogs.name} has no live catalog to edit. Publish a whole one first")
        models, live = checks.read_models(catalogs, snapshot), load_unless_cleared(Catalog, catalogs, release)
        checks.refuse_rounded_ids(changes, live)
        live = ready_for(changes, live)
        changed = completed(changes, live)
        match = checks.check_fit(changed, models, snapshot, changes.place)
        if match.unchecked:
            raise StoreError(
                f"{match.unchecked}. Nothing was changed. Repair or roll back that model; --remove needs none"
            )
        new, paused = with_ads(live, changed), Texts.of(keep_ads_paused(catalogs, warn))
        objection = checks.why_bids_are_suspect(new, live)
        outcome = write_file(
            new.container,
            catalogs,
            demo=new.demo,
            guard=lambda _: objection,
            if_live=release.version,
            through_hold=True,
        )
        for sentence in checks.describe_unsuited(new, match.live_models) if outcome.live else ():
            warn(sentence)
        added = len(new) - len(live)
        counts = f"Added {added:,} ad(s) and updated {len(changed) - added:,}, which makes {len(new):,}."
        return outcome, [counts, *match.notes, *_describe_paused(changed, paused)]

    return until_no_rival(catalogs, update)


def _carried_over(ads: AdColumns, live: Catalog) -> tuple[AdColumns, list[str]]:
    """With the live catalog's --bid and --list where it has those columns, and a note of each thing that it took."""
    notes = []
    if ads.bid_column is None and live.bid_column in ads.columns:
        ads = replace(ads, bid_column=live.bid_column)
        notes.append(f"As in the live catalog, the bids are in {live.bid_column!r}.")
    free = ads.columns.keys() - ads.separators.keys() - {ads.id_column, ads.bid_column}
    if lists := {name: separator for name, separator in live.separators.items() if name in free}:
        ads = replace(ads, separators={**lists, **ads.separators})
        notes.append(f"As in the live catalog, these are lists: {listed([*lists])}.")
    # Records leave out a column for want of a value. But where they bring a new one, that may be its new name.
    left_out = [name for name in live.all_columns() if name not in ads.columns]
    if left_out and not ads.has_header and ads.columns.keys() <= set(live.all_columns()):
        lists = {name: separator for name, separator in live.separators.items() if name in left_out}
        columns = {**ads.columns, **dict.fromkeys(left_out, Column.of_cells({}))}
        ads = replace(ads, columns=columns, separators={**lists, **ads.separators})
        notes.append(f"No ad has a value for these any more, and `where` still takes them: {listed(left_out)}.")
    return ads, notes


def _describe_paused(catalog: Catalog, paused: Texts) -> list[str]:
    ids = catalog.ids.some(sorted(catalog.pausing(paused).paused_ads.tolist()))
    return [f"{len(ids):,} of them stay paused until --resume: {listed(ids)}."] if ids else []
