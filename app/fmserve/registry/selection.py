"""What should be served. Pure functions, so that they are tested without a store or a process.

`follow` turns the store's snapshots into the intent: what its users last asked for, which a store that was wiped or has
failed over may have forgotten. `choose` turns the intent into the best ServingPlan that the files at hand allow.
"""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, IntEnum, auto
from typing import Literal, NamedTuple

from fmserve.store import DEFAULT_NAME, Release, Snapshot, State


class FileKey(NamedTuple):
    """One version names the file of a model, a catalog or a list of paused ads. The first two name their table."""

    model: str | None = None
    catalog: str | None = None
    paused: str | None = None

    @property
    def version(self) -> str | None:
        """Of a file that a store holds."""
        return self.model or self.catalog or self.paused

    @property
    def kind(self) -> Literal["model", "catalog", "table", "paused"]:
        if self.paused:
            return "paused"
        return "catalog" if self.model is None else "model" if self.catalog is None else "table"

    def with_parts(self) -> set["FileKey"]:
        """The file of each version that it has, and the table if it has both a model and a catalog."""
        keys = FileKey(self.model), FileKey(catalog=self.catalog), FileKey(paused=self.paused), FileKey(*self[:2])
        return {key for key in keys if key.version}


class Pair(NamedTuple):
    model: Release
    catalog: Release | None = None
    paused: Release | None = None  # The list of paused ads that is applied to the catalog. No table depends on it.

    @property
    def key(self) -> FileKey:
        return FileKey(self.model.version, self.catalog.version if self.catalog else None)

    def files(self) -> set[FileKey]:
        return self.key._replace(paused=self.paused.version if self.paused else None).with_parts()


class Choice(NamedTuple):
    live: Pair
    trial: Pair | None = None


ServingPlan = dict[str, Choice]  # What is served under each name.


class FileState(Enum):
    READY = auto()
    LOADING = auto()
    SLOW = auto()  # It has been loading for longer than a rollback may wait.
    FAILED = auto()


class Urgency(IntEnum):
    STANDBY = auto()  # Only a rollback would serve it.
    NORMAL = auto()
    ROLLBACK = auto()  # Or a pause. Neither waits for anything.


class Need(NamedTuple):
    key: FileKey
    name: str  # Of the model that needs it.
    urgency: Urgency
    release: Release | None = None  # None for a table.
    generation: int = 0  # Of its history. Once that changes, a file that failed is worth another try.


class Wanted(NamedTuple):
    live: Release | None
    trial: Release | None
    pin: str | None


def follow(intent: Snapshot, seen: Snapshot, *, is_starting: bool = False) -> Snapshot:
    """No series goes back to an older generation, and what was lost in a wipe stays until it is replaced or withdrawn.

    A server that is starting takes a store that has a live model at its word about what it lacks.
    """
    if not seen.generation:
        return intent
    newest = seen.no_older_than(intent)
    if is_starting and any(state.live for state in seen.models.values()):
        return newest
    for series in intent.all_series():
        intended = intent.state(series)
        # Within a lineage, what is gone was deleted on purpose. Generation 0 marks what an earlier lineage left.
        is_of_this_lineage = seen.lineage and seen.lineage == intent.lineage and intended.generation
        if is_lost(intended, newest.state(series)) and not is_of_this_lineage:
            newest = newest.with_state(series, replace(intended, generation=0))
    return newest


def is_lost(intended: State, seen: State) -> bool:
    return intended.live is not None and seen.live is None and not seen.withdrawn


def wanted(name: str, state: State, pin: str | None) -> Wanted:
    """A pin is for the default model alone, and keeps its trials away."""
    if pin and name == DEFAULT_NAME:
        return Wanted(state.find(pin), None, pin)
    return Wanted(state.live, state.get(state.trial.version) if state.trial else None, None)


def wanted_files(snapshot: Snapshot, pin: str | None) -> set[FileKey]:
    models = [wanted(name, state, pin) for name, state in snapshot.models.items()]
    keys = {FileKey(release.version) for model in models for release in (model.live, model.trial) if release}
    catalog, paused = (state.live.version if state.live else None for state in (snapshot.catalogs, snapshot.paused))
    return keys | FileKey(catalog=catalog).with_parts() | FileKey(paused=paused).with_parts()


def choose(
    intent: Snapshot, pin: str | None, last: ServingPlan, files: Mapping[FileKey, FileState]
) -> tuple[ServingPlan, list[Need]]:
    """`last` is what was served until now, or before a restart. A file that is not in `files` counts as loading.

    Each name is chosen by itself, so none waits for another. The needs include all that the plan serves.
    """
    plan, needs = {}, []
    for name in intent.models:
        chooser = _Chooser(intent, name, pin, last.get(name), files)
        if choice := chooser.choose():
            plan[name] = choice
        needs += chooser.needs
    return plan, needs


class _Chooser:
    """Chooses for one name, and notes each file that it uses or waits for."""

    def __init__(
        self, intent: Snapshot, name: str, pin: str | None, last: Choice | None, files: Mapping[FileKey, FileState]
    ) -> None:
        self._name, self._last, self._files = name, last, files
        self._state, self._catalogs, self._paused = intent.models[name], intent.catalogs, intent.paused
        self._wanted = wanted(name, self._state, pin)
        has_arrived = last and self._wanted.live and last.live.model.version == self._wanted.live.version
        self._urgency = Urgency.ROLLBACK if self._state.held and not has_arrived else Urgency.NORMAL
        self.needs: list[Need] = []

    def choose(self) -> Choice | None:
        if not (self._wanted.live or self._wanted.pin):
            return None
        if not self._wanted.pin:
            self._need_previous()
        live = self._live_pair()
        return Choice(live, self._trial_pair(live)) if live else None

    def _live_pair(self) -> Pair | None:
        """The wanted model, or until that can be served, the last one."""
        is_waiting = False
        for model in filter(None, [self._wanted.live, self._last.live.model if self._last else None]):
            state = self._need(FileKey(model.version), model, only_if_ready=is_waiting)
            if state is FileState.READY and (pair := self._with_catalog(model)):
                return pair
            is_waiting |= state is not FileState.FAILED
        return None

    def _with_catalog(self, model: Release) -> Pair | None:
        """The live catalog, or else the last one, or else none: no catalog keeps a model out.

        A catalog needs the live list of paused ads. Until that is ready, only the last catalog may go on, with the list
        that it had. Returns None while a catalog that may suit is worth waiting for.
        """
        last_catalog = self._last.live.catalog if self._last else None
        awaited: set[FileState] = set()
        for catalog in filter(None, [self._catalogs.live, last_catalog] if self._catalogs.live else []):
            state = self._need(FileKey(catalog=catalog.version), catalog, only_if_ready=bool(awaited))
            if state is FileState.READY:
                state = self._need(Pair(model, catalog).key)
            if state is FileState.READY and (state := self._need_paused(self._paused.live)) is FileState.READY:
                return Pair(model, catalog, self._paused.live)
            awaited |= {state} - {FileState.FAILED}
            if self._last and catalog == last_catalog and self._files.get(Pair(model, catalog).key) is FileState.READY:
                if (state := self._need_paused(self._last.live.paused)) is FileState.READY:
                    return Pair(model, catalog, self._last.live.paused)
                awaited |= {state} - {FileState.FAILED}
        has_none_to_lose = self._last is not None and last_catalog is None
        is_late_rollback = self._urgency is Urgency.ROLLBACK and FileState.SLOW in awaited
        return Pair(model) if not awaited or has_none_to_lose or is_late_rollback else None

    def _trial_pair(self, live: Pair) -> Pair | None:
        """A trial runs only if it can have the live side's catalog."""
        model = self._wanted.trial
        if model is None or self._state.trial is None:
            return None
        pair, state = Pair(model, live.catalog, live.paused), self._need(FileKey(model.version), model)
        if state is FileState.READY and pair.catalog:
            state = self._need(pair.key)
        if state is FileState.READY:
            return pair
        # No unit may change sides just because the challenger's next version, or a new table, is still loading.
        last, versions = self._last.trial if self._last else None, (model.version, *self._state.trial.earlier)
        if state is FileState.FAILED or last is None or last.model.version not in versions:
            return None
        if self._need(FileKey(last.model.version), last.model, only_if_ready=True) is not FileState.READY:
            return None
        if last.catalog and self._need(last.key, only_if_ready=True) is not FileState.READY:
            return None
        if last.catalog:
            self._need(FileKey(catalog=last.catalog.version), last.catalog)
        return last._replace(paused=live.paused) if live.catalog else Pair(last.model)

    def _need_paused(self, paused: Release | None) -> FileState:
        if paused is None:
            return FileState.READY
        key = FileKey(paused=paused.version)
        self.needs.append(Need(key, self._name, Urgency.ROLLBACK, paused, self._paused.generation))
        return self._files.get(key, FileState.LOADING)

    def _need_previous(self) -> None:
        """Keep what a rollback would serve checked and ready."""
        for previous in filter(None, map(self._state.get, self._state.history[1:2])):
            self.needs.append(Need(FileKey(previous.version), self._name, Urgency.STANDBY, previous))
            if self._catalogs.live:
                self.needs.append(Need(Pair(previous, self._catalogs.live).key, self._name, Urgency.STANDBY))

    def _need(self, key: FileKey, release: Release | None = None, *, only_if_ready: bool = False) -> FileState:
        state = self._files.get(key, FileState.LOADING)
        if state is FileState.READY or not only_if_ready:
            generation = (self._catalogs if key.kind == "catalog" else self._state).generation
            self.needs.append(Need(key, self._name, self._urgency, release, generation))
        return state
