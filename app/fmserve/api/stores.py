"""Choosing among stored versions and editing the catalog, as the commands do. Their warnings are logged."""

import os
from collections.abc import Iterable
from pathlib import Path

from fmserve.catalog.ad_records import record_of, values_in
from fmserve.catalog.catalog import Catalog
from fmserve.errors import InputError
from fmserve.logger import logger
from fmserve.registry import activation
from fmserve.registry.catalog_pauses import change_pauses, paused_ids
from fmserve.registry.catalog_publishing import live_version, source_of, store_changes
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, open_store


def activate(
    version: str, store: str | Path = DEFAULT_STORE, *, name: str = DEFAULT_NAME, catalog: bool = False
) -> str:
    """Make a stored version of a model or of the catalog live, ending any hold and any trial. Returns it in full."""
    with open_store(os.fspath(store), "catalogs" if catalog else "models", name) as opened:
        live = activation.activate(opened, version, logger.warning)
        activation.warn_of_unsuited(opened, logger.warning)
    return live.version


def rollback(store: str | Path = DEFAULT_STORE, *, name: str = DEFAULT_NAME, catalog: bool = False) -> str:
    """End any trial, go back one version of a model or of the catalog, and hold it there. Returns that version."""
    with open_store(os.fspath(store), "catalogs" if catalog else "models", name) as opened:
        live = activation.roll_back(opened, logger.warning)
        activation.warn_of_unsuited(opened, logger.warning)
    return live.version


def update_catalog(changes: Catalog, store: str | Path = DEFAULT_STORE) -> str:
    """Add these ads to the live catalog, or change those that it has, and return its new version."""
    with open_store(os.fspath(store), "catalogs") as catalogs:
        return live_version(store_changes(source_of(changes), catalogs, logger.warning)[0])


def remove_ads(ids: Iterable[str | int], store: str | Path = DEFAULT_STORE) -> str:
    """Pause ads until `resume_ads`, whichever catalog is served. Returns the live catalog's version.

    Raises InputError for an id that the live catalog does not have, once all are paused.
    """
    return _change_pauses(ids, store, pause=True)


def resume_ads(ids: Iterable[str | int], store: str | Path = DEFAULT_STORE) -> str:
    """End the pause of ads, and return the live catalog's version. Raises InputError as `remove_ads` does."""
    return _change_pauses(ids, store, pause=False)


def paused_ads(store: str | Path = DEFAULT_STORE) -> list[str]:
    """The ids of the paused ads, sorted."""
    with open_store(os.fspath(store), "catalogs") as catalogs:
        return sorted(paused_ids(catalogs, logger.warning))


def _change_pauses(ids: Iterable[str | int], store: str | Path, *, pause: bool) -> str:
    given = record_of({"ids": ids if isinstance(ids, str | int) else [*ids]}, "the ads' ids")
    with open_store(os.fspath(store), "catalogs") as catalogs:
        result = change_pauses(catalogs, values_in(given.get("ids", "")), pause=pause)
    if result.faults:
        raise InputError("; ".join(result.faults))
    return result.catalog


def clear_catalog(store: str | Path = DEFAULT_STORE) -> None:
    """Withdraw the live catalog, if there is one. It stays stored."""
    with open_store(os.fspath(store), "catalogs") as catalogs:
        catalogs.withdraw()
