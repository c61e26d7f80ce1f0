"""Versions of opaque files, some of them live, in a folder, Redis or S3. docs/store-kinds.md has the stored layout."""

import os
import re
import shlex
from pathlib import Path

from fmserve.errors import StoreError
from fmserve.store.backend import Backend, DamagedError
from fmserve.store.folder import FolderBackend
from fmserve.store.index import DEFAULT_NAME, MAX_MODELS, Release, ReleaseFacts, Section, Series, Snapshot, State, Trial
from fmserve.store.store import LiveChangedError, PublishResult, Store

__all__ = [
    "DEFAULT_NAME",
    "DEFAULT_STORE",
    "MAX_MODELS",
    "DamagedError",
    "LiveChangedError",
    "PublishResult",
    "Release",
    "ReleaseFacts",
    "Series",
    "Snapshot",
    "State",
    "Store",
    "Trial",
    "open_store",
    "store_option",
]

DEFAULT_STORE = "model_store"
_REDIS_SCHEME = r"(?:(?:redis|valkey)s?(?:\+sentinel|\+cluster)?|unix)"


def open_store(location: str, section: Section = "models", name: str = DEFAULT_NAME) -> Store:
    """The store at a folder or a URL. Nothing is read or written until it is used."""
    is_implied = location == os.environ.get("FMSERVE_STORE", DEFAULT_STORE)
    return Store(_open_backend(location), Series(section, name), "" if is_implied else store_option(location))


def _open_backend(location: str) -> Backend:
    if re.match(f"{_REDIS_SCHEME}://", location, re.IGNORECASE):
        from fmserve.store.redis import RedisBackend

        return RedisBackend(location)
    if location.lower().startswith("s3://"):
        from fmserve.store.s3 import S3Backend

        return S3Backend(location)
    # A mistyped URL must not become a folder, and is not quoted, since it may hold a password.
    if not location or re.search(f"://|^(?:{_REDIS_SCHEME}|s3):", location, re.IGNORECASE):
        raise StoreError(
            "a store is a folder, or a URL that starts with s3://, redis://, rediss://, valkey://, "
            "redis+sentinel://, redis+cluster:// or unix://"
        )
    return FolderBackend(Path(location))


def store_option(location: str) -> str:
    """The option that names a store, for a shell. The word STORE stands for a URL that may hold a password."""
    may_hold_password = "://" in location and re.search("[@%]|password", location)
    return "--store STORE" if may_hold_password else f"--store {shlex.quote(location)}"
