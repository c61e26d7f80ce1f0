"""A section in a folder. Writers take turns under a lock and change things by renaming, so readers need no lock."""

import fcntl
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import index
from fmserve.store.backend import CHUNK_SIZE, DamagedError, FinishedUpload, Section
from fmserve.store.index import VERSION_PATTERN, Release, State

LOCK_PATIENCE_SECONDS = 60


class FolderBackend:
    default_keep = 24

    def __init__(self, root: Path, section: Section) -> None:
        root = root.expanduser()
        self.name = str(root)
        # Links are left unresolved: one that is later pointed elsewhere is still the same store to its servers.
        self.identity = os.path.abspath(root)  # noqa: PTH100
        self._section = root.absolute() / section
        self._files = self._section / "versions"
        self._index = self._section / "index.json"
        self._spare = self._section / "index.spare.json"

    def read_index(self, *, spare: bool = False) -> bytes | None:
        with self._reading(), suppress(FileNotFoundError):
            return (self._spare if spare else self._index).read_bytes()
        return None

    def read(self, release: Release) -> Iterator[bytes]:
        with self._reading(release), self._path(release).open("rb") as file:
            self._check_size(release, os.fstat(file.fileno()).st_size)
            while piece := file.read(CHUNK_SIZE):
                yield piece

    def fingerprint(self, release: Release) -> str:
        with self._reading(release):
            status = self._path(release).stat()
        self._check_size(release, status.st_size)
        return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    @contextmanager
    def upload(self, chunks: Iterable[bytes], size: int) -> Iterator[str]:
        with self._writing(), ExitStack() as cleanup:
            self._files.mkdir(parents=True, exist_ok=True)
            with self._locked():
                self._clear_abandoned_uploads()
                file = cleanup.enter_context(self._new_upload())
            _write_through(file, chunks)
            yield file.name

    def commit(self, expected: bytes | None, old: State, new: State, arrival: FinishedUpload | None) -> bool:
        with self._writing(), self._locked():
            if self.read_index() != expected:
                return False
            # All that takes space is written before the first rename, so a full disk changes nothing.
            with self._new_upload() as main, self._new_upload() as spare:
                for file in main, spare:
                    _write_through(file, [index.encode(new)])
                if arrival:
                    Path(arrival.upload).replace(self._path(arrival.release))
                    _sync_folder(self._files)
                Path(main.name).replace(self._index)
                Path(spare.name).replace(self._spare)
                _sync_folder(self._section)
            self._clear_files_outside(new)
            self._clear_abandoned_uploads()
        return True

    def close(self) -> None:
        """Nothing stays open between calls."""

    def _path(self, release: Release) -> Path:
        return self._files / f"{release.version}.fm"

    def _check_size(self, release: Release, size: int) -> None:
        if size != release.size:
            fault = "truncated" if size < release.size else "too long"
            raise DamagedError(self.name, release, f"its file is {fault}, {size:,} bytes in place of {release.size:,}")

    @contextmanager
    def _new_upload(self) -> Iterator[BinaryIO]:
        """A file that is locked for as long as its writer lives. Made under `_locked`, as it starts unlocked."""
        path = self._files / f"{secrets.token_hex(8)}.upload"
        with path.open("xb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield file
            finally:
                path.unlink(missing_ok=True)

    def _clear_abandoned_uploads(self) -> None:
        for path in self._files.glob("*.upload"):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()

    def _clear_files_outside(self, state: State) -> None:
        for path in self._files.glob("*.fm"):
            if re.fullmatch(VERSION_PATTERN, path.stem) and not state.get(path.stem):
                with suppress(OSError):  # The change is made by now, and the next one tries again.
                    path.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The kernel drops the lock of a writer that dies, so none is ever left behind."""
        deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
        with (self._section / "index.lock").open("ab") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise StoreError(f"{self.name}: another process has held {lock.name} for {LOCK_PATIENCE_SECONDS} s")
                time.sleep(0.01)
            yield

    @contextmanager
    def _reading(self, release: Release | None = None) -> Iterator[None]:
        try:
            yield
        except NotADirectoryError:
            raise StoreError(f"{self.name} cannot be a store: a file stands where a folder is needed") from None
        except OSError as error:
            if release and isinstance(error, FileNotFoundError):
                raise DamagedError(self.name, release, "its file is missing") from None
            raise StoreUnreachableError(f"cannot read {error.filename or self.name}: {error.strerror}") from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot write to {self.name}: {error.strerror or error}") from None


def _write_through(file: BinaryIO, chunks: Iterable[bytes]) -> None:
    file.writelines(chunks)
    file.flush()
    os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
