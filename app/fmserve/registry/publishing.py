"""Checked models into a store, and the live one back out."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fmserve.errors import ModelError, StoreError
from fmserve.files import Progress
from fmserve.models.model import Model
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, PublishResult, Release, Store, open_store


class NotActivatedError(StoreError):
    """A model was stored, but waits for a person to make it live."""

    def __init__(self, message: str, version: str) -> None:
        super().__init__(message)
        self.version = version

    def __reduce__(self) -> tuple[type["NotActivatedError"], tuple[str, str]]:
        return type(self), (str(self), self.version)  # Training jobs often publish from a process pool.


def publish(
    model: Model | str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    activate: bool = True,
    keep: int | None = None,
    progress: Progress | None = None,
) -> str:
    """Put a model, or a model file, in a folder or at a Redis URL, make it live, and return its version.

    Raises NotActivatedError if it was stored but not made live: a rollback holds the store, or its negative rate
    differs from the live model's.
    """
    with open_store(os.fspath(store)) as opened:
        checked = model if isinstance(model, Model) else Model.load(model)
        outcome = store_model(checked, opened, activate=activate, keep=keep, progress=progress)
    if outcome.refusal:
        raise NotActivatedError(outcome.refusal, outcome.version)
    return outcome.version


def store_model(
    model: Model,
    store: Store,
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
            keep=keep,
            progress=progress,
        )


def load_model(source: str | os.PathLike[str], name: str = DEFAULT_NAME) -> Model:
    """The model in a file, or the live one of this name in a store."""
    location = os.fspath(source)
    if "://" not in location and not Path(location).expanduser().is_dir():
        return Model.load(location)
    with open_store(location, "models", name) as store:
        if model := load_live(store):
            return model
        names = ", ".join(name for name, state in store.snapshot().models.items() if state.live) or "none"
        raise StoreError(f"{store.name} has no live model called {name}. It has: {names}")


def load_live(store: Store) -> Model | None:
    if (live := store.state().live) is None:
        return None
    with fetched(store, live) as file:
        return Model.map(file).checked()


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
