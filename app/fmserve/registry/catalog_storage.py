"""Reading and writing the files that a catalog's commands work on, while rival commands change the store."""

import os
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.paused_list import PausedList
from fmserve.models.container import Container
from fmserve.models.model import Model
from fmserve.registry.publishing import fetched
from fmserve.store import DamagedError, LiveChangedError, PublishResult, Release, Snapshot, Store

Result = TypeVar("Result")
Stored = TypeVar("Stored", Model, Catalog, PausedList)


def until_no_rival(store: Store, attempt: Callable[[Snapshot], Result]) -> Result:
    """Try again, on a new snapshot, for as long as the attempt raises LiveChangedError."""
    while True:
        try:
            return attempt(store.snapshot_for_change())
        except LiveChangedError:
            continue


def load_unless_cleared(kind: type[Stored], store: Store, release: Release) -> Stored:
    """Raises LiveChangedError if a rival has cleared the version, or stored it anew, since the snapshot."""
    try:
        with fetched(store, release) as file:
            return kind.map(file).checked()
    except DamagedError as error:
        stored = store.snapshot_for_change().state(store.series).get(release.version)
        if stored is None or stored.upload != release.upload:
            raise LiveChangedError(str(error)) from None
        raise


def write_file(container: Container, store: Store, **options: Any) -> PublishResult:
    """The options are those of `Store.publish`."""
    container.write(cast(BinaryIO, file := _Pieces()))
    return store.publish(cast(BinaryIO, file), container.version, **options)


class _Pieces:
    """A file that keeps what is written to it where it is, which spares a copy of a whole catalog."""

    def __init__(self) -> None:
        self._pieces: list[memoryview] = []
        self._size = self._at = 0

    def write(self, piece: Any) -> None:
        if (view := memoryview(piece)).nbytes:
            self._pieces.append(view.cast("B"))
            self._size += view.nbytes

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._at = offset + (self._size if whence == os.SEEK_END else 0)

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> bytes:
        parts, start = [], self._at
        for piece in self._pieces:
            parts.append(piece[max(start, 0) : max(start + size, 0)])
            start -= len(piece)
        self._at = min(self._at + size, self._size)
        return b"".join(parts)
