"""`fmserve serve`: one process that follows the store and keeps the workers that answer requests."""

import json
import os
import queue
import resource
import shlex
import signal
import sys
import threading
import time
from contextlib import suppress

import msgspec

import fmserve.ranking.ranker  # noqa: F401  Compiled here once, so that workers find it in Numba's cache.
from fmserve.logger import logger, start_logging
from fmserve.models.model import Model
from fmserve.server.http.description import example_request
from fmserve.server.messages import Reloaded
from fmserve.server.ports import reserve_port
from fmserve.server.supervisor.follower import DeploymentFiles, Follower
from fmserve.server.supervisor.pool import Pool, WorkerProcess
from fmserve.serving.settings import Settings
from fmserve.serving.status import Status

POLL_SECONDS = 0.25
_STOP_SECONDS = 10  # Past the drain, for workers to finish and end.
_LOADING_NICENESS = 10


def serve(settings: Settings) -> None:
    """Returns after SIGTERM, once the workers have drained, or at once after Ctrl-C."""
    start_logging()
    with suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with reserve_port(settings.host, settings.port) as reservation:
        Supervisor(settings.model_copy(update={"port": reservation.getsockname()[1]})).run()


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        self._url = f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
        self._follower = Follower(settings)
        self._reloads: queue.SimpleQueue[tuple[WorkerProcess, int]] = queue.SimpleQueue()
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: self._signals.append(received))
        # What the workers have been told.
        self._status: Status = self._follower.status
        self._files: DeploymentFiles | None = None
        self._pool = Pool(settings, self._status, lambda worker, ticket: self._reloads.put((worker, ticket)))

    def run(self) -> None:
        settings, pool = self._settings, self._pool
        logger.info("starting on %s with %d worker(s), following %s", self._url, settings.workers, self._status.store)
        try:
            threading.Thread(target=self._follow, daemon=True).start()
            while not self._signals:
                pool.watch(0.1)
            if signal.SIGINT not in self._signals:
                logger.info("draining for %d s", settings.drain_seconds)
                pool.stop(drain=True)
                give_up_at = time.monotonic() + settings.drain_seconds + _STOP_SECONDS
                while pool.watch(0.1) and signal.SIGINT not in self._signals and time.monotonic() < give_up_at:
                    pass
        finally:
            pool.stop(drain=False)
        logger.info("stopped")

    def _follow(self) -> None:
        asked: list[tuple[WorkerProcess, int]] = []
        while True:
            try:
                self._follower.look(insist=bool(asked))
                self._tell_workers()
            except Exception:
                logger.exception("following the store failed, and will be tried again")
                time.sleep(1)
            else:
                version, catalog = self._files.versions if self._files else (None, None)
                for worker, ticket in asked:
                    worker.send(Reloaded(ticket, version, catalog, self._status.problems))
                asked = []
            with suppress(queue.Empty):
                asked.append(self._reloads.get(timeout=POLL_SECONDS))
                while True:
                    asked.append(self._reloads.get_nowait())

    def _tell_workers(self) -> None:
        files, was = self._follower.files, self._status
        status = msgspec.structs.replace(self._follower.status, ready=was.ready)
        swapped = files if files is not self._files else None
        if swapped or status != was:
            self._pool.update(status, [copy.file for copy in swapped or () if copy])
            self._files, self._status = files, status
        self._log_changes(was, swapped)
        # Only now does every worker listen and have a model, so that a load balancer's connections spread over all.
        if files and self._follower.is_complete and not status.ready:
            self._status = msgspec.structs.replace(status, ready=True)
            self._pool.update(self._status)
            if sys.platform == "linux":  # There it applies to this thread alone: from now on, requests come first.
                os.nice(_LOADING_NICENESS)
            body = shlex.quote(json.dumps(example_request(Model.map(files.model.file))))
            logger.info("ready. The console is at %s/, and this asks for a score:", self._url)
            print(f"curl -s {self._url}/predict -d {body}", flush=True)

    def _log_changes(self, was: Status, swapped: DeploymentFiles | None) -> None:
        now = self._status
        if swapped:
            version, catalog = swapped.versions
            logger.info("serving model %s%s", version, f" with catalog {catalog}" if catalog else "")
        for problem in now.problems:
            if problem not in was.problems:
                logger.warning("%s", problem.message)
        if was.problems and not now.problems:
            logger.info("the store has no problem any more")
        if now.held != was.held:
            logger.info("a rollback holds the store" if now.held else "the store is no longer held")
