"""The folder for the server's private copies of what it serves.

Workers map a copy and never the store's own file: a write in place to a mapped file changes scores in silence, and
truncating one kills the process. Copies keep a name, for a start while the store is down.
"""

import fcntl
import hashlib
import io
import os
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fmserve.errors import InputError
from fmserve.files import sweep_abandoned

_PARTIAL = ".partial"
_HUGE_PAGE = 2 << 20


class _HugePageFile(io.BufferedRandom):
    """Writes in whole, aligned huge pages. Linux can then cache and map them as such, and lookups miss the TLB less."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(io.FileIO(descriptor, "r+"), _HUGE_PAGE)

    def write(self, data: Any) -> int:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else memoryview(b"")
        while rest:
            rest = rest[super().write(rest[: _HUGE_PAGE - self.tell() % _HUGE_PAGE]) :]
        return view.nbytes


class Cache:
    """Servers of one store may share a folder: each holds its own files open, and a name is only ever replaced.

    Whoever is given a file closes it.
    """

    def __init__(self, root: Path, key: str) -> None:
        self.folder = root / hashlib.sha256(key.encode()).hexdigest()[:16]
        self._making = threading.Lock()  # A partial file looks abandoned until it is locked.
        try:
            self._make_folder()
        except OSError as error:
            raise InputError(
                f"cannot use the cache folder {root}: {error.strerror}. Choose one with --cache-dir"
            ) from None

    @contextmanager
    def new_file(self, name: str | None = None) -> Iterator[BinaryIO]:
        """If the block succeeds, the file stays open and takes the name. If it fails, nothing is left."""
        with self._making:
            self._make_folder()
            sweep_abandoned(self.folder.glob("*" + _PARTIAL))
            descriptor, path = tempfile.mkstemp(_PARTIAL, dir=self.folder)
            file = _HugePageFile(descriptor)
            with suppress(OSError):  # Where nothing can be locked, nothing is cleared either.
                fcntl.flock(file, fcntl.LOCK_EX)  # Tells other servers that its maker is alive.
        try:
            yield file
            file.flush()
            if name:
                with suppress(FileNotFoundError):  # The folder may be deleted at any time.
                    Path(path).replace(self.folder / name)
        except BaseException:
            with suppress(OSError):  # On a full disk, closing tries again to write what is buffered.
                file.close()
            raise
        finally:
            Path(path).unlink(missing_ok=True)

    def open(self, name: str) -> BinaryIO:
        return (self.folder / name).open("rb")

    def keep_only(self, names: Collection[str]) -> None:
        for path in self.folder.glob("*"):
            if path.name not in names and path.suffix != _PARTIAL:
                with suppress(OSError):
                    path.unlink()

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        if (owner := self.folder.stat().st_uid) == os.geteuid():
            return
        with tempfile.TemporaryFile(dir=self.folder) as ours:  # Some volumes give every file an owner of their own.
            if os.fstat(ours.fileno()).st_uid != owner:
                raise PermissionError(1, f"{self.folder} belongs to another user")
