"""Giving traffic to versions that are already stored, and what a person should be told of that.

A model's rollback must not wait for the kernels to load, so whatever reads a stored file is imported where it is used.
"""

from collections.abc import Callable

from fmserve.errors import FmserveError
from fmserve.store import Release, Snapshot, State, Store

Warn = Callable[[str], None]


def activate(store: Store, version: str, warn: Warn) -> Release:
    _keep_ads_paused(store, warn)
    return store.activate(version)


def roll_back(store: Store, warn: Warn) -> Release:
    _keep_ads_paused(store, warn)
    return store.rollback()


def _keep_ads_paused(store: Store, warn: Warn) -> None:
    if store.series.section == "catalogs":
        from fmserve.registry.catalog_pauses import keep_ads_paused

        keep_ads_paused(store, warn)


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
            from fmserve.catalog.catalog import Catalog
            from fmserve.models.model import Model
            from fmserve.registry.catalog_checks import describe_unsuited
            from fmserve.registry.publishing import load_release

            models = {
                name: load_release(Model, store.of("models", name), state.live)
                for name, state in snapshot.models.items()
                if state.live and (store.series.section == "catalogs" or store.series.name == name)
            }
            catalog = load_release(Catalog, store.of("catalogs"), snapshot.catalogs.live)
            for sentence in describe_unsuited(catalog, models):
                warn(sentence)
    except FmserveError as error:
        warn(f"Whether the live catalog suits the live model is not known: {error}")
