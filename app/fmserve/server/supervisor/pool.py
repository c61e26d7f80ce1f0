"""The supervisor's workers: started, told what to serve, replaced when they die, and stopped."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import BinaryIO

from fmserve.errors import FmserveError
from fmserve.logger import logger
from fmserve.server.messages import Applied, Channel, Message, Reload, Start, Unmapped, Update
from fmserve.serving.counters import create_shared_file
from fmserve.serving.settings import Settings
from fmserve.serving.status import Status

# A worker that takes longer over an update is stuck, and would serve a stale model. Starting may include compiling.
_UPDATE_SECONDS = 120
_START_SECONDS = 600
_RESTART_PAUSE_SECONDS = 1


@dataclass
class WorkerProcess:
    process: subprocess.Popen[bytes]
    channel: Channel
    started_at: float
    applied: int = -1
    unmapped: int = -1  # It holds no file that this update, or an earlier one, replaced.

    def send(self, message: Message, files: Sequence[BinaryIO] = ()) -> None:
        with suppress(OSError):  # It has died, which `Pool.watch` will see.
            self.channel.send(message, files)


class Pool:
    """The main thread calls `watch` and `stop`, and one other thread calls `update`.

    The pool owns a descriptor of each file that a worker may have mapped. Whoever last closes a large file waits while
    the kernel frees it, and that must not be a worker.
    """

    def __init__(self, settings: Settings, status: Status, on_reload: Callable[[WorkerProcess, int], None]) -> None:
        self._settings, self._on_reload = settings, on_reload
        self._counters_fd = create_shared_file(settings.workers)
        self._changed = threading.Condition()
        self._serial, self._status = 0, status
        self._files: Sequence[BinaryIO] = ()
        self._replaced: dict[int, Sequence[BinaryIO]] = {}  # By the update that replaced them.
        self._workers: dict[int, WorkerProcess] = {}
        self._due = dict.fromkeys(range(settings.workers), 0.0)  # When to start a worker in each empty slot.
        self._has_listened = self._stopping = False
        self._start_due()

    def update(self, status: Status, files: Sequence[BinaryIO] = ()) -> None:
        """Return once every worker has applied this."""
        with self._changed:
            self._serial, self._status = self._serial + 1, status
            if files:
                self._replaced[self._serial] = self._files
                self._files = [os.fdopen(os.dup(file.fileno()), "rb") for file in files]
            workers = list(self._workers.values())
            for worker in workers:
                worker.send(Update(self._serial, status, len(files)), files)
            sent_at = time.monotonic()
            while behind := [worker for worker in self._workers.values() if worker.applied < self._serial]:
                self._changed.wait(1)
                for worker in behind:
                    allowed = _START_SECONDS if worker.applied < 0 else _UPDATE_SECONDS
                    if worker.applied < self._serial and time.monotonic() - max(sent_at, worker.started_at) > allowed:
                        logger.error("worker %d has not answered for %d s, and is killed", worker.process.pid, allowed)
                        worker.process.kill()

    def watch(self, seconds: float) -> bool:
        """Handle what workers say, and replace the dead. Returns whether any is left or still to come."""
        slots = {worker.channel.fileno(): slot for slot, worker in self._workers.items()}
        for descriptor in wait(list(slots), seconds):
            assert isinstance(descriptor, int)
            worker = self._workers[slots[descriptor]]
            try:
                message, _ = worker.channel.receive()
            except (EOFError, OSError):
                self._remove_dead(slots[descriptor])
                continue
            if isinstance(message, Reload):
                self._on_reload(worker, message.ticket)
            elif isinstance(message, Applied):
                with self._changed:
                    worker.applied, self._has_listened = message.serial, True
                    self._changed.notify_all()
            elif isinstance(message, Unmapped):
                worker.unmapped = max(worker.unmapped, message.serial)
        self._close_unmapped()
        self._start_due()
        return bool(self._workers or self._due)

    def stop(self, *, drain: bool) -> None:
        self._stopping = True
        self._due.clear()
        for worker in self._workers.values():
            worker.process.send_signal(signal.SIGTERM if drain else signal.SIGKILL)
        if not drain:
            for worker in self._workers.values():
                worker.process.wait()

    def _close_unmapped(self) -> None:
        with self._changed:
            unmapped = min((worker.unmapped for worker in self._workers.values()), default=self._serial)
            unused = [self._replaced.pop(serial) for serial in list(self._replaced) if serial <= unmapped]
        for file in itertools.chain(*unused):
            file.close()

    def _remove_dead(self, slot: int) -> None:
        with self._changed:
            worker = self._workers.pop(slot)
            self._changed.notify_all()
        worker.channel.close()
        code = worker.process.wait()
        if self._stopping:
            return
        if code > 0 and not self._has_listened:
            raise FmserveError(f"a worker could not start, and ended with status {code}")
        logger.error("worker %d ended with status %d, and is replaced", worker.process.pid, code)
        self._due[slot] = worker.started_at + _RESTART_PAUSE_SECONDS

    def _start_due(self) -> None:
        for slot in [slot for slot, due_at in self._due.items() if due_at <= time.monotonic()]:
            del self._due[slot]
            worker = self._spawn()
            with self._changed:
                self._workers[slot], worker.unmapped = worker, self._serial
                worker.send(Start(self._settings.model_dump_json(), slot, self._counters_fd))
                worker.send(Update(self._serial, self._status, len(self._files)), self._files)

    def _spawn(self) -> WorkerProcess:
        """A new interpreter, not a fork: the supervisor has threads, and a store's connections."""
        channel, their_end = Channel.pair()
        command = [sys.executable, "-P", "-m", "fmserve.server.worker.main", str(their_end.fileno())]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # A worker is sized as one core.
        # A terminal sends Ctrl-C to the workers too. They inherit this mask, and leave it to the supervisor.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with their_end:
                shared = [their_end.fileno(), self._counters_fd]
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=shared, env=environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return WorkerProcess(process, channel, time.monotonic())
