"""The store's contract. Each change reads the index, applies the policy, and commits unless a rival came first."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

from fmserve.errors import StoreError
from fmserve.files import Progress
from fmserve.store import index, policy
from fmserve.store.backend import CHUNK_SIZE, Backend, DamagedError, FinishedUpload, Section
from fmserve.store.index import VERSION_PATTERN, GarbledIndexError, Release, State


@dataclass(frozen=True)
class PublishResult:
    """What became of a published file. It is stored in any case."""

    version: str
    live: bool
    refusal: str | None  # If it was meant to go live and did not: a whole message, with the reason and the remedy.
    summary: str  # One sentence for a person.


class Store:
    """One section of a store. Threads may share it, and any number of processes may use the same place."""

    def __init__(self, backend: Backend, section: Section) -> None:
        self._backend = backend
        self.section = section
        self.name = backend.name  # Never holds a password.
        self.identity = backend.identity  # The same for every way to spell one place, and for both its sections.

    def state(self) -> State:
        """One atomic read. A store that does not exist yet is empty."""
        return index.decode(self._backend.read_index(), self.name)

    def fetch(self, release: Release, out: BinaryIO) -> None:
        """Copy a release to `out`. What was written is to be trusted only if this returns."""
        for piece in self._read_checked(release):
            out.write(piece)

    def fingerprint(self, release: Release) -> str:
        """Check a release's size without reading it. The result changes when its bytes are stored anew."""
        return self._backend.fingerprint(release)

    def publish(
        self,
        file: BinaryIO,
        version: str,
        *,
        negative_rate: float | None = None,
        activate: bool = True,
        keep: int | None = None,
        progress: Progress | None = None,
    ) -> PublishResult:
        """Store the whole of a seekable file, and make it live unless the policy objects."""
        if not re.fullmatch(VERSION_PATTERN, version):
            raise StoreError(f"a version is 1 to 64 digits and small letters, not {version!r}")
        if keep is not None and keep < 1:
            raise StoreError(f"keep must be at least 1, not {keep}")
        size = file.seek(0, os.SEEK_END)
        upload = None
        with ExitStack() as cleanup:
            while True:
                expected, old, sound = self._read_to_change()
                if upload is None:
                    stored = old.get(version)
                    if stored and self._holds_same_bytes(stored, file):
                        sha256 = stored.sha256
                    else:
                        digest = hashlib.sha256()
                        chunks = _chunks(file, size, digest.update, progress)
                        upload = cleanup.enter_context(self._backend.upload(chunks, size))
                        sha256 = digest.hexdigest()
                        continue

                release = Release(version, size, sha256, round(time.time(), 3), negative_rate)
                was_live = old.history[:1] == (version,)
                objection = policy.objection(old, release) if activate else None
                new = policy.add(old, release)
                if activate and not was_live and not objection:
                    new = policy.activate(new, version)
                if keep or not was_live:
                    new = policy.prune(new, keep or self._backend.default_keep, version)

                unchanged = sound and upload is None and new == old
                if unchanged or self._commit(expected, old, new, FinishedUpload(upload, release) if upload else None):
                    break

        live = new.history[:1] == (version,)
        if was_live:
            summary = f"{version} is already live in {self.name}" + ("; its copy was repaired." if upload else ".")
        elif live:
            summary = f"{version} is live in {self.name}."
        else:
            summary = self.not_activated(version, objection or "as asked")
        if not sound:
            source = "its spare copy" if old.generation else "nothing, so earlier versions are gone"
            summary += f"\nThe index was lost or garbled, and was rebuilt from {source}."
        return PublishResult(version, live, summary if objection else None, summary)

    def not_activated(self, version: str, reason: str) -> str:
        """The message for a version that is stored and waits for a person."""
        flag = " --catalog" if self.section == "catalogs" else ""
        return (
            f"{version} is stored in {self.name} but not live: {reason}. "
            f"To make it live, run on this store: fmserve activate {version}{flag}"
        )

    def activate(self, version: str) -> Release:
        """Make a stored version, or the only one that starts so, live. This ends a hold."""

        def change(state: State) -> State:
            if release := state.find(version):
                return policy.activate(state, release.version)
            if matches := state.starting_with(version):
                raise StoreError(f"{self.name}: {version!r} could be {' or '.join(m.version for m in matches)}")
            known = ", ".join(release.version for release in state.releases) or "none"
            raise StoreError(f"{self.name} has no version {version!r} among its {self.section}. It has: {known}")

        return self._switch(change)

    def rollback(self) -> Release:
        """Make the version that was live before this one live again, and hold the section there."""

        def change(state: State) -> State:
            if not state.history:
                raise StoreError(f"{self.name} has nothing live among its {self.section}, so nothing to roll back")
            if len(state.history) == 1:
                raise StoreError(f"{self.name} holds no version that was live before {state.history[0]}")
            return policy.roll_back(state)

        return self._switch(change)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _switch(self, change: Callable[[State], State]) -> Release:
        """Move the live pointer, but never to bytes that a server would refuse."""
        while True:
            expected, old, sound = self._read_to_change()
            new = change(old)
            assert new.live
            try:
                self._verify(new.live)
            except DamagedError as error:
                if self._backend.read_index() != expected:
                    continue  # A rival may have cleared it while it was read.
                raise StoreError(f"{error}, or activate another version. Nothing was changed") from None
            if (sound and new == old) or self._commit(expected, old, new, None):
                return new.live

    def _read_to_change(self) -> tuple[bytes | None, State, bool]:
        """The index as stored, the state to build on, and whether the first was sound.

        The spare copy stands in for a lost or garbled index, so that mending it loses no version and no hold.
        """
        stored = self._backend.read_index()
        if stored is not None:
            with suppress(GarbledIndexError):
                return stored, index.decode(stored, self.name), True
        spare = self._backend.read_index(spare=True)
        with suppress(GarbledIndexError):
            return stored, index.decode(spare, self.name), stored is None and spare is None
        return stored, State(), False

    def _commit(self, expected: bytes | None, old: State, new: State, arrival: FinishedUpload | None) -> bool:
        return self._backend.commit(expected, old, replace(new, generation=old.generation + 1), arrival)

    def _read_checked(self, release: Release) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for piece in self._backend.read(release):
            digest.update(piece)
            yield piece
        if digest.hexdigest() != release.sha256:
            raise DamagedError(self.name, release, "its SHA-256 digest differs from the one that was published")

    def _verify(self, release: Release) -> None:
        for _ in self._read_checked(release):
            pass

    def _holds_same_bytes(self, stored: Release, file: BinaryIO) -> bool:
        digest = hashlib.sha256()
        file.seek(0)
        while piece := file.read(CHUNK_SIZE):
            digest.update(piece)
        if (file.tell(), digest.hexdigest()) != (stored.size, stored.sha256):
            return False
        try:
            self._verify(stored)
        except DamagedError:
            return False
        return True


def _chunks(file: BinaryIO, size: int, observe: Callable[[bytes], None], progress: Progress | None) -> Iterator[bytes]:
    file.seek(0)
    for start in range(0, size, CHUNK_SIZE):
        wanted = min(CHUNK_SIZE, size - start)
        chunk = file.read(wanted)
        if len(chunk) != wanted:
            raise StoreError(f"the file shrank from {size:,} bytes while it was being published. Nothing was changed")
        observe(chunk)
        yield chunk
        if progress:
            progress(start + wanted, size)
