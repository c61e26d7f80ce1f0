"""Checked models into a store, and the live one back out."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar, cast

from fmserve.catalog.catalog import Catalog
from fmserve.errors import InputError, ModelError, StoreError, StoreUnreachableError
from fmserve.extras import require_train_extra
from fmserve.files import Progress
from fmserve.logger import logger
from fmserve.models.model import Model
from fmserve.registry.model_checks import why_descends_from_rollback, why_incompatible, why_outdated, why_shifted
from fmserve.store import (
    DEFAULT_NAME,
    DEFAULT_STORE,
    DamagedError,
    PublishResult,
    Release,
    ReleaseFacts,
    Snapshot,
    State,
    Store,
    open_store,
)
from fmserve.store.learning import LATEST_TIME
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT, shift_limit
from fmserve.training.history import History

if TYPE_CHECKING:
    from fmserve.tables import Source

_Stored = TypeVar("_Stored", Model, Catalog)


_Loader = Callable[[Release], Model]


class _PrivateCopy(Model):
    """Mapped from a file that has no name. Unlike a user's file or arrays, it cannot change after it is checked."""


class NotActivatedError(StoreError):
    """A model was stored, but waits for a person to make it live."""

    def __init__(self, message: str, version: str) -> None:
        super().__init__(message)
        self.version = version

    def __reduce__(self) -> tuple[type["NotActivatedError"], tuple[str, str]]:
        return type(self), (str(self), self.version)  # Training jobs often publish from a process pool.


class ModelGuard:
    """Checks that a model may take traffic from whatever is live in a snapshot.

    A live file that cannot be read is reported to `warn` and does not stop the model, which may be the remedy.
    """

    def __init__(
        self, model: Model, store: Store, warn: Callable[[str], None], load_live: _Loader | None = None
    ) -> None:
        self._model, self._store, self._warn = model, store, warn
        # Each is asked for again whenever a rival commits first, and may be large.
        self.load_live = load_live or _caching_loader(store)
        self._rivals = lru_cache(1)(self._load_rivals)

    def objection(self, snapshot: Snapshot, max_shift: float | None, *, is_for_trial: bool = False) -> str | None:
        """A person may give an earlier version a trial, to measure how it compares."""
        new, state = self._model, snapshot.state(self._store.series)
        live, catalog = self._rivals(state.live, snapshot.catalogs.live)
        return (
            why_incompatible(new, live, catalog)
            or why_descends_from_rollback(new, live, state.rolled_back)
            or (None if is_for_trial else why_outdated(new, live, state.rolled_back))
            or why_shifted(new, live, max_shift)
        )

    def _load_rivals(self, model: Release | None, ads: Release | None) -> tuple[Model | None, Catalog | None]:
        live = catalog = None
        with self._unless_unreadable("model"):
            live = self.load_live(model) if model else None
        with self._unless_unreadable("catalog"):
            catalog = load_release(Catalog, self._store.of("catalogs"), ads) if ads else None
        return live, catalog

    @contextmanager
    def _unless_unreadable(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (DamagedError, ModelError) as error:
            self._warn(f"{self._model.version} was not checked against the live {kind}, which cannot be read: {error}")


@dataclass(frozen=True)
class PublishChecks:
    """The options of `publish` that say how a model is to be judged."""

    gate: "Source | None" = None
    gate_negative_rate: float | None = None
    label: str | None = None
    columns: Sequence[str] | None = None
    max_shift: float = DEFAULT_MAX_SHIFT
    accept_shift: bool = False

    def __post_init__(self) -> None:
        shift_limit(self.max_shift, self.accept_shift)
        if self.gate is not None:
            require_train_extra("--gate")
        elif self.gate_negative_rate is not None:
            raise InputError("--gate-negative-rate describes the log of --gate, which is not given")


def publish(
    model: Model | str | Path,
    store: str | Path = DEFAULT_STORE,
    *,
    name: str = DEFAULT_NAME,
    activate: bool = True,
    keep: int | None = None,
    gate: "Source | None" = None,
    gate_negative_rate: float | None = None,
    label: str | None = None,
    columns: Sequence[str] | None = None,
    max_shift: float = DEFAULT_MAX_SHIFT,
    accept_shift: bool = False,
    progress: Progress | None = None,
) -> str:
    """Put a model, or a model file, in a store, make it live, and return its version. `gate` is a log or a data frame.

    Raises NotActivatedError if it was stored but not made live, for one of the reasons in docs/stores.md.
    """
    checks = PublishChecks(gate, gate_negative_rate, label, columns, max_shift, accept_shift)
    with open_store(os.fspath(store), "models", name) as opened:
        checked, guard = load_for_publishing(model, opened, logger.warning, activate=activate)
        verdict = judge(checked, opened, guard, checks, logger.info)
        outcome = store_model(checked, opened, guard, verdict, activate=activate, keep=keep, progress=progress)
    if outcome.refusal:
        raise NotActivatedError(outcome.refusal, outcome.version)
    return outcome.version


def load_for_publishing(
    source: Model | str | Path, store: Store, warn: Callable[[str], None], *, activate: bool
) -> tuple[Model, ModelGuard]:
    """The checked model and its guard. The live model, which the guard will need, is read on another core meanwhile."""
    original, load_live = source if isinstance(source, Model) else _map_model(source, store), _caching_loader(store)

    def read_ahead() -> None:
        if activate and (live := store.state().live) and live.version != original.version:
            load_live(live)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(read_ahead)  # If it fails, the guard meets the same fault, and reports it.
        copy = _checked_copy(original, None if isinstance(source, Model) else source)
    return copy, ModelGuard(copy, store, warn, load_live)


def _caching_loader(store: Store) -> _Loader:
    return lru_cache(1)(lambda release: load_release(Model, store, release))


def _map_model(source: str | Path, store: Store) -> Model:
    """As `load_model`, but a local file is not checked yet."""
    if not _is_local_file(os.fspath(source)):
        return load_model(source, store.series.name)
    with Path(source).open("rb") as file, _faults_of(source):
        return Model.map(file)


def _checked_copy(model: Model, path: str | Path | None = None) -> Model:
    """Without a `path` to blame, the model has been checked before."""
    with scratch_file() as file:
        model.write(file)
        file.flush()
        try:
            return _PrivateCopy.map(file).checked()
        except ModelError as error:
            changed = f"the weights of {model.version} changed after it was built or loaded"
            raise ModelError(changed if path is None else f"{path}: {error}") from None


@contextmanager
def _faults_of(source: str | Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{source}: {error}") from None


def _is_local_file(location: str) -> bool:
    return "://" not in location and not Path(location).expanduser().is_dir()


def judge(
    new: Model, store: Store, guard: ModelGuard, checks: PublishChecks, say: Callable[[str], None]
) -> ReleaseFacts:
    """What the gate says of a model. Without a gate, the guard is left to look for a shift."""
    limit = shift_limit(checks.max_shift, checks.accept_shift)
    if checks.gate is None:
        return {"max_shift": limit if math.isfinite(limit) else None}
    from fmserve.registry.gate import why_worse

    try:
        release = store.snapshot_for_change().state(store.series).live
        if release and release.version == new.version:
            return {}
        live = guard.load_live(release) if release else None
    except StoreUnreachableError:
        raise
    except (StoreError, ModelError) as error:
        return {"gate_objection": f"the gate cannot read the live model ({error})"}
    rival = live if live and not live.demo else None
    rate = 1.0 if checks.gate_negative_rate is None else checks.gate_negative_rate
    reason = why_worse(new, rival, checks.gate, checks.label, checks.columns, rate, limit)
    if reason is None:
        say(f"It passed the gate against {rival.version if rival else 'predicting the average'}.")
    return {"gate_objection": reason}


def store_model(
    model: Model,
    store: Store,
    guard: ModelGuard,
    facts: ReleaseFacts,
    *,
    activate: bool = True,
    keep: int | None = None,
    amend: Callable[[State, State], State] | None = None,
    progress: Progress | None = None,
) -> PublishResult:
    """`facts` add to those that the model's file holds, or replace them."""
    history = History.of(model)
    own: ReleaseFacts = {
        "negative_rate": model.negative_rate,
        "demo": model.demo,
        "parent": next(iter(history.ancestors), None),
        "learnt_until": _just_after(history.last_time),
    }
    copy = model if isinstance(model, _PrivateCopy) else _checked_copy(model)
    return store.publish(
        cast(BinaryIO, copy.container.mapping),
        model.version,
        activate=activate,
        guard=lambda snapshot: guard.objection(snapshot, facts.get("max_shift")),
        keep=keep,
        amend=amend,
        progress=progress,
        **own | facts,
    )


def _just_after(microseconds: int | None) -> float | None:
    """None for a time that no prediction log can have, as in a column `_time` that a user made."""
    if microseconds is None or not 0 <= (seconds := (microseconds + 1) / 1e6) <= LATEST_TIME:
        return None
    return seconds


def load_model(source: str | os.PathLike[str], name: str = DEFAULT_NAME) -> Model:
    """The model in a file, on disk or in S3, or the live one of this name in a store."""
    location = os.fspath(source)
    if _is_local_file(location):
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
    with (
        tempfile.TemporaryDirectory() as folder,
        s3_files.download(url, Path(folder))[0].open("rb") as file,
        _faults_of(url),
    ):
        return Model.map(file).checked()
