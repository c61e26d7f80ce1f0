"""`fmserve serve`: one process that follows the store and keeps the workers that answer requests."""

import json
import queue
import resource
import shlex
import signal
import threading
import time
from contextlib import suppress

import fmserve.ranking.ranker  # noqa: F401  Compiled here once, so that workers find it in Numba's cache.
from fmserve.logger import logger, start_logging
from fmserve.models.model import Model
from fmserve.registry.selection import FileKey
from fmserve.server.http.model_info import example_request
from fmserve.server.ports import reserve_port, shared_descriptor
from fmserve.server.supervisor.follower import Follower
from fmserve.server.supervisor.pool import Pool, Ticket
from fmserve.serving.monitoring.counters import SharedCounters, create_shared_file
from fmserve.serving.monitoring.status import RouteStatus, Status
from fmserve.serving.prediction_log.folder import prepare_folder
from fmserve.serving.settings import Settings
from fmserve.store import DEFAULT_NAME

_LOOK_SECONDS = 0.25
_STOP_SECONDS = 10  # Past the drain, for workers to finish and end.


def serve(settings: Settings) -> None:
    """Returns after SIGTERM, once the workers have drained, or at once after Ctrl-C."""
    start_logging()
    with suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if settings.log_dir:
        prepare_folder(settings.log_folder)
    with reserve_port(settings.host, settings.port) as reservation:
        settings = settings.model_copy(update={"port": reservation.getsockname()[1]})
        Supervisor(settings, shared_descriptor(reservation)).run()


class Supervisor:
    """The main thread keeps the workers, and a second thread follows the store."""

    def __init__(self, settings: Settings, listener_fd: int | None) -> None:
        self._settings = settings
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        self._url = f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
        self._wake = threading.Event()
        counters_fd = create_shared_file(settings.workers)
        self._follower = Follower(settings, SharedCounters(counters_fd, 0), self._wake.set)
        self._uploader = None
        if settings.log_dir and settings.logs_to_s3:
            from fmserve.serving.prediction_log.uploader import Uploader

            self._uploader = Uploader(settings.log_folder, settings.log_dir, SharedCounters(counters_fd, 0).on_loop)
        self._reloads: queue.SimpleQueue[Ticket] = queue.SimpleQueue()
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: self._signals.append(received))
        self._pool = Pool(settings, self._follower.status, counters_fd, listener_fd, self._ask_reload)
        self._has_announced = False

    def run(self) -> None:
        settings, pool = self._settings, self._pool
        store = self._follower.status.store
        logger.info("starting on %s with %d worker(s), following %s", self._url, settings.workers, store)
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
        if self._uploader:
            self._uploader.close()
        logger.info("stopped")

    def _ask_reload(self, ticket: Ticket) -> None:
        self._reloads.put(ticket)
        self._wake.set()

    def _follow(self) -> None:
        follower, pool = self._follower, self._pool
        asked: list[Ticket] = []
        while True:
            self._wake.clear()
            if not asked and (asked := [self._reloads.get() for _ in range(self._reloads.qsize())]):
                follower.reload()
            try:
                was = follower.status
                follower.look()
                answered, asked = ([], asked) if follower.is_reloading else (asked, [])
                pool.serve(follower.status, follower.files, answered)
                _log_changes(was, follower.status)
                follower.tidy(pool.files_in_use())
                if pool.is_ready and not self._has_announced:
                    self._announce()
            except Exception:
                logger.exception("following the store failed, and will be tried again")
                time.sleep(1)
            self._wake.wait(min(follower.next_read_at - time.monotonic(), _LOOK_SECONDS))

    def _announce(self) -> None:
        self._has_announced, routes = True, self._follower.status.routes
        name = DEFAULT_NAME if DEFAULT_NAME in routes else min(routes)
        request = example_request(Model.map(self._follower.files[FileKey(routes[name].live.version)]))
        body = shlex.quote(json.dumps(request if name == DEFAULT_NAME else {"model": name, **request}))
        token = ' -H "Authorization: Bearer $FMSERVE_TOKEN"' if self._settings.token else ""
        logger.info("ready. The console is at %s/, and this asks for a score:", self._url)
        print(f"curl -s {self._url}/predict{token} -d {body}", flush=True)


def _log_changes(was: Status, now: Status) -> None:
    for name in sorted({*was.routes, *now.routes}):
        before, after = (_in_words(status.routes.get(name)) for status in (was, now))
        if after != before:
            logger.info("serving %s%s", after, "" if name == DEFAULT_NAME else f" as {name}")
    for problem in now.problems:
        if problem not in was.problems:
            logger.warning("%s", problem.message)
    if was.problems and not now.problems:
        logger.info("all problems are resolved")
    for held in sorted(_held(now) - _held(was)):
        logger.info("a rollback holds %s", held)
    for held in sorted(_held(was) - _held(now)):
        logger.info("%s is no longer held", held)


def _in_words(route: RouteStatus | None) -> str:
    if route is None:
        return "nothing"
    words = f"model {route.live.version}" + (f" with catalog {route.live.catalog}" if route.live.catalog else "")
    if route.trial:
        words += f", and {route.trial.deployment.version} on trial for a share of {route.trial.share:g}"
    return words


def _held(status: Status) -> set[str]:
    models = {f"the model {name}" for name, model in status.models.items() if model.held}
    return models | {"the catalog"} if status.catalog_held else models
