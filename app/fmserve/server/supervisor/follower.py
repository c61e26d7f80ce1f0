"""Reads the store, asks `choose` what to serve, and has the files loaded. The store is never on a request's path."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from fmserve.errors import StoreError
from fmserve.logger import logger
from fmserve.registry.selection import FileKey, Need, ServingPlan, Urgency, choose, follow, wanted, wanted_files
from fmserve.server.supervisor import problems
from fmserve.server.supervisor.cache import Cache
from fmserve.server.supervisor.copier import Copier, FileFault, cached_name, copy_model_file
from fmserve.server.supervisor.loader import Loader
from fmserve.server.supervisor.route_table import RouteTable
from fmserve.serving.monitoring.counters import SharedCounters
from fmserve.serving.monitoring.status import ModelStatus, ServerProblem, Status
from fmserve.serving.settings import Settings
from fmserve.store import DEFAULT_NAME, Series, Snapshot, State, Store, open_store

_MODEL_SUFFIXES = (".fm", ".safetensors")
_MEMORY_NAME = "memory.json"
_STALENESS_SECONDS = 1


class _Memory(msgspec.Struct, frozen=True):
    """What outlasts a restart, in the cache."""

    intent: Snapshot
    last: ServingPlan


class Follower:
    """For one thread. After each `look`, `status` says what is to be served, and `files` has all that it takes."""

    def __init__(self, settings: Settings, counters: SharedCounters, wake: Callable[[], None]) -> None:
        """`wake` is called, from any thread, when there is a reason to look again."""
        self._pin, path = settings.pin, Path(settings.store)
        is_file = "://" not in settings.store and (
            path.is_file() or (path.suffix in _MODEL_SUFFIXES and not path.is_dir())
        )
        self._store = None if is_file else open_store(settings.store)
        self._cache = Cache(settings.cache_dir, f"{self._store.identity} {self._pin or ''}" if self._store else "files")
        self._loader = Loader(Copier(self._cache, self._store_of), wake)
        self._routes = RouteTable(counters, self._loader.file)
        self._remembered = self._recall()
        self._intent, self._last = self._remembered.intent, self._remembered.last
        self._store_problems: list[ServerProblem] = []
        self._watched: set[FileKey] = set()  # The files that the store, as last read, asks for.
        self._seen: Snapshot | None = None  # The store as last read, while it can take a command.
        self._why_stale: str | None = None
        self._stale_asked_at = -math.inf
        self._served: dict[str, list[FileKey]] = {}
        self._needs: Sequence[Need] = ()
        self._faults: dict[FileKey, FileFault] = {}
        self._kept: set[str] = set()
        self._is_restart = bool(self._last)
        self.is_reloading = False
        self.next_read_at = 0.0
        self.files: dict[FileKey, BinaryIO] = {}
        self.status = Status(store=self._store.name if self._store else settings.store)
        if is_file:
            release, copy = copy_model_file(path, self._pin, self._cache)
            self._intent = Snapshot(models={DEFAULT_NAME: State(releases=(release,), history=(release.version,))})
            self._loader.adopt(Need(FileKey(release.version), DEFAULT_NAME, Urgency.NORMAL), copy)

    def reload(self) -> None:
        """Have the next look read the store, and skip every pause until `is_reloading` ends."""
        self.next_read_at, self.is_reloading = 0.0, True
        self._loader.ask_again()

    def look(self) -> None:
        """Waits for nothing but the store's index."""
        if time.monotonic() >= self.next_read_at:
            self._read_store()
        plan, self._needs = choose(self._intent, self._pin, self._last, self._loader.states())
        watched = self._watched
        if self._faults:  # Someone may be about to roll back, and should know whether that file is sound.
            watched = watched | {need.key for need in self._needs if need.urgency is Urgency.STANDBY and need.release}
        self._loader.load(self._needs, watched, is_serving=self.status.ready, in_haste=self.is_reloading)
        self.is_reloading &= self._loader.is_busy
        self._last = {name: choice for name, choice in (self._last | plan).items() if name in self._intent.models}
        self._routes.update(plan, self._intent)
        self.files = {key: self._loader.file(key) for key in _keys_of(plan)}
        self._report(plan)

    def tidy(self, mapped: Collection[BinaryIO]) -> None:
        """Let go of what is no longer needed, and note what is served for the next start. `mapped` files stay open."""
        memory = _Memory(self._intent, self._last)
        if memory != self._remembered and self._store:
            self._remembered = memory
            try:
                with self._cache.new_file(_MEMORY_NAME) as file:
                    file.write(msgspec.json.encode(memory))
                file.close()
            except OSError as error:
                logger.warning("cannot record what is served in %s: %s", self._cache.folder, error.strerror)
        kept = {cached_name(key) for key in _keys_of(self._last) | {need.key for need in self._needs}}
        if kept != self._kept and self._store:
            self._kept = kept
            self._cache.keep_only({_MEMORY_NAME, *kept})
        self._loader.close_unused(mapped)

    def _read_store(self) -> None:
        store, now = self._store, time.monotonic()
        self.next_read_at = now + store.poll_seconds if store else math.inf
        if store is None:
            return
        try:
            seen = store.snapshot(has_existed=self._intent.generation > 0)
            if now >= self._stale_asked_at + _STALENESS_SECONDS or self.is_reloading:
                self._why_stale, self._stale_asked_at = store.why_stale(), now
        except StoreError as error:
            self._store_problems, self._watched, self._seen = [problems.of_failure(error)], set(), None
            self.next_read_at = time.monotonic() + store.poll_seconds  # A timeout must leave time for other work.
            return
        if any(problem.kind == "unreachable" for problem in self._store_problems):
            self._loader.ask_again()
        self._intent = follow(self._intent, seen, is_starting=not self.status.loaded)
        self._watched, self._seen = wanted_files(seen, self._pin), None if self._why_stale else seen
        self._store_problems = list(problems.of_snapshot(store, seen, self._intent, self._pin))
        if self._why_stale:
            self._store_problems.append(ServerProblem("behind", self._why_stale))

    def _report(self, plan: ServingPlan) -> None:
        was = self.status
        needs = [need for need in self._needs if need.urgency is not Urgency.STANDBY]
        needed, awaited = {need.key for need in needs}, self._loader.awaited()
        faults = {key: fault for key, fault in self._loader.faults().items() if key in needed}
        found = [*self._store_problems, *problems.of_files(needs, faults, self._intent, self.files)]
        damaged, seen = {key.version for key, fault in self._loader.faults().items() if fault.is_damaged}, self._seen
        served = {name: [pair.key for pair in choice if pair] for name, choice in plan.items()}
        loading = {need.name for need in needs if need.key in awaited}
        models = {}
        for name, state in self._intent.models.items():
            live, trial, pin = wanted(name, state, self._pin)
            models[name] = ModelStatus(
                wanted=live.version if live else None,
                pinned=pin,
                held=state.held,
                loading=name in loading,
                learnt_until=live.learnt_until if live else None,
                last_run=state.last_run,
                trial_learnt_until=trial.learnt_until if trial else None,
                stored=problems.stored_state(seen.state(Series("models", name)), damaged) if seen else None,
            )
        # A file that could not be reached will come. One that was refused may never, and must not keep the rest out.
        is_cut_short = not self._is_restart and any(fault.is_unreachable for fault in faults.values())
        self.status = Status(
            store=was.store,
            generation=self._intent.generation,
            ready=was.ready or (bool(plan) and not loading and not is_cut_short),
            routes=self._routes.by_name,
            models=models,
            catalog_held=self._intent.catalogs.held,
            stored_catalogs=problems.stored_state(seen.catalogs, damaged) if seen else None,
            problems=tuple(dict.fromkeys(problems.with_what_is_served(problem, plan) for problem in found)),
            loaded=was.loaded + sum(keys != self._served.get(name) for name, keys in served.items()),
            refused=was.refused + sum(not fault.is_unreachable for _, fault in faults.items() - self._faults.items()),
            field_labels=self._routes.field_labels,
        )
        self._served, self._faults = served, faults

    def _store_of(self, need: Need) -> Store:
        assert self._store
        if need.key.kind == "model":
            return self._store.of("models", need.name)
        return self._store.of("catalogs" if need.key.kind == "catalog" else "paused")

    def _recall(self) -> _Memory:
        with suppress(OSError, msgspec.DecodeError), self._cache.open(_MEMORY_NAME) as file:
            return msgspec.json.decode(file.read(), type=_Memory)
        return _Memory(Snapshot(), {})


def _keys_of(plan: ServingPlan) -> set[FileKey]:
    return {key for choice in plan.values() for pair in choice if pair for key in pair.files()}
