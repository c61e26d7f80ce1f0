"""Gets the files that `choose` needs, each in a thread of its own so that none waits for another, and owns them."""

import math
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO, TypeVar

from fmserve.registry.selection import FileKey, FileState, Need, Urgency
from fmserve.server.supervisor.copier import Copier, Copy, FileFault

_MOST_AT_ONCE = 4  # Rollbacks are not counted, and never wait.
_SLOW_SECONDS = 2
# Each replica waits at random before a model's download, for up to this, or for less if the model is small.
_LONGEST_SPREAD_SECONDS, _SPREAD_BYTES_A_SECOND = 4, 50e6
# Looking a large file over loads the store, and fetching one again more so. Both pause in proportion to its size.
_INSPECTED_BYTES_A_SECOND, _RETRIED_BYTES_A_SECOND = 100e6, 20e6
_LONGEST_BACK_OFF_SECONDS = 30
# Beside a busy worker, the first takes a tenth of the core in turns of milliseconds, which a long download would put
# into the p99. The second gets little more than what the worker leaves.
_NICENESS, _LARGE_MODEL_NICENESS = 10, 19
_LARGE_MODEL_BYTES = 64e6

Loaded = TypeVar("Loaded")


@dataclass(eq=False)
class _Item:
    """A file that is needed. One that has a copy can still have a fault: its stored bytes are damaged."""

    need: Need
    due_at: float  # When its next task may start.
    copy: Copy | None = None
    fault: FileFault | None = None
    failures: int = 0
    is_final: bool = False  # No further task could change anything.
    is_asked_for: bool = False  # A reload waits for its next task.
    task: Future[Copy | FileFault] | None = None
    inputs: Sequence[BinaryIO] = ()  # Of the task.
    niceness: int = 0  # Of the task.
    abandoned: threading.Event = field(default_factory=threading.Event)
    needed_since: float = field(default_factory=time.monotonic)

    @property
    def is_awaited(self) -> bool:
        return self.copy is None and self.fault is None and self.need.urgency is not Urgency.STANDBY

    def is_too_slow_for(self, need: Need) -> bool:
        """A thread cannot take back its priority, so a rollback starts such a download afresh."""
        is_crawling = self.task is not None and self.copy is None and self.niceness == _LARGE_MODEL_NICENESS
        return is_crawling and need.urgency is Urgency.ROLLBACK


class Loader:
    """For one thread. A file stays open until nothing needs it, no task reads it and no worker maps it."""

    def __init__(self, copier: Copier, wake: Callable[[], None]) -> None:
        """`wake` is called, from any thread, when a task has ended."""
        self._copier, self._wake = copier, wake
        self._items: dict[FileKey, _Item] = {}
        self._dropped: list[_Item] = []
        self._watched: Collection[FileKey] = ()

    def adopt(self, need: Need, copy: Copy) -> None:
        self._items[need.key] = _Item(need, math.inf, copy, is_final=True)

    def file(self, key: FileKey) -> BinaryIO:
        copy = self._items[key].copy
        assert copy
        return copy.file

    def faults(self) -> dict[FileKey, FileFault]:
        return {key: item.fault for key, item in self._items.items() if item.fault}

    def awaited(self) -> set[FileKey]:
        return {key for key, item in self._items.items() if item.is_awaited}

    def states(self) -> dict[FileKey, FileState]:
        """As of now, with the results of the tasks that have ended."""
        for item in self._items.values():
            if item.task and item.task.done():
                self._finish(item)
        return {key: _state_of(item) for key, item in self._items.items()}

    @property
    def is_busy(self) -> bool:
        """Whether a file is still to come, or to be looked at again since `ask_again`."""
        return any(item.is_awaited or (item.is_asked_for and self._has_work(item)) for item in self._items.values())

    def ask_again(self) -> None:
        """Skip every pause."""
        for item in self._items.values():
            if item.need.urgency is not Urgency.STANDBY:
                item.due_at, item.is_asked_for = 0.0, True

    def load(self, needs: Sequence[Need], watched: Collection[FileKey], *, is_serving: bool, in_haste: bool) -> None:
        """Start what is due, and give up all other files. The stored bytes of the `watched` are looked over."""
        most_urgent = {need.key: need for need in sorted(needs, key=lambda need: need.urgency)}
        for key, old in list(self._items.items()):
            if key not in most_urgent or old.is_too_slow_for(most_urgent[key]):
                old.abandoned.set()
                self._dropped.append(self._items.pop(key))
        self._watched, now = watched, time.monotonic()
        for key, need in most_urgent.items():
            if (item := self._items.get(key)) is None:
                item = self._items[key] = _Item(need, now + (_spread(need) if is_serving and not in_haste else 0))
            elif need != item.need and not item.is_final and (item.fault or need.urgency > item.need.urgency):
                # Its history has changed, perhaps to repair it, so an earlier failure says nothing any more.
                item.due_at, item.needed_since, item.fault, item.failures = 0.0, now, None, 0
            item.need = need
            if item.copy and key not in watched:
                item.fault = None
        for item in sorted(self._items.values(), key=lambda item: -item.need.urgency):
            if item.task is None and item.due_at <= now and self._has_work(item) and self._has_room(item, is_serving):
                self._start(item, _niceness(item.need) if is_serving else 0)

    def close_unused(self, mapped: Collection[BinaryIO]) -> None:
        in_use = {*mapped, *(file for item in (*self._items.values(), *self._dropped) for file in item.inputs)}
        for item in list(self._dropped):
            if item.task and item.task.done():
                self._finish(item)
            if item.task is None and not (item.copy and item.copy.file in in_use):
                self._dropped.remove(item)
                if item.copy:  # The kernel takes a while to free a large file.
                    _in_thread(item.copy.close, _NICENESS)

    def _has_work(self, item: _Item) -> bool:
        key = item.need.key
        if item.is_final or item.copy:
            return not item.is_final and key in self._watched
        return all(part in self._items and self._items[part].copy for part in key.with_parts() - {key})

    def _has_room(self, item: _Item, is_serving: bool) -> bool:
        if item.copy or item.need.urgency is Urgency.ROLLBACK:
            return True
        loading = sum(other.task is not None and other.copy is None for other in self._items.values())
        if item.need.urgency is Urgency.STANDBY:
            return is_serving and not loading and not any(other.is_awaited for other in self._items.values())
        return loading < _MOST_AT_ONCE

    def _start(self, item: _Item, niceness: int) -> None:
        key = item.need.key
        if key.kind == "table":
            item.inputs = self.file(FileKey(model=key.model)), self.file(FileKey(catalog=key.catalog))
            work = partial(self._copier.table, *item.inputs)
        elif item.copy:
            work = partial(self._copier.inspect, item.need, item.copy, item.abandoned)
        else:
            work = partial(self._copier.copy, item.need, item.abandoned)
        item.task = _in_thread(partial(self._copier.attempt, key, work), niceness)
        item.due_at, item.niceness = math.inf, niceness
        item.task.add_done_callback(lambda _: self._wake())

    def _finish(self, item: _Item) -> None:
        assert item.task
        result, item.task, item.inputs = item.task.result(), None, ()
        size = item.need.release.size if item.need.release else 0
        pause = max(1, size / _INSPECTED_BYTES_A_SECOND)
        if isinstance(result, Copy):
            item.copy, item.fault, item.failures = result, None, 0
        elif not (item.copy and result.is_unreachable):
            item.fault, item.is_final = result, result.is_final
            pause = max(min(2**item.failures, _LONGEST_BACK_OFF_SECONDS), size / _RETRIED_BYTES_A_SECOND)
            item.failures += 1
        item.is_asked_for &= item.due_at == 0  # It was asked for while this task ran.
        item.due_at = min(item.due_at, time.monotonic() + pause)


def _state_of(item: _Item) -> FileState:
    if item.copy or item.fault:
        return FileState.READY if item.copy else FileState.FAILED
    is_slow = item.is_awaited and time.monotonic() - item.needed_since > _SLOW_SECONDS
    return FileState.SLOW if is_slow else FileState.LOADING


def _spread(need: Need) -> float:
    if need.key.kind != "model" or need.release is None or need.urgency is Urgency.ROLLBACK:
        return 0.0
    return random.uniform(0, min(need.release.size / _SPREAD_BYTES_A_SECOND, _LONGEST_SPREAD_SECONDS))


def _niceness(need: Need) -> int:
    if need.urgency is Urgency.ROLLBACK:
        return 0
    is_large_model = need.key.kind == "model" and need.release and need.release.size > _LARGE_MODEL_BYTES
    return _LARGE_MODEL_NICENESS if is_large_model else _NICENESS


def _in_thread(work: Callable[[], Loaded], niceness: int) -> Future[Loaded]:
    """For work that raises nothing. Unlike an executor's thread, this does not keep the process from ending."""
    future: Future[Loaded] = Future()

    def run() -> None:
        if sys.platform == "linux":  # Only there does it apply to this thread alone.
            with suppress(OSError):
                os.nice(niceness)
        future.set_result(work())

    threading.Thread(target=run, daemon=True).start()
    return future
