"""What a store asks of the place that holds its bytes. A backend's faults are all StoreErrors."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from fmserve.errors import StoreError
from fmserve.store.index import Release, State

Section = Literal["models", "catalogs"]

# Just under 512 KiB: with Redis's header a full 512 KiB would land in the allocator's next size, 640 KiB.
# Part of the stored format.
CHUNK_SIZE = 512 * 1024 - 64


class DamagedError(StoreError):
    """A version is in the index, but its bytes are not those that were published."""

    def __init__(self, store_name: str, release: Release, cause: str) -> None:
        super().__init__(f"{store_name}: version {release.version} is damaged: {cause}. Publish it again to repair it")


@dataclass(frozen=True)
class FinishedUpload:
    """A finished upload, and the release that it is to become."""

    upload: str
    release: Release


class Backend(Protocol):
    name: str
    identity: str
    default_keep: int

    def read_index(self, *, spare: bool = False) -> bytes | None:
        """The index or its spare copy, or None if there is none."""

    def read(self, release: Release) -> Iterator[bytes]:
        """The stored bytes, in pieces. The caller checks their digest."""

    def fingerprint(self, release: Release) -> str: ...

    def upload(self, chunks: Iterable[bytes], size: int) -> AbstractContextManager[str]:
        """Put the chunks where no reader looks and no rival clears. Leaving the context drops them unless committed."""

    def commit(self, expected: bytes | None, old: State, new: State, arrival: FinishedUpload | None) -> bool:
        """If the index is still `expected`: move the upload into place, write `new`, and clear what it leaves out."""

    def close(self) -> None: ...
