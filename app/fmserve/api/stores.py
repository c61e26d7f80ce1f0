"""Choosing among stored versions and editing the catalog, as the commands do. Their warnings are logged."""

import os
from collections.abc import Iterable
from pathlib import Path

from fmserve.catalog.ad_records import record_of, values_in
from fmserve.catalog.catalog import Catalog
from fmserve.errors import InputError
from fmserve.logger import logger
from fmserve.registry import activation
from fmserve.registry.catalog_edits import store_changes, store_removal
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
        edit = store_changes(changes, catalogs, changes.place)
        activation.warn_of_unsuited(catalogs, logger.warning)
    return edit.version


def remove_ads(ids: Iterable[str | int], store: str | Path = DEFAULT_STORE) -> str:
    """Take ads out of the live catalog, and return its new version.

    Raises InputError for an id that it does not have, once the others are out.
    """
    given = record_of({"ids": ids if isinstance(ids, str | int) else [*ids]}, "remove_ads")
    with open_store(os.fspath(store), "catalogs") as catalogs:
        edit = store_removal(values_in(given.get("ids", "")), catalogs)
        activation.warn_of_unsuited(catalogs, logger.warning)
    if edit.fault:
        raise InputError(edit.fault)
    return edit.version


def clear_catalog(store: str | Path = DEFAULT_STORE) -> None:
    """Withdraw the live catalog, if there is one. It stays stored."""
    with open_store(os.fspath(store), "catalogs") as catalogs:
        catalogs.withdraw()
