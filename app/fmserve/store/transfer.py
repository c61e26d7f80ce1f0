"""A file's bytes into a backend and out again, under their digest."""

import hashlib
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

from fmserve.errors import StoreError
from fmserve.files import Progress
from fmserve.store.backend import CHUNK_SIZE, Backend, DamagedError
from fmserve.store.index import Release, Series, StoredFile


@contextmanager
def upload(backend: Backend, target: StoredFile, source: BinaryIO, progress: Progress | None) -> Iterator[Release]:
    """Yields the release with its digest and its upload's id. It must be committed within the context."""
    release = replace(target.release, upload=secrets.token_hex(8))
    digest = hashlib.sha256()

    def chunks() -> Iterator[bytes]:
        source.seek(0)
        for start in range(0, release.size, CHUNK_SIZE):
            wanted = min(CHUNK_SIZE, release.size - start)
            chunk = source.read(wanted)
            if len(chunk) != wanted:
                raise StoreError(
                    f"the file shrank from {release.size:,} bytes while it was being published. Nothing was changed"
                )
            hashed = hasher.submit(digest.update, chunk)  # On another core, while the backend writes it.
            yield chunk
            hashed.result()
            if progress:
                progress(start + wanted, release.size)

    with ThreadPoolExecutor(1) as hasher, backend.upload(StoredFile(target.series, release), chunks()):
        hasher.shutdown()
        yield replace(release, sha256=digest.hexdigest())


def read_checked(backend: Backend, file: StoredFile, progress: Progress | None = None) -> Iterator[bytes]:
    digest, done = hashlib.sha256(), 0
    for piece in backend.read(file):
        digest.update(piece)
        done += len(piece)
        yield piece
        if progress:
            progress(done, file.release.size)
    if digest.hexdigest() != file.release.sha256:
        raise DamagedError(backend.name, file.release, "its SHA-256 digest differs from the one that was published")


def verify(backend: Backend, file: StoredFile) -> None:
    for _ in read_checked(backend, file):
        pass


def find_same_bytes(backend: Backend, series: Series, stored: Release | None, source: BinaryIO) -> Release | None:
    """`stored`, if the store really holds the bytes of `source` under it."""
    if stored is None:
        return None
    digest = hashlib.sha256()
    source.seek(0)
    while piece := source.read(CHUNK_SIZE):
        digest.update(piece)
    if (source.tell(), digest.hexdigest()) != (stored.size, stored.sha256):
        return None
    try:
        verify(backend, StoredFile(series, stored))
    except DamagedError:
        return None
    return stored
