"""Reading and writing users' files."""

import gzip
import io
import os
import secrets
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from fmserve.errors import InputError, faults_in

Progress = Callable[[int, int], None]  # Told how much is done, and out of how much.
Stage = Callable[[str], AbstractContextManager[Progress]]  # Watches one long step, given its title.
Stream: TypeAlias = "io.BufferedReader[Any]"

BLOCK_BYTES = 1 << 20
MAX_LINE_LENGTH = 4 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def unwatched(done: int, total: int) -> None:
    """The progress of a job that nobody watches."""


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GZIP_MAGIC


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
def opened(path: Path, progress: Progress | None = None) -> Iterator[Stream]:
    """Yield the file's bytes, unzipped. Faults raised meanwhile are put down to this file."""
    with faults_in(path), _WatchedFile(path, progress or unwatched) as file, io.BufferedReader(file, 1 << 16) as stream:
        try:
            if stream.peek(2).startswith(_GZIP_MAGIC):
                with io.BufferedReader(gzip.GzipFile(fileobj=stream), 1 << 16) as unzipped:
                    yield unzipped
            else:
                yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            offset = min(file.done, file.size)
            raise InputError(f"the gzip data is cut short or damaged before byte {offset}: {error}") from None


def blocks(stream: Stream) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, each with the number of its first. Only the last may lack a final line break."""
    decoded = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    start = 1
    try:
        while block := decoded.read(BLOCK_BYTES):
            rest = decoded.readline(MAX_LINE_LENGTH)
            block += rest
            try:
                block.encode()
            except UnicodeEncodeError as error:
                line = start + block.count("\n", 0, error.start)
                raise InputError(f"line {line}: the text is not UTF-8. Save it in that encoding") from None
            following = start + block.count("\n")
            if len(rest) == MAX_LINE_LENGTH:
                raise InputError(
                    f"line {following}: a line may hold at most {MAX_LINE_LENGTH:,} characters, "
                    f"and this one is past that limit of {MAX_LINE_LENGTH >> 20} MiB"
                )
            yield start, block
            start = following
    finally:
        if not stream.closed:
            decoded.detach()


def blocks_of_lines(path: Path, progress: Progress | None = None) -> Generator[dict[int, str], None, None]:
    """Yield the lines that are not blank, by their numbers, a block at a time. No block is empty."""
    with opened(path, progress) as stream:
        for start, block in blocks(stream):
            if lines := {number: line for number, line in enumerate(block.split("\n"), start) if line.strip()}:
                yield lines


def numbered_lines(path: Path, progress: Progress | None = None) -> Generator[tuple[int, str], None, None]:
    for lines in blocks_of_lines(path, progress):
        yield from lines.items()


def save_atomically(path: str | os.PathLike[str], write: Callable[[BinaryIO], None]) -> None:
    """Whatever fails, `path` holds either what it held before or the whole new file."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        partial.unlink(missing_ok=True)
