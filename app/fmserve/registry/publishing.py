"""Checked models into a store, and the live one back out."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, TypeVar

from fmserve.catalog.catalog import Catalog
from fmserve.errors import ModelError, StoreError
from fmserve.files import Progress
from fmserve.logger import logger
from fmserve.models.model import Model
from fmserve.registry.model_checks import why_incompatible
from fmserve.store import (
    DEFAULT_NAME,
    DEFAULT_STORE,
    DamagedError,
    PublishResult,
    Release,
    Snapshot,
    Store,
    open_store,
)

_Stored = TypeVar("_Stored", Model, Catalog)


class NotActivatedError(StoreError):
    """A model was stored, but waits for a person to make it live."""

    def __init__(self, message: str, version: str) -> None:
        super().__init__(message)
        self.version = version

    def __reduce__(self) -> tuple[type["NotActivatedError"], tuple[str, str]]:
        return type(self), (str(self), self.version)  # Training jobs often publish from a process pool.


class ModelGuard:
    """Checks that a model is compatible with whatever is live in a snapshot.

    A live file that cannot be read is reported to `warn` and does not stop the model, which may be the remedy.
    """

    def __init__(self, model: Model, store: Store, warn: Callable[[str], None]) -> None:
        self._model, self._store, self._warn = model, store, warn
        # Each is asked for again whenever a rival commits first, and may be large.
        self.load_live = lru_cache(1)(lambda release: load_release(Model, store, release))
        self._objection = lru_cache(1)(self._judge)

    def __call__(self, snapshot: Snapshot) -> str | None:
        return self._objection(snapshot.state(self._store.series).live, snapshot.catalogs.live)

    def _judge(self, live_release: Release | None, catalog_release: Release | None) -> str | None:
        live = catalog = None
        with self._unless_unreadable("model"):
            live = self.load_live(live_release) if live_release else None
        with self._unless_unreadable("catalog"):
            catalog = load_release(Catalog, self._store.of("catalogs"), catalog_release) if catalog_release else None
        return why_incompatible(self._model, live, catalog)

    @contextmanager
    def _unless_unreadable(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (DamagedError, ModelError) as error:
            self._warn(f"{self._model.version} was not checked against the live {kind}, which cannot be read: {error}")


def publish(
    model: Model | str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    name: str = DEFAULT_NAME,
    activate: bool = True,
    keep: int | None = None,
    progress: Progress | None = None,
) -> str:
    """Put a model, or a model file, in a store, make it live, and return its version.

    Raises NotActivatedError if it was stored but not made live, for one of the reasons in docs/stores.md.
    """
    with open_store(os.fspath(store), "models", name) as opened:
        checked = model if isinstance(model, Model) else load_model(model, name)
        guard = ModelGuard(checked, opened, logger.warning)
        outcome = store_model(checked, opened, guard, activate=activate, keep=keep, progress=progress)
    if outcome.refusal:
        raise NotActivatedError(outcome.refusal, outcome.version)
    return outcome.version


def store_model(
    model: Model,
    store: Store,
    guard: ModelGuard,
    *,
    activate: bool = True,
    gate_objection: str | None = None,
    keep: int | None = None,
    progress: Progress | None = None,
) -> PublishResult:
    with scratch_file() as file:
        model.write(file)
        file.flush()
        # A model's arrays are its file's or its caller's, and may have changed since it was checked. This copy cannot.
        try:
            Model.map(file).container.verify()
        except ModelError:
            raise ModelError(f"the weights of {model.version} changed after it was built or loaded") from None
        return store.publish(
            file,
            model.version,
            negative_rate=model.negative_rate,
            demo=model.demo,
            gate_objection=gate_objection,
            activate=activate,
            guard=guard,
            keep=keep,
            progress=progress,
        )


def load_model(source: str | os.PathLike[str], name: str = DEFAULT_NAME) -> Model:
    """The model in a file, on disk or in S3, or the live one of this name in a store."""
    location = os.fspath(source)
    if "://" not in location and not Path(location).expanduser().is_dir():
        return Model.load(location)
    if location.lower().startswith("s3://") and (model := _load_s3_object(location)):
        return model
    with open_store(location, "models", name) as store:
        if model := load_live(store):
            return model
        names = [other for other, state in store.snapshot().models.items() if state.live]
        if not names:
            raise StoreError(f"{store.name} is neither a model file nor a store with a live model")
        raise StoreError(f"{store.name} has no live model called {name}. It has: {', '.join(names)}")


def load_live(store: Store) -> Model | None:
    live = store.state().live
    return load_release(Model, store, live) if live else None


def load_release(kind: type[_Stored], store: Store, release: Release) -> _Stored:
    with fetched(store, release) as file:
        return kind.map(file).checked()


@contextmanager
def fetched(store: Store, release: Release) -> Iterator[BinaryIO]:
    """A private copy of a stored file, ready to be mapped."""
    with scratch_file() as file:
        store.fetch(release, file)
        file.flush()
        yield file


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise StoreError(f"cannot make a copy in the temporary folder (see TMPDIR): {error.strerror}") from None


def _load_s3_object(url: str) -> Model | None:
    from fmserve.store import s3_files

    if not s3_files.is_object(url):
        return None
    with tempfile.TemporaryDirectory() as folder, s3_files.download(url, Path(folder))[0].open("rb") as file:
        try:
            return Model.map(file).checked()
        except ModelError as error:
            raise ModelError(f"{url}: {error}") from None
