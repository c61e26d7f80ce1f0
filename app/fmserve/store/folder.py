"""A store in a folder. Writers take turns under a lock and change things by renaming, so readers need no lock."""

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
from fmserve.files import sweep_abandoned
from fmserve.store import index
from fmserve.store.backend import CHUNK_SIZE, Commit, DamagedError, check_size
from fmserve.store.index import SERIES_PATTERN, VERSION_PATTERN, Release, Section, Series, Snapshot, StoredFile

LOCK_PATIENCE_SECONDS = 60


class FolderBackend:
    default_keep = 24
    poll_seconds = 0.25

    def __init__(self, root: Path) -> None:
        root = root.expanduser()
        self.name = str(root)
        # Links are left unresolved: one that is later pointed elsewhere is still the same store to its servers.
        self.identity = os.path.abspath(root)  # noqa: PTH100
        self._root = root.absolute()

    def read_index(self, section: Section = "models", *, spare: bool = False) -> bytes | None:
        with self._reading(), suppress(FileNotFoundError):
            return self._index_path(section, spare).read_bytes()
        return None

    def has_vanished(self) -> bool:
        with self._reading():  # A volume that is unmounted leaves an empty folder behind.
            return not any((self._root / section).exists() for section in ("models", "catalogs"))

    def why_stale(self) -> None:
        """A folder has no replicas."""

    def read(self, file: StoredFile) -> Iterator[bytes]:
        with self._reading(file.release), self._path(file).open("rb") as opened:
            check_size(self.name, file.release, os.fstat(opened.fileno()).st_size)
            while piece := opened.read(CHUNK_SIZE):
                yield piece

    def fingerprint(self, file: StoredFile) -> str:
        with self._reading(file.release):
            status = self._path(file).stat()
        check_size(self.name, file.release, status.st_size)
        return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    def list_files(self) -> list[StoredFile]:
        files = []
        for path in self._own_files(".fm"):
            with self._reading(), suppress(FileNotFoundError):  # A rival may just have cleared it.
                status = path.stat()
                release = Release(path.stem, status.st_size, "", round(status.st_mtime, 3))
                files.append(StoredFile(Series.at(path.parts[-3]), release))
        return files

    @contextmanager
    def upload(self, file: StoredFile, chunks: Iterable[bytes]) -> Iterator[None]:
        with self._writing(), ExitStack() as cleanup:
            with self._locked():
                sweep_abandoned(self._own_files(".upload"))
                opened = cleanup.enter_context(_new_upload(self._upload_path(file)))
            _write_through(opened, chunks)
            yield

    def commit(self, commit: Commit) -> bool:
        with self._writing(), self._locked(), ExitStack() as cleanup:
            if self.read_index() != commit.expected:
                return False
            # All that takes space is written before the first rename, so a full disk changes nothing.
            renames = [(self._upload_path(commit.arrival), self._path(commit.arrival))] if commit.arrival else []
            for target in (self._index_path("models", spare) for spare in (False, True)):
                source = target.parent / "versions" / f"{secrets.token_hex(8)}.upload"
                _write_through(cleanup.enter_context(_new_upload(source)), [index.encode(commit.new)])
                renames.append((source, target))
            for source, target in renames:
                source.replace(target)
                _sync_folder(target.parent)
            self._clear_files_outside(commit.new)
            sweep_abandoned(self._own_files(".upload"))
        return True

    def close(self) -> None:
        """Nothing stays open between calls."""

    def _index_path(self, section: Section, spare: bool) -> Path:
        return self._root / section / ("index.spare.json" if spare else "index.json")

    def _path(self, file: StoredFile) -> Path:
        return self._root / file.series.path / "versions" / f"{file.release.version}.fm"

    def _upload_path(self, file: StoredFile) -> Path:
        return self._path(file).with_name(f"{file.release.upload}.upload")

    def _own_files(self, suffix: str) -> list[Path]:
        """Never a user's own files, which may lie in the same folder."""
        return [
            path
            for path in self._root.glob(f"*/versions/*{suffix}")
            if re.fullmatch(SERIES_PATTERN, path.parts[-3]) and re.fullmatch(VERSION_PATTERN, path.stem)
        ]

    def _clear_files_outside(self, snapshot: Snapshot) -> None:
        unlisted = set(self._own_files(".fm")) - set(map(self._path, snapshot.files()))
        for path in unlisted | {self._index_path("catalogs", spare) for spare in (False, True)}:
            with suppress(OSError):  # The change is made by now, and the next one tries again.
                path.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The kernel drops the lock of a writer that dies, so none is ever left behind."""
        deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
        (self._root / "models").mkdir(parents=True, exist_ok=True)
        with (self._root / "models" / "index.lock").open("ab") as lock:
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


@contextmanager
def _new_upload(path: Path) -> Iterator[BinaryIO]:
    """A file that is locked for as long as its writer lives. Made under the store's lock, as it starts unlocked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
        finally:
            path.unlink(missing_ok=True)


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
