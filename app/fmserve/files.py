"""Reading and writing users' files."""

import bz2
import fcntl
import gzip
import io
import lzma
import os
import re
import secrets
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeAlias, cast

from fmserve.errors import InputError, faults_in

Progress = Callable[[int, int], None]  # Told how much is done, and out of how much.
Stage = Callable[[str], AbstractContextManager[Progress]]  # Watches one long step, given its title.
Stream: TypeAlias = "io.BufferedReader[Any]"

BLOCK_BYTES = 1 << 20
MAX_LINE_LENGTH = 4 << 20
# Each compression, by the bytes that it starts with.
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
    "deflate": rb"(?s)\x78\x9c(?!..\x00{4})",  # Not the length that a safetensors file starts with.
}
# Patterns for the files that mark a folder as a table which keeps its deleted and replaced rows.
HISTORY_MARKERS = {"_delta_log/*": "Delta Lake", ".hoodie/*": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_PARTIAL_FILES = ".*." + "[0-9a-f]" * 8 + ".partial"


def unwatched(done: int, total: int) -> None:
    """The progress of a job that nobody watches."""


def unwatched_stage(title: str) -> AbstractContextManager[Progress]:
    return nullcontext(unwatched)


def is_bookkeeping(name: str) -> bool:
    """Whether a name in a folder of parts is no part, as `_SUCCESS` and `.part-0.crc` are not. `_day=1` is one."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")


def refuse_table_with_history(location: str, marker: str) -> NoReturn:
    kind = HISTORY_MARKERS[marker]
    raise InputError(f"{location} holds a {kind} table, whose files have deleted rows too. Export it as Parquet")


def compression_of(start: bytes) -> str | None:
    """The name of the compression of a file that starts with these bytes."""
    return next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, start)), None)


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
    """Yield the file's bytes, decompressed. Faults raised meanwhile are put down to this file."""
    with faults_in(path), _WatchedFile(path, progress or unwatched) as file, io.BufferedReader(file, 1 << 16) as stream:
        if (compression := compression_of(stream.peek(16))) is None:
            yield stream
            return
        with io.BufferedReader(_decompressor(stream, compression), 1 << 16) as decompressed:
            try:
                yield decompressed
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                if getattr(error, "errno", None):  # The system's fault, not the data's.
                    raise
                cause = f"the {compression} data is cut short or damaged before byte {min(file.done, file.size)}"
                raise InputError(f"{cause}: {error}") from None


def _decompressor(stream: Stream, compression: str) -> Any:
    if compression in ("gzip", "bzip2", "xz"):
        return {"gzip": gzip, "bzip2": bz2, "xz": lzma}[compression].open(stream)
    try:
        import pyarrow
    except ImportError:
        raise InputError(f"it is compressed with {compression}. Decompress it, or install the `train` extra") from None
    return pyarrow.CompressedInputStream(stream, "gzip" if compression == "deflate" else compression)


def count_line_breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def blocks(stream: Stream, size: int = BLOCK_BYTES, newline: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, each with the number of its first. Only the last may lack a final line break.

    `newline` is as for `open`: by default, every line break becomes a line feed.
    """
    decoded = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape", newline=newline)
    start = 1
    try:
        while block := decoded.read(size):
            rest = decoded.readline(MAX_LINE_LENGTH)
            block += rest
            try:
                if not block.isascii():
                    block.encode()
            except UnicodeEncodeError as error:
                line = start + count_line_breaks(block[: error.start])
                raise InputError(f"line {line}: the text is not UTF-8. Save it in that encoding") from None
            following = start + count_line_breaks(block)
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
    """Whatever fails, `path` holds either what it held before or the whole new file.

    On Linux the file has no name until it is whole, so a killed process leaves nothing. Elsewhere it leaves a partial
    file, which the next save in that folder removes.
    """
    target = Path(path)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    sweep_abandoned(target.parent.glob(_PARTIAL_FILES), _delete_unless_empty)
    try:
        nameless = _open_nameless(target.parent)
        with nameless or partial.open("xb") as file:
            with suppress(OSError):  # Where there are no locks, nobody can take this file for abandoned either.
                fcntl.flock(file, fcntl.LOCK_EX)
            write(file)
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Only with a folder's descriptor does Python call linkat. An absolute path makes no use of it.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
            partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        partial.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _delete_unless_empty(path: Path, _: BinaryIO) -> None:
    if path.stat().st_size:  # A writer takes its lock before the first byte, so an empty file may still have one.
        path.unlink()


def sweep_abandoned(paths: Iterable[Path], handle: Callable[[Path, BinaryIO], None] | None = None) -> None:
    """Delete each file whose writer no longer holds its `flock`, or give it to `handle`, locked and open to write."""
    # Deleting takes only a shared lock, because NFS gives an exclusive one only to those who may write the file.
    mode, lock = ("r+b", fcntl.LOCK_EX) if handle else ("rb", fcntl.LOCK_SH)
    for path in paths:
        with suppress(OSError), path.open(mode) as file:
            fcntl.flock(file, lock | fcntl.LOCK_NB)
            if handle:
                handle(path, cast(BinaryIO, file))
            else:
                path.unlink()
