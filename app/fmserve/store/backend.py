"""What a store asks of the place that holds its bytes. A backend's faults are all StoreErrors."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from fmserve.errors import StoreError
from fmserve.store.index import Release, Section, Snapshot, StoredFile

# Just under 512 KiB: with Redis's header a full 512 KiB would land in the allocator's next size, 640 KiB.
# Part of the stored format.
CHUNK_SIZE = 512 * 1024 - 64

MAY_HAVE_COMMITTED = "The change may have been made: `fmserve versions` tells"


class DamagedError(StoreError):
    """A version is in the index, but its bytes are not those that were published."""

    def __init__(self, store_name: str, release: Release, cause: str) -> None:
        super().__init__(f"{store_name}: version {release.version} is damaged: {cause}. Publish it again to repair it")


def check_size(store_name: str, release: Release, size: int) -> None:
    if size != release.size:
        fault = "truncated" if size < release.size else "too long"
        raise DamagedError(store_name, release, f"its file is {fault}, {size:,} bytes in place of {release.size:,}")


class NotReplicatedError(StoreError):
    """A change was made, but a failover could still undo it."""


@dataclass(frozen=True)
class Commit:
    expected: bytes | None  # The index as it was read.
    old: Snapshot
    new: Snapshot
    arrival: StoredFile | None  # Whose upload is finished, and waits to be put in its place.


class Backend(Protocol):
    name: str
    identity: str
    default_keep: int
    poll_seconds: float

    def read_index(self, section: Section = "models", *, spare: bool = False) -> bytes | None:
        """The index or its spare copy, or None if there is none. Only format 1 has an index of the catalogs."""

    def has_vanished(self) -> bool:
        """Whether the place itself is gone, rather than emptied. False where reading it would fail then."""

    def why_stale(self) -> str | None: ...

    def read(self, file: StoredFile) -> Iterator[bytes]:
        """The stored bytes, in pieces. The caller checks their digest."""

    def fingerprint(self, file: StoredFile) -> str: ...

    def list_files(self) -> list[StoredFile]:
        """What is stored, found without the index, and so without digests."""

    def upload(self, file: StoredFile, chunks: Iterable[bytes]) -> AbstractContextManager[None]:
        """Put the chunks where no reader looks and no rival clears. Leaving the context drops them unless committed."""

    def commit(self, commit: Commit) -> bool:
        """If the index is still as expected: put the arrival in place, write the index, and clear what it omits.

        That includes format 1's index of the catalogs, which completes a migration.
        """

    def close(self) -> None: ...
