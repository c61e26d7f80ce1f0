"""A file's bytes, unpacked if gzipped, and its lines."""

import codecs
import gzip
import io
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from fmserve.errors import InputError
from fmserve.tables.table import Progress

# Also the limit on the length of a row.
BLOCK_BYTES = 4 << 20


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The content, and the file under it, whose position tells the progress."""
    with path.open("rb") as file:
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzipped(path) else file, file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path}: the gzip file is cut short or damaged: {error}") from None


def check_utf8(path: Path) -> None:
    try:
        with open_bytes(path) as (content, _):
            deque(codecs.iterdecode(iter(lambda: content.read(1 << 16), b""), "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        deque(numbered_lines(path), maxlen=0)  # Slower, but it names the line.


def numbered_lines(path: Path, progress: Progress | None = None) -> Generator[tuple[int, str], None, None]:
    """Each line that is not blank, without its end, and its number."""
    size = path.stat().st_size
    with (
        open_bytes(path) as (content, file),
        io.TextIOWrapper(content, encoding="utf-8-sig", errors="surrogateescape") as text,
    ):
        for number, line in enumerate(iter(lambda: text.readline(BLOCK_BYTES), ""), 1):
            if len(line) == BLOCK_BYTES:
                raise InputError(f"{path}, line {number}: a row is longer than the limit of {BLOCK_BYTES >> 20} MiB")
            try:
                line.encode()
            except UnicodeEncodeError:
                raise InputError(f"{path}, line {number}: the text is not UTF-8. Save it in that encoding") from None
            if not line.isspace():
                yield number, line.removesuffix("\n")
            if progress and number % 1024 == 0:
                progress(file.tell(), size)
    if progress:
        progress(size, size)


def blocks_of_lines(path: Path, progress: Progress | None = None) -> Iterator[tuple[list[int], list[str]]]:
    numbers, lines, length = [], [], 0
    for number, line in numbered_lines(path, progress):
        numbers.append(number)
        lines.append(line)
        length += len(line)
        if length >= BLOCK_BYTES:
            yield numbers, lines
            numbers, lines, length = [], [], 0
    if lines:
        yield numbers, lines
