"""Work that would hold up the event loop, done one piece at a time in a thread. Kernels release the GIL."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fmserve.errors import RequestError
from fmserve.features.json_encoder import capacity_for
from fmserve.logger import logger
from fmserve.server.http.json_protocol import INTERNAL_ERROR, RankBody, Reply, read_body, read_predict, refusal
from fmserve.serving.counters import DEADLINE, OVERLOAD, Counters
from fmserve.serving.deployment import DataPlane, Deployment
from fmserve.serving.jobs import OVERLOADED, TOO_LATE, Job
from fmserve.serving.state import WorkerState

Work = Callable[[Deployment, bytes], Reply]
_MOST_WAITING = 64


class SideThread:
    def __init__(self, state: WorkerState, name: str) -> None:
        self._state = state
        self._thread = ThreadPoolExecutor(1, name)
        self._waiting = 0

    def submit(self, job: Job, work: Work) -> None:
        if self._state.deployment is None:
            job.respond(refusal(self._state.no_model()))
        elif self._waiting == _MOST_WAITING:
            self._state.counters.on_loop.shed[OVERLOAD] += 1
            job.respond(OVERLOADED)
        else:
            self._waiting += 1
            future = asyncio.get_running_loop().run_in_executor(self._thread, self._run, job, work)
            future.add_done_callback(partial(self._finish, job, work))

    def _run(self, job: Job, work: Work) -> tuple[Deployment, Reply]:
        deployment = self._state.require_deployment()
        if job.disconnected or time.monotonic() > job.deadline:
            return deployment, TOO_LATE
        try:
            return deployment, work(deployment, job.body)
        except RequestError as error:
            return deployment, refusal(error)
        except Exception:
            logger.exception("a request failed")
            return deployment, INTERNAL_ERROR

    def _finish(self, job: Job, work: Work, future: "asyncio.Future[tuple[Deployment, Reply]]") -> None:
        self._waiting -= 1
        deployment, reply = future.result()
        if deployment is not self._state.deployment:  # After a swap, no reply may name the old version.
            self.submit(job, work)
            return
        self._state.counters.on_loop.shed[DEADLINE] += reply is TOO_LATE and not job.disconnected
        job.respond(reply)


def predict_alone(counters: Counters, deployment: Deployment, body: bytes) -> Reply:
    (reply,) = DataPlane(deployment, capacity_for(len(body), deployment.model.vocabulary), counters).predict(
        [read_predict(body)], 1
    )
    return refusal(reply) if isinstance(reply, RequestError) else reply


def rank_alone(counters: Counters, deployment: Deployment, body: bytes) -> Reply:
    search = DataPlane(deployment, capacity_for(len(body), deployment.model.vocabulary), counters).rank(
        read_body(body, RankBody)
    )
    try:
        while True:
            next(search)
    except StopIteration as stop:
        reply: Reply = stop.value
        return reply
