"""The supervisor's workers: started, told what to serve, replaced when they die or stop answering, and stopped."""

import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO

from msgspec.structs import replace

from fmserve.errors import FmserveError
from fmserve.logger import logger
from fmserve.registry.selection import FileKey
from fmserve.server.messages import Applied, Channel, Message, Reload, Reloaded, Start, Unmapped, Update
from fmserve.serving.monitoring.status import ServerProblem, Status, Workers
from fmserve.serving.settings import Settings

# A listening worker that has been silent for the first of these is reported, and for the second replaced.
_REPORTED_SECONDS, _SILENT_SECONDS = 3, 8
# One that takes longer over an update is stuck, and would serve a stale model. Starting may include compiling.
_UPDATE_SECONDS, _START_SECONDS = 120, 600
_RESTART_PAUSE_SECONDS = 1
_LONGEST_TICK_SECONDS = 0.5


class WorkerProcess:
    """A worker is sent one update at a time, so one that is slow or new skips straight to the newest."""

    def __init__(self, process: subprocess.Popen[bytes], channel: Channel) -> None:
        self.process, self.channel, self.started_at = process, channel, time.monotonic()
        self.sent: Status | None = None
        self.applied: Status | None = None
        self.is_busy = True  # Starting, or applying an update.
        self.busy_seconds = self.silent_seconds = 0.0
        self.files: dict[FileKey, BinaryIO] = {}
        self.replaced: deque[list[BinaryIO]] = deque()  # By each update, until the worker has unmapped them.
        self._sender = ThreadPoolExecutor(1, "sending")  # A frozen worker's channel fills up, and then blocks.

    def send(self, message: Message, files: Sequence[BinaryIO] = ()) -> None:
        with suppress(RuntimeError):  # It has died. So it has if the sending fails, which `Pool.watch` will see.
            self._sender.submit(self.channel.send, message, files)

    def update(self, status: Status, files: Mapping[FileKey, BinaryIO]) -> None:
        new = {key: file for key, file in files.items() if key not in self.files}
        self.replaced.append([self.files.pop(key) for key in list(self.files) if key not in files])
        self.files |= new
        self.sent, self.is_busy, self.busy_seconds = status, True, 0.0
        self.send(Update(status, tuple(new)), list(new.values()))

    def is_behind(self, status: Status) -> bool:
        """Whether it may answer with other routes. One that has had no update yet answers nothing."""
        return any(held is not None and held.routes != status.routes for held in (self.sent, self.applied))

    def close(self) -> int:
        code = self.process.wait()
        self._sender.shutdown(cancel_futures=True)
        self.channel.close()
        return code


Ticket = tuple[WorkerProcess, int]  # A request to reload.


class Pool:
    """The main thread calls `watch` and `stop`. Nothing here ever waits for a worker that is alive."""

    def __init__(
        self,
        settings: Settings,
        status: Status,
        counters_fd: int,
        listener_fd: int | None,
        on_reload: Callable[[Ticket], None],
    ) -> None:
        self._settings, self._on_reload = settings, on_reload
        self._counters_fd, self._listener_fd = counters_fd, listener_fd
        self._lock = threading.Lock()
        self._status = status
        self._files: Mapping[FileKey, BinaryIO] = {}
        self._reloads: list[Ticket] = []
        self._workers: dict[int, WorkerProcess] = {}
        self._channels = selectors.DefaultSelector()
        self._due = dict.fromkeys(range(settings.workers), 0.0)  # When to start a worker in each empty slot.
        self._ticked_at = time.monotonic()
        self._has_listened = self._stopping = self.is_ready = False
        self._start_due()

    def serve(self, status: Status, files: Mapping[FileKey, BinaryIO], reloads: Sequence[Ticket] = ()) -> None:
        """The reloads are answered once every worker has applied this, or something newer."""
        with self._lock:
            self._status, self._files = status, files
            self._reloads += reloads
            self._send_updates()

    def files_in_use(self) -> set[BinaryIO]:
        """These must stay open. Whoever last closes a large file waits while the kernel frees it: not a worker."""
        with self._lock:
            held = [files for worker in self._workers.values() for files in (worker.files.values(), *worker.replaced)]
            return set(self._files.values()).union(*held)

    def watch(self, seconds: float) -> bool:
        """Handle what workers say, and replace those that fail. Returns whether any is left or still to come."""
        for key, _ in self._channels.select(seconds):
            self._hear(key.data)
        self._kill_stuck()
        self._start_due()
        with self._lock:
            self._send_updates()
        return bool(self._workers or self._due)

    def stop(self, *, drain: bool) -> None:
        self._stopping = True
        self._due.clear()
        for worker in self._workers.values():
            worker.process.send_signal(signal.SIGTERM if drain else signal.SIGKILL)
        if not drain:
            for worker in self._workers.values():
                worker.process.wait()

    def _hear(self, slot: int) -> None:
        worker = self._workers[slot]
        try:
            message, _ = worker.channel.receive()
        except (EOFError, OSError):
            self._remove_dead(slot)
            return
        with self._lock:
            worker.silent_seconds = 0.0
            if isinstance(message, Applied):
                worker.applied, worker.is_busy = worker.sent, False
                self._has_listened |= worker.applied is not None
            elif isinstance(message, Unmapped):
                worker.replaced.popleft()
            elif isinstance(message, Reload):
                self._on_reload((worker, message.ticket))

    def _send_updates(self) -> None:
        status, workers = self._status, self._workers.values()
        behind = sum(worker.is_behind(status) for worker in workers)
        serving = sum(worker.applied is not None and not worker.is_behind(status) for worker in workers)
        # Only once every worker listens, so that a load balancer's first connections spread over all.
        self.is_ready |= status.ready and serving == self._settings.workers
        silent = [
            ServerProblem("worker", f"worker {worker.process.pid} is not responding, and will soon be replaced")
            for worker in workers
            if worker.silent_seconds > _REPORTED_SECONDS
        ]
        counts = Workers(self._settings.workers, serving, behind)
        status = replace(status, ready=self.is_ready, workers=counts, problems=(*status.problems, *silent))
        for worker in workers:
            if not worker.is_busy and worker.sent != status:
                worker.update(status, self._files)
        if all(worker.sent is None or not worker.is_busy for worker in workers):
            for worker, ticket in self._reloads:
                worker.send(Reloaded(ticket))
            self._reloads.clear()

    def _kill_stuck(self) -> None:
        # Time in which this process did not run either, as on a suspended machine, is no worker's fault.
        now = time.monotonic()
        elapsed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK_SECONDS), now
        for worker in self._workers.values():
            # One that is starting may say nothing for long, as while a crowded machine loads a library for it.
            worker.silent_seconds += elapsed * (worker.applied is not None)
            worker.busy_seconds += elapsed * worker.is_busy
            allowed = _START_SECONDS if worker.sent is None else _UPDATE_SECONDS
            is_stuck = worker.silent_seconds > _SILENT_SECONDS or worker.busy_seconds > allowed
            if is_stuck and not self._stopping:
                logger.error("worker %d has stopped answering, and is killed", worker.process.pid)
                worker.process.kill()
                worker.silent_seconds = worker.busy_seconds = 0.0

    def _remove_dead(self, slot: int) -> None:
        with self._lock:
            worker = self._workers.pop(slot)
        self._channels.unregister(worker.channel)
        code = worker.close()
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
            worker.send(Start(self._settings.model_dump_json(), slot, self._counters_fd, self._listener_fd))
            self._channels.register(worker.channel, selectors.EVENT_READ, slot)
            with self._lock:
                self._workers[slot] = worker

    def _spawn(self) -> WorkerProcess:
        """A new interpreter, not a fork: the supervisor has threads, and a store's connections."""
        channel, their_end = Channel.pair()
        command = [sys.executable, "-P", "-m", "fmserve.server.worker", str(their_end.fileno())]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # A worker is sized as one core.
        shared = [fd for fd in (their_end.fileno(), self._counters_fd, self._listener_fd) if fd is not None]
        # A terminal sends Ctrl-C to the workers too. They inherit this mask, and leave it to the supervisor.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with their_end:
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=shared, env=environment)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return WorkerProcess(process, channel)
