"""Follows one section of a store, and holds a checked copy of the newest good file that was live there."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from fmserve.errors import FmserveError, ModelError, StoreError, StoreUnreachableError
from fmserve.registry.choosing import wanted_release
from fmserve.server.supervisor.cache import Cache, CachedFile
from fmserve.serving.status import Problem
from fmserve.store import Release, Store

# Looking a large file over loads the store, and fetching one again more so. Both pause in proportion to its size.
_INSPECTED_BYTES_A_SECOND = 100e6
_RETRIED_BYTES_A_SECOND = 20e6


class Downloader:
    def __init__(
        self,
        kind: Literal["model", "catalog"],
        store: Store,
        cache: Cache,
        check: Callable[[BinaryIO], str],
        pin: str | None = None,
    ) -> None:
        """`check` reads a whole file, and returns its version or raises ModelError."""
        self._kind, self._store, self._cache, self._check, self._pin = kind, store, cache, check, pin
        self.newest: CachedFile | None = None
        self.live: Release | None = None
        self.problem: Problem | None = None
        self.held = False
        self.refusals = 0
        # The last good copy from before this start, until something is served.
        self.recalled = self._recall()
        self._fingerprint: str | None = None  # Of the stored bytes that were last read.
        self._failure: str | None = None  # Of that reading.
        self._inspect_at = self._retry_at = 0.0

    def look(self, insist: bool) -> None:
        """A fault of the store or of a file becomes `problem`. `insist` skips every pause."""
        try:
            state = self._store.state()
            live = wanted_release(state, self._pin)
            if live != self.live:
                self._fingerprint = None
            if live != self.live or insist:
                self._inspect_at = 0.0
            self.live, self.held = live, state.held
            if live is None:
                wanted = f"no version {self._pin!r}, or more than one" if self._pin else f"no live {self._kind}"
                self.problem = Problem("empty", f"{self._store.name} has {wanted}")
            elif time.monotonic() >= self._inspect_at:
                self._inspect(live, insist)
        except StoreUnreachableError as error:
            self.problem, self._inspect_at = Problem("unreachable", str(error)), 0.0
        except StoreError as error:
            self._report(str(error))

    def _inspect(self, live: Release, insist: bool) -> None:
        self._inspect_at = time.monotonic() + max(1, live.size / _INSPECTED_BYTES_A_SECOND)
        fingerprint = self._store.fingerprint(live)
        # Bytes that have not changed are read again only if that failed last time.
        if fingerprint != self._fingerprint or (self._failure and (insist or time.monotonic() >= self._retry_at)):
            try:
                self._read(live, was_read=self._fingerprint is not None)
                self._failure = None
            except StoreUnreachableError:
                raise
            except (FmserveError, OSError) as error:
                self._failure = self._explain(error)
                self._retry_at = time.monotonic() + max(1, live.size / _RETRIED_BYTES_A_SECOND)
            self._fingerprint = fingerprint
        self._report(self._failure)

    def _report(self, failure: str | None) -> None:
        problem = Problem(self._kind, failure) if failure else None
        self.refusals += problem not in (None, self.problem)
        self.problem = problem

    def _read(self, live: Release, was_read: bool) -> None:
        have = next((copy for copy in (self.newest, self.recalled) if copy and copy.version == live.version), None)
        if have is None:
            have = self._download(live)
        elif was_read:  # This server needs nothing, but the next to start will, so damage is worth reporting.
            with Path(os.devnull).open("wb") as nowhere:
                self._store.fetch(live, nowhere)
        have.published_at, self.newest = live.published_at, have

    def _download(self, live: Release) -> CachedFile:
        copy = self._cache.new_copy()
        self._store.fetch(live, copy.file)
        copy.file.flush()
        copy.version = self._check(copy.file)
        if copy.version != live.version:
            raise ModelError(f"its file holds version {copy.version}")
        return copy

    def _recall(self) -> CachedFile | None:
        if copy := self._cache.recall(self._kind):
            with suppress(ModelError, OSError):
                copy.version = self._check(copy.file)
                return copy
        return None

    def _explain(self, error: Exception) -> str:
        name = f"{self._kind} {self.live.version}" if self.live else f"the {self._kind}"
        if isinstance(error, OSError):
            return f"cannot copy {name} to {self._cache.folder}: {error.strerror}"
        return str(error) if isinstance(error, StoreError) else f"{name} was refused: {error}"
