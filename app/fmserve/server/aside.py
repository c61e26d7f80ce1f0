"""Work that would hold up the event loop, done one piece at a time in a thread. Kernels release the GIL."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fmserve.errors import RequestError
from fmserve.model.encoder import room_for
from fmserve.server.bodies import INTERNAL_ERROR, RankBody, Reply, read_body, read_predict, refusal
from fmserve.server.counters import DEADLINE, OVERLOAD, Counters
from fmserve.server.jobs import OVERLOADED, TOO_LATE, Job
from fmserve.server.log import log
from fmserve.server.served import Desk, Served
from fmserve.server.service import Service

Work = Callable[[Served, bytes], Reply]
_MOST_WAITING = 64


class Aside:
    def __init__(self, service: Service, name: str) -> None:
        self._service = service
        self._thread = ThreadPoolExecutor(1, name)
        self._waiting = 0

    def submit(self, job: Job, work: Work) -> None:
        if self._service.served is None:
            job.respond(refusal(self._service.no_model()))
        elif self._waiting == _MOST_WAITING:
            self._service.counters.on_loop.shed[OVERLOAD] += 1
            job.respond(OVERLOADED)
        else:
            self._waiting += 1
            future = asyncio.get_running_loop().run_in_executor(self._thread, self._run, job, work)
            future.add_done_callback(partial(self._finish, job, work))

    def _run(self, job: Job, work: Work) -> tuple[Served, Reply]:
        served = self._service.require_served()
        if job.disconnected or time.monotonic() > job.deadline:
            return served, TOO_LATE
        try:
            return served, work(served, job.body)
        except RequestError as error:
            return served, refusal(error)
        except Exception:
            log.exception("a request failed")
            return served, INTERNAL_ERROR

    def _finish(self, job: Job, work: Work, future: "asyncio.Future[tuple[Served, Reply]]") -> None:
        self._waiting -= 1
        served, reply = future.result()
        if served is not self._service.served:  # After a swap, no reply may name the old version.
            self.submit(job, work)
            return
        self._service.counters.on_loop.shed[DEADLINE] += reply is TOO_LATE and not job.disconnected
        job.respond(reply)


def predict_alone(counters: Counters, served: Served, body: bytes) -> Reply:
    (reply,) = Desk(served, room_for(len(body), served.model.tables), counters).predict([read_predict(body)], 1)
    return refusal(reply) if isinstance(reply, RequestError) else reply


def rank_alone(counters: Counters, served: Served, body: bytes) -> Reply:
    search = Desk(served, room_for(len(body), served.model.tables), counters).rank(read_body(body, RankBody))
    try:
        while True:
            next(search)
    except StopIteration as stop:
        reply: Reply = stop.value
        return reply
