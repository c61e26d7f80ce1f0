"""Opening a user's file, gzipped or not, so that every fault met while reading it names the file."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from fmserve.errors import InputError, faults_in

Progress = Callable[[int, int], None]
Stage = Callable[[str], AbstractContextManager[Progress]]  # watches one long step, given its title
Stream: TypeAlias = "io.BufferedReader[Any]"

BLOCK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def unwatched(done: int, total: int) -> None:
    """The progress of a job that nobody watches."""


def quote(text: str) -> str:
    """A user's text, made short and harmless enough for a message."""
    return repr(text[:60]) + ("…" if len(text) > 60 else "")


class _WatchedFile(io.FileIO):
    def __init__(self, path: Path, progress: Progress) -> None:
        super().__init__(str(path))
        self.progress = progress
        self.size = os.fstat(self.fileno()).st_size
        self.done = 0

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer) or 0
        self.done += count
        self.progress(min(self.done, self.size), self.size)
        return count


@contextmanager
def opened(path: Path, progress: Progress = unwatched) -> Iterator[Stream]:
    """Yield the file's bytes, unzipped. Faults raised meanwhile are put down to this file."""
    with faults_in(path), _WatchedFile(path, progress) as file, io.BufferedReader(file, 1 << 16) as stream:
        try:
            if stream.peek(2).startswith(_GZIP_MAGIC):
                with io.BufferedReader(gzip.GzipFile(fileobj=stream), 1 << 16) as unzipped:
                    yield unzipped
            else:
                yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            offset = min(file.done, file.size)
            raise InputError(f"the gzip data is cut short or damaged before byte {offset}: {error}") from None
