"""Work that would hold up the event loop, done one piece at a time in a thread. Kernels release the GIL."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fmserve.errors import RequestError
from fmserve.logger import logger
from fmserve.serving.counters import DEADLINE, OVERLOAD
from fmserve.serving.deployment import Deployment
from fmserve.serving.jobs import FAILED, OVERLOADED, TOO_LATE, Job
from fmserve.serving.state import WorkerState

Work = Callable[[Deployment, Job], object]  # It returns the job's reply.
_MOST_WAITING = 64


class SideThread:
    def __init__(self, state: WorkerState, name: str) -> None:
        self._state = state
        self._thread = ThreadPoolExecutor(1, name)
        self._waiting = 0

    def submit(self, job: Job, work: Work) -> None:
        if self._state.deployment is None:
            job.refuse(self._state.no_model())
        elif self._waiting == _MOST_WAITING:
            self._state.counters.on_loop.shed[OVERLOAD] += 1
            job.refuse(OVERLOADED)
        else:
            self._waiting += 1
            future = asyncio.get_running_loop().run_in_executor(self._thread, self._run, job, work)
            future.add_done_callback(partial(self._finish, job, work))

    async def catch_up(self) -> None:
        """Return once all that was submitted before has run, and so holds no earlier deployment."""
        await asyncio.get_running_loop().run_in_executor(self._thread, lambda: None)

    def _run(self, job: Job, work: Work) -> tuple[Deployment, object]:
        deployment = self._state.require_deployment()
        if job.disconnected or time.monotonic() > job.deadline:
            return deployment, TOO_LATE
        try:
            return deployment, work(deployment, job)
        except RequestError as error:
            return deployment, error.with_traceback(None)  # Its frames would keep the deployment mapped.
        except Exception:
            logger.exception("a request failed")
            return deployment, FAILED

    def _finish(self, job: Job, work: Work, future: "asyncio.Future[tuple[Deployment, object]]") -> None:
        self._waiting -= 1
        deployment, reply = future.result()
        if deployment is not self._state.deployment:  # After a swap, no reply may name the old version.
            self.submit(job, work)
        elif isinstance(reply, RequestError):
            self._state.counters.on_loop.shed[DEADLINE] += reply is TOO_LATE and not job.disconnected
            job.refuse(reply)
        else:
            job.respond(reply)
