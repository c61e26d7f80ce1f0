"""Versions of opaque files, one of them live, in a folder or in Redis. docs/stores.md has the stored layout."""

import re
from pathlib import Path

from fmserve.errors import StoreError
from fmserve.store.backend import Section
from fmserve.store.folder import FolderBackend
from fmserve.store.index import Release, State
from fmserve.store.store import PublishResult, Store

__all__ = ["DEFAULT_STORE", "PublishResult", "Release", "Section", "State", "Store", "open_store"]

DEFAULT_STORE = "model_store"


def open_store(location: str, section: Section = "models") -> Store:
    """The store at a folder or a Redis URL. Nothing is read or written until it is used."""
    if location.lower().startswith(("redis://", "rediss://", "unix://")):
        from fmserve.store.redis import RedisBackend

        return Store(RedisBackend(location, section), section)
    # A mistyped URL must not become a folder, and is not quoted, since it may hold a password.
    if not location or re.search(r"://|^(rediss?|unix):", location, re.IGNORECASE):
        raise StoreError("a store is a folder, or a URL that starts with redis://, rediss:// or unix://")
    return Store(FolderBackend(Path(location), section), section)
