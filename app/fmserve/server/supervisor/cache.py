"""The server's private copies of what it serves.

Workers map a copy and never the store's own file: a write in place to a mapped file changes scores in silence, and
truncating one kills the process. The copy last served keeps a name, for a start while the store is down.
"""

import fcntl
import hashlib
import io
import os
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from fmserve.errors import InputError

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


@dataclass(eq=False)
class CachedFile:
    file: BinaryIO
    path: Path | None  # Until it is kept or closed.
    version: str = ""
    published_at: float = 0.0

    def close(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
        with suppress(OSError):  # On a full disk, closing tries again to write what is buffered.
            self.file.close()


class Cache:
    """Servers of one store may share a folder: each holds its own files open, and a name is only ever replaced.

    The cache owns every file that it hands out, and each stays open until `close_all_but` leaves it out.
    """

    def __init__(self, root: Path, key: str) -> None:
        self.folder = root / hashlib.sha256(key.encode()).hexdigest()[:16]
        self._open: list[CachedFile] = []
        try:
            self._make_folder()
        except OSError as error:
            raise InputError(
                f"cannot use the cache folder {root}: {error.strerror}. Choose one with --cache-dir"
            ) from None

    def new_copy(self) -> CachedFile:
        self._make_folder()
        self._clear_abandoned()
        descriptor, path = tempfile.mkstemp(_PARTIAL, dir=self.folder)
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # Tells other servers that its maker is alive.
        return self._own(CachedFile(_HugePageFile(descriptor), Path(path)))

    def nameless_copy(self) -> CachedFile:
        self._make_folder()
        with tempfile.TemporaryFile(dir=self.folder) as file:
            return self._own(CachedFile(_HugePageFile(os.dup(file.fileno())), None))

    def keep(self, copy: CachedFile, name: str) -> None:
        """Make a copy the last good one."""
        if copy.path:
            os.utime(copy.file.fileno(), (copy.published_at, copy.published_at))
            path, copy.path = copy.path, None
            path.replace(self.folder / name)

    def forget(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()

    def recall(self, name: str) -> CachedFile | None:
        try:
            file = (self.folder / name).open("rb")
        except OSError:
            return None
        return self._own(CachedFile(file, None, published_at=os.fstat(file.fileno()).st_mtime))

    def close_all_but(self, needed: Collection[CachedFile | None]) -> None:
        for copy in [copy for copy in self._open if copy not in needed]:
            self._open.remove(copy)
            copy.close()

    def _own(self, copy: CachedFile) -> CachedFile:
        self._open.append(copy)
        return copy

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        if self.folder.stat().st_uid != os.geteuid():
            raise PermissionError(1, f"{self.folder} belongs to another user")

    def _clear_abandoned(self) -> None:
        for path in self.folder.glob("*" + _PARTIAL):
            with suppress(OSError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
