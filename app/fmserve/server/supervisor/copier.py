"""The slow steps: a checked copy of a stored file, a look at the stored file again, and the table of a catalog."""

import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.paused_list import PausedList
from fmserve.errors import FmserveError, InputError, ModelError, StoreError, StoreUnreachableError
from fmserve.logger import logger
from fmserve.models.model import Model
from fmserve.ranking.ad_table import build_table
from fmserve.registry.selection import FileKey, Need
from fmserve.server.supervisor.cache import Cache
from fmserve.store import DamagedError, Release, Store


class Copy(NamedTuple):
    file: BinaryIO
    fingerprint: str | None = None  # Of the stored bytes, when they were last known to be sound.

    def close(self) -> None:
        with suppress(OSError):  # Nothing in it is needed any more.
            self.file.close()


class FileFault(NamedTuple):
    cause: str
    is_unreachable: bool = False
    is_final: bool = False  # Another try would fail alike.
    is_damaged: bool = False  # The stored bytes are not those that were published.


class AbandonedError(FmserveError):
    """Nothing needs the file any more."""


class _Destination:
    """What a store writes a download to. It ends the download once that is abandoned."""

    def __init__(self, file: BinaryIO, abandoned: threading.Event) -> None:
        self._file, self._abandoned = file, abandoned

    def write(self, data: bytes) -> int:
        if self._abandoned.is_set():
            raise AbandonedError
        return self._file.write(data)


def cached_name(key: FileKey) -> str:
    """Tables have none: they are built afresh at each start."""
    return f"{key.version}.{key.kind}"


class Copier:
    """Any number of threads may use it. Each step raises an error if it fails, and `attempt` puts that into words."""

    def __init__(self, cache: Cache, store_of: Callable[[Need], Store]) -> None:
        self._cache, self._store_of = cache, store_of

    def attempt(self, key: FileKey, step: Callable[[], Copy]) -> Copy | FileFault:
        """The error itself goes no further, since its frames would keep a refused file mapped."""
        is_table = key.kind == "table"
        kind = "the list of paused ads" if key.paused else key.kind
        what = f"the table of catalog {key.catalog}" if is_table else f"{kind} {key.version}"
        try:
            return step()
        except DamagedError as error:
            return FileFault(str(error), is_damaged=True)
        except StoreError as error:
            return FileFault(str(error), is_unreachable=isinstance(error, StoreUnreachableError))
        except OSError as error:
            return FileFault(
                f"cannot {'write' if is_table else 'copy'} {what} to {self._cache.folder}: {error.strerror}"
            )
        except FmserveError as error:
            if is_table:
                return FileFault(f"catalog {key.catalog} does not suit model {key.model}: {error}", is_final=True)
            return FileFault(f"{what} was refused: {error}")
        except Exception as error:
            logger.exception("loading %s failed", what)
            return FileFault(f"loading {what} failed with {type(error).__name__}")

    def copy(self, need: Need, abandoned: threading.Event) -> Copy:
        """From the cache if it has a sound one, and otherwise from the store."""
        assert need.release
        with suppress(ModelError, OSError), self._cache.open(cached_name(need.key)) as cached:
            _check(need.key, cached)
            return Copy(os.fdopen(os.dup(cached.fileno()), "rb"))
        store = self._store_of(need)
        fingerprint = store.fingerprint(need.release)
        with self._cache.new_file(cached_name(need.key)) as file:
            store.fetch(need.release, cast(BinaryIO, _Destination(file, abandoned)))
            file.flush()
            _check(need.key, file)
            if abandoned.is_set():
                raise AbandonedError
        return Copy(file, fingerprint)

    def inspect(self, need: Need, copy: Copy, abandoned: threading.Event) -> Copy:
        """This server has the file, but the next to start will need it, so damage in the store is worth reporting."""
        assert need.release
        store = self._store_of(need)
        fingerprint = store.fingerprint(need.release)
        if copy.fingerprint != fingerprint:  # So also for a copy from the cache, which says nothing of the store.
            with Path(os.devnull).open("wb") as nowhere:
                store.fetch(need.release, cast(BinaryIO, _Destination(nowhere, abandoned)))
        return Copy(copy.file, fingerprint)

    def table(self, model: BinaryIO, catalog: BinaryIO) -> Copy:
        """Raises InputError if the catalog does not suit the model."""
        table = build_table(Model.map(model), Catalog.map(catalog))
        with self._cache.new_file() as file:
            table.write(file)
        return Copy(file)


def copy_model_file(path: Path, pin: str | None, cache: Cache) -> tuple[Release, Copy]:
    """For a server that is given one file in place of a store."""
    with path.open("rb") as source, cache.new_file() as file:
        shutil.copyfileobj(source, file, 1 << 20)
        file.flush()
        try:
            version = Model.map(file).checked().version
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        if pin and not version.startswith(pin):
            raise InputError(f"{path} holds version {version}, not the pinned {pin!r}")
    return Release(version, file.tell(), "", path.stat().st_mtime), Copy(file)


def _check(key: FileKey, file: BinaryIO) -> None:
    version = (Model if key.model else Catalog if key.catalog else PausedList).map(file).checked().version
    if version not in key:
        raise ModelError(f"its file holds version {version}")
