"""The log's folder, which any number of workers and servers may share. Everything here waits for the disk."""

import fcntl
import os
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from fmserve.errors import InputError
from fmserve.files import save_atomically, sweep_abandoned
from fmserve.prediction_files import (
    FINISHED,
    LAST_DELETION,
    TIME_IN_NAME,
    UNFINISHED,
    Deletion,
    decompressed_pieces,
    finished_name,
    zstd,
)

# A file is locked just after it is made, so a younger one that is empty and not locked may still have a living writer.
_ABANDONED_AFTER_SECONDS = 2
_CACHED_BYTES = 4 << 20


def prepare_folder(folder: Path) -> None:
    """Fail at the start, and not with the first record."""
    try:
        OpenFile(folder).finish()
    except OSError as error:
        raise InputError(f"cannot write the prediction log to {folder}: {error.strerror}. See --log-dir") from None


class OpenFile:
    """Hidden until it is finished, and locked for as long as its writer lives."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        stem = f"{datetime.now(UTC):{TIME_IN_NAME}}-{secrets.token_hex(6)}"
        self._path = folder / UNFINISHED.replace("*", stem)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self.size = 0  # Of its whole frames.
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except OSError:
            self.finish()
            raise

    def append(self, frame: bytes) -> None:
        written = 0
        while written < len(frame):
            written += os.pwrite(self._descriptor, memoryview(frame)[written:], self.size + written)
        self.size += written
        # Left in the page cache, the log would push the mapped models out of it.
        if self.size % _CACHED_BYTES < written and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> None:
        try:
            _finish(self._path, self._descriptor, self.size)
        finally:
            os.close(self._descriptor)


def finish_abandoned(folder: Path) -> None:
    """Keep all the whole frames of writers that were killed."""

    def finish(path: Path, file: BinaryIO) -> None:
        status, whole = path.stat(), 0
        if status.st_size or time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
            with suppress(zstd.ZstdError):  # A machine that lost its power may leave any bytes at the end.
                for _, end in decompressed_pieces(file, status.st_size):
                    whole = end
            _finish(path, file.fileno(), whole)

    sweep_abandoned(folder.glob(UNFINISHED), finish)


def delete_oldest(folder: Path, most_bytes: int) -> list[float]:
    """Keep what the folder really holds within the limit. Returns the age of each file that it deleted, in seconds."""
    room, changed_at = most_bytes, []
    for form in (UNFINISHED, FINISHED):
        for path in sorted(folder.glob(form), reverse=True):  # A name starts with its time.
            with suppress(FileNotFoundError):  # Another worker, or whatever ships the files, came first.
                status = path.stat()
                room -= status.st_size
                if room < 0 and form == FINISHED:
                    path.unlink()
                    changed_at.append(status.st_mtime)
    now = time.time()
    if changed_at:  # `join` must know if requests are gone whose clicks could still come.
        save_atomically(folder / LAST_DELETION, partial(_write_deletion, Deletion(max(changed_at), now)))
    return [now - moment for moment in changed_at]


def _write_deletion(deletion: Deletion, file: BinaryIO) -> None:
    os.fchmod(file.fileno(), 0o600)
    file.write(msgspec.json.encode(deletion))


def _finish(path: Path, descriptor: int, size: int) -> None:
    if size == 0:
        path.unlink()
        return
    os.ftruncate(descriptor, size)
    os.fsync(descriptor)
    path.rename(path.with_name(finished_name(path.name)))
