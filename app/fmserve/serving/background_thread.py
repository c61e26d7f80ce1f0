"""Work that would hold up the event loop, done one piece at a time in a thread. Kernels release the GIL."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any

from fmserve.errors import RequestError
from fmserve.logger import logger
from fmserve.serving.counters import DEADLINE
from fmserve.serving.jobs import FAILED, TOO_LATE, Backlog, Job
from fmserve.serving.routing import Routing
from fmserve.serving.state import WorkerState

Work = Callable[[Routing, Job], object]  # It returns the job's reply.


class BackgroundThread:
    """Jobs wait on the event loop, where an overload sheds them as it does any others."""

    def __init__(self, state: WorkerState, name: str, respond: Callable[[Job, Any], None] | None = None) -> None:
        self._state, self._respond = state, respond or (lambda job, reply: job.respond(reply))
        self._thread = ThreadPoolExecutor(1, name)
        self._backlog = Backlog(state.settings.max_wait_ms / 1000, state.counters.on_loop)
        self._is_busy = False

    def submit(self, job: Job, work: Work) -> None:
        job.queued_at = job.queued_at or monotonic()
        job.work = work
        self._backlog.add(job)
        self._start_next()

    async def catch_up(self) -> None:
        """Return once the work under way has ended, so that nothing here holds an earlier deployment."""
        await asyncio.get_running_loop().run_in_executor(self._thread, lambda: None)

    def _start_next(self) -> None:
        self._backlog.shed(now := monotonic())
        while self._backlog and not self._is_busy:
            job, data_plane = self._backlog.take(), self._state.data_plane
            if job.disconnected:
                continue
            if data_plane is None:
                job.refuse(self._state.no_model())
            elif now > job.deadline:
                self._state.counters.on_loop.shed[DEADLINE] += 1
                job.refuse(TOO_LATE)
            else:
                self._is_busy = True
                future = asyncio.get_running_loop().run_in_executor(self._thread, _run, data_plane.routing, job)
                future.add_done_callback(partial(self._finish, data_plane.routing, job))

    def _finish(self, routing: Routing, job: Job, future: "asyncio.Future[object]") -> None:
        self._is_busy, reply = False, future.result()
        if self._state.data_plane is None or routing is not self._state.data_plane.routing:
            self._backlog.put_back(job)  # After a swap, no reply may name the old version.
        elif isinstance(reply, RequestError):
            job.refuse(reply)
        else:
            self._respond(job, reply)
        job.forget_work()
        self._start_next()


def _run(routing: Routing, job: Job) -> object:
    try:
        return job.work(routing, job)
    except RequestError as error:
        error.__context__ = None
        return error.with_traceback(None)  # Its frames would keep the deployment mapped.
    except Exception:
        logger.exception("a request failed")
        return FAILED
