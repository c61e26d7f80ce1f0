"""Giving traffic to versions that are already stored, and what a person should be told of that.

A model's rollback must not wait for the kernels to load, so whatever reads a stored file is imported where it is used.
"""

from collections.abc import Callable
from contextlib import suppress

from fmserve.errors import FmserveError
from fmserve.store import Release, Snapshot, State, Store

Warn = Callable[[str], None]


def activate(store: Store, version: str, warn: Warn) -> Release:
    if store.series.section == "models":
        return store.activate(version)
    before, live = store.snapshot_for_change().catalogs.live, store.activate(version)
    if before and before.version != live.version:
        from fmserve.catalog.catalog import Catalog
        from fmserve.registry.catalog_publishing import describe_resumed
        from fmserve.registry.publishing import load_release

        with suppress(FmserveError):  # The change is made, and may be the remedy for a damaged catalog.
            if sentence := describe_resumed(*(load_release(Catalog, store, release) for release in (live, before))):
                warn(sentence)
    return live


def roll_back(store: Store, warn: Warn) -> Release:
    if store.series.section == "models":
        return store.rollback()
    from fmserve.registry.catalog_edits import roll_back_catalog

    return roll_back_catalog(store, warn)


def start_trial(store: Store, version: str, share: float, warn: Warn) -> State:
    """The version must pass the guards of `publish`."""
    from fmserve.models.model import Model
    from fmserve.registry.publishing import ModelGuard, load_release

    def guard(snapshot: Snapshot) -> str | None:
        release = snapshot.state(store.series).find_current(version)
        assert release
        checks = ModelGuard(load_release(Model, store, release), store, warn)
        return checks.objection(snapshot, release.max_shift, is_for_trial=True)

    return store.start_trial(version, share, guard)


def warn_of_unsuited(store: Store, warn: Warn) -> None:
    """Call it after a change, which it must neither delay nor turn into a failure."""
    try:
        snapshot = store.snapshot()
        if snapshot.catalogs.live and snapshot.models:
            from fmserve.registry.catalog_publishing import describe_unsuited

            for sentence in describe_unsuited(store, snapshot):
                warn(sentence)
    except FmserveError as error:
        warn(f"Whether the live catalog suits the live model is not known: {error}")
