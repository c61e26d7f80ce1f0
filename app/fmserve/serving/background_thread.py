"""Jobs that would hold up the event loop, answered one at a time in a thread. Kernels release the GIL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

from fmserve.serving.backlog import Backlog
from fmserve.serving.batch import Outcome, answer_alone, deliver
from fmserve.serving.data_plane import BackgroundDataPlane
from fmserve.serving.jobs import Job
from fmserve.serving.routing import Routing
from fmserve.serving.state import WorkerState


class BackgroundThread:
    """Jobs wait on the event loop, where an overload sheds them as it does any others."""

    def __init__(self, state: WorkerState, name: str) -> None:
        self._state, self._thread = state, ThreadPoolExecutor(1, name)
        self._backlog = Backlog(state.settings.max_wait_ms / 1000, state.counters.on_loop)
        self._is_busy = False

    def submit(self, job: Job) -> None:
        if wanted := self._backlog.refuse_unwanted([job], monotonic()):
            self._backlog.add(wanted)
            self._start_next()

    async def catch_up(self) -> None:
        """Return once the work under way has ended, so that nothing here holds an earlier deployment."""
        await asyncio.get_running_loop().run_in_executor(self._thread, lambda: None)

    def _start_next(self) -> None:
        self._backlog.shed(now := monotonic())
        while self._backlog and not self._is_busy:
            (job,), data_plane = self._backlog.take(1, 1), self._state.data_plane
            if data_plane is None:
                job.caller.refuse(self._state.no_model())
            elif job in self._backlog.refuse_unwanted([job], now):
                self._is_busy = True
                future = asyncio.get_running_loop().run_in_executor(self._thread, self._answer, data_plane.routing, job)
                future.add_done_callback(partial(self._finish, data_plane.routing, job))

    def _answer(self, routing: Routing, job: Job) -> Outcome:
        return answer_alone(BackgroundDataPlane(routing, self._state.counters.on_background_thread), job)

    def _finish(self, routing: Routing, job: Job, future: "asyncio.Future[Outcome]") -> None:
        self._is_busy = False
        if self._state.data_plane is None or routing is not self._state.data_plane.routing:
            self._backlog.put_back(job)  # After a swap, no reply may name the old version.
        else:
            deliver(future.result(), self._state)
        self._start_next()
