"""The files of a prediction log, in a folder or in S3, and the lines in them."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
import numpy as np

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.kernels.compiling import Bytes, WritableInts, kernel
from fmserve.kernels.intrinsics import match_64_bytes, trailing_zeros
from fmserve.prediction_files import (
    DAY_FOLDER,
    FINISHED,
    LAST_DELETION,
    UNFINISHED,
    Deletion,
    decompressed_pieces,
    finished_name,
    time_in_name,
    zstd,
)

if TYPE_CHECKING:
    from obstore import ObjectMeta

    from fmserve.store.s3_bucket import Bucket

_BLOCK_BYTES = 4 << 20
_LONGEST_LINE_BYTES = 128 << 20  # A request has 8 MiB at most, and a line of ads holds the fields of 10,000.
_CLOCK_SLACK_SECONDS = 60  # A file is named just after its first record, and a file server has a clock of its own.
_DAY_SECONDS = 86_400
_NEWLINE = ord("\n")


class DamagedFileError(InputError):
    pass


@dataclass(frozen=True, eq=False)
class LogFile:
    place: str  # What messages call it.
    size: int  # When it was listed. An unfinished file goes on growing.
    changed_at: float
    open: Callable[[], BinaryIO]  # Raises FileNotFoundError if it has been deleted.

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]

    @cached_property
    def time_bounds(self) -> tuple[float, float]:
        """Its records are between these times. They are infinite where its name and its age do not tell."""
        if (begun_at := time_in_name(self.name)) is None:
            return -math.inf, math.inf
        earliest = begun_at - _CLOCK_SLACK_SECONDS
        return earliest, self.changed_at + _CLOCK_SLACK_SECONDS if self.changed_at >= earliest else math.inf

    def damage(self, cause: object) -> DamagedFileError:
        return DamagedFileError(f"{self.place} is damaged: {cause}. Move it away to go on")

    def blocks(self) -> Generator[Texts, None, None]:
        """Its whole lines, a few megabytes at a time. Each reading gives the same blocks."""
        pending, whole_until = bytearray(), 0
        with self.open() as file:
            try:
                for piece, whole_until in decompressed_pieces(file, self.size):  # noqa: B007
                    pending += piece
                    if len(pending) >= _BLOCK_BYTES and b"\n" in piece:
                        lines = _lines(pending)
                        pending = pending[lines.offsets[-1] :]
                        yield lines
                    elif len(pending) > _LONGEST_LINE_BYTES:
                        raise self.damage(f"it has a line of over {_LONGEST_LINE_BYTES >> 20} MiB")
            except zstd.ZstdError as error:
                raise self.damage(f"after byte {whole_until:,}, {error}") from None
        if whole_until == self.size and not pending.endswith(b"\n") and pending:
            pending += b"\n"
        elif whole_until < self.size and fnmatchcase(self.name, FINISHED):
            raise DamagedFileError(
                f"{self.place} is cut short after byte {whole_until:,}. Copy it again, or move it away to go on"
            )
        if (lines := _lines(pending)).count:
            yield lines


def _lines(content: bytearray) -> Texts:
    data, room = np.frombuffer(content, np.uint8), np.empty(len(content) + 1, np.int32)
    offsets = room[: _find_lines(data, room) + 1].astype(np.int64)
    return Texts(data[: offsets[-1]], offsets)


@kernel
def _find_lines(data: Bytes, offsets: WritableInts) -> int:
    """Returns how many there are. Line i is from `offsets[i]` to `offsets[i + 1]`, with its line feed."""
    offsets[0] = count = at = 0
    while at < len(data):
        found = match_64_bytes(data, at, _NEWLINE, _NEWLINE) if at + 64 <= len(data) else int(data[at] == _NEWLINE)
        while found:
            count += 1
            offsets[count], found = at + trailing_zeros(found) + 1, found & found - 1
        at += 64 if at + 64 <= len(data) else 1
    return count


def list_log(location: str, since: float, scratch: Path) -> tuple[list[LogFile], list[Deletion]]:
    """The files, with those of subfolders, and what each folder's size limit deleted last.

    Files from well before `since` may be left out. Objects of S3 are copied to `scratch` when they are first opened.
    """
    deletions: list[Deletion] = []
    if location.startswith("s3://"):
        from fmserve.store.s3_bucket import Bucket

        bucket = Bucket(location)
        files = list(_files_in_bucket(bucket, bucket.key, since, scratch))
    else:
        files, deletions = _list_folder(Path(location))
    # A file that was copied twice is read once. The larger copy is the later one.
    largest = {finished_name(file.name): file for file in sorted(files, key=lambda file: file.size)}
    return sorted(largest.values(), key=lambda file: (file.time_bounds[0], finished_name(file.name))), deletions


def _list_folder(folder: Path) -> tuple[list[LogFile], list[Deletion]]:
    if not folder.is_dir():
        raise InputError(f"{folder}: expected the folder that `fmserve serve --log-dir` writes to")

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    files, deletions = [], []
    # The unfinished files are listed first, so that one which is finished meanwhile is seen at least once.
    for form in (UNFINISHED, FINISHED):
        for parent, _, names in os.walk(folder, onerror=refuse):
            for path in (Path(parent, name) for name in names if fnmatchcase(name, form)):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append(LogFile(str(path), status.st_size, status.st_mtime, partial(_open_on_disk, path)))
            if form == FINISHED and LAST_DELETION in names:
                with suppress(FileNotFoundError, msgspec.DecodeError):
                    deletions.append(msgspec.json.decode(Path(parent, LAST_DELETION).read_bytes(), type=Deletion))
    return files, deletions


def _open_on_disk(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:  # It may have been finished since it was listed.
        return path.with_name(finished_name(path.name)).open("rb")


def _files_in_bucket(bucket: "Bucket", prefix: str, since: float, scratch: Path) -> Iterator[LogFile]:
    with bucket.talking():
        listing = bucket.client.list_with_delimiter(prefix or None)
    for found in listing["objects"]:
        if fnmatchcase(found["path"].rpartition("/")[2], FINISHED):
            opener = partial(_open_in_bucket, bucket, found, scratch)
            place = f"s3://{bucket.name}/{found['path']}"
            yield LogFile(place, found["size"], found["last_modified"].timestamp(), opener)
    for folder in listing["common_prefixes"]:
        if not _is_day_before(folder.rpartition("/")[2], since):
            yield from _files_in_bucket(bucket, folder, since, scratch)


def _is_day_before(folder: str, since: float) -> bool:
    """A file that was begun on one day may end on the next."""
    try:
        return datetime.strptime(folder, DAY_FOLDER).replace(tzinfo=UTC).timestamp() + 2 * _DAY_SECONDS < since
    except ValueError:
        return False


def _open_in_bucket(bucket: "Bucket", found: "ObjectMeta", scratch: Path) -> BinaryIO:
    if not (copy := scratch / found["path"].rpartition("/")[2]).exists():
        with copy.open("wb") as file, bucket.talking():
            file.writelines(bucket.read_in_parts(found["path"], found["size"], found["e_tag"]))
    return copy.open("rb")
