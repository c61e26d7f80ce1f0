"""Scores the requests that arrive together in one call, without ever waiting for more.

Each turn of the event loop reads what has arrived, and the batcher then has a turn of its own: batches for /predict,
then slices of searches for /rank. Both are short, so replies go out and new requests are seen in between.
"""

import asyncio
import math
from collections import defaultdict, deque
from contextlib import suppress
from time import monotonic
from typing import Any, cast

from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.features.json.encoder import capacity_for
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.workspace import Capacity
from fmserve.logger import logger
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.counters import DEADLINE, Counters
from fmserve.serving.data_plane import DataPlane, Predictor, Search
from fmserve.serving.deployment import Deployment
from fmserve.serving.jobs import FAILED, TOO_LATE, Backlog, Codec, Job
from fmserve.serving.requests import PredictRequest, RankRequest, Scores, SkimmedRequest
from fmserve.serving.routing import Routing
from fmserve.serving.state import WorkerState

# Past this, a request takes more than about a millisecond, and is answered in a thread.
_LARGE_BYTES = 256 << 10
_MOST_SEARCHES_BEGUN = 16
_BATCH_BYTES = 128 << 10
_BATCH_REQUESTS = 256
CAPACITY = Capacity(_BATCH_REQUESTS, 2 * MAX_CANDIDATES + 2 * _BATCH_REQUESTS, 1 << 16, _LARGE_BYTES + _BATCH_BYTES)
# Faster than any machine scores. A request that would be late even at this pace is not worth starting.
_LEAST_SECONDS_A_BYTE = 1e-9
_TURN_SECONDS = 0.001
_LONGEST_TURN_SECONDS = 0.02


class Batcher:
    def __init__(self, state: WorkerState) -> None:
        self._state, self._counters = state, state.counters.on_loop
        self._most_rows = state.settings.batch_rows
        self._most_requests = min(self._most_rows, _BATCH_REQUESTS)
        self._next_batch_requests = self._most_requests
        self._predictions = Backlog(state.settings.max_wait_ms / 1000, self._counters)
        self._searches = Backlog(state.settings.max_wait_ms / 1000, self._counters)
        self._searches_begun: deque[Job] = deque()
        self._background_thread = BackgroundThread(state, "large-requests", self._respond)
        self._call_soon = asyncio.get_running_loop().call_soon
        self._turn_due_since: float | None = None
        self.is_keeping_up = True  # Whether its last turn left nothing waiting.

    def submit(self, job: Job, codec: Codec) -> None:
        job.codec, job.queued_at, job.body_bytes = codec, monotonic(), len(job.body)
        if job.body_bytes > _LARGE_BYTES:
            if self._is_in_time(job, job.queued_at):
                self._leave_to_background_thread(job)
            return
        (self._searches if codec.is_search else self._predictions).add(job)
        if self._turn_due_since is None:
            self._turn_due_since = job.queued_at
            self._call_soon(self._take_turn)

    async def catch_up(self) -> None:
        """After a swap, return once nothing here holds an earlier deployment."""
        for job in (*self._predictions, *self._searches_begun):
            if job.data_plane is not self._state.data_plane:
                job.forget_work()
        await self._background_thread.catch_up()

    def _take_turn(self) -> None:
        try:
            # A turn keeps new requests waiting in their sockets, so it is short. But it grows with the time that
            # reading and writing just took, so that a flood cannot starve it.
            now = monotonic()
            length = min(max((now - (self._turn_due_since or now)) / 3, _TURN_SECONDS), _LONGEST_TURN_SECONDS)
            if (data_plane := self._state.data_plane) is None:
                for backlog in (self._predictions, self._searches):
                    while backlog:
                        backlog.popleft().refuse(self._state.no_model())
                return
            end = now + length
            while self._predictions and now < end:
                self._predictions.shed(now)
                self._predict_batch(data_plane, now)
                now = monotonic()
            end = now + length
            while (self._searches or self._searches_begun) and now < end:
                self._searches.shed(now)
                self._search_slice(data_plane, now)
                now = monotonic()
        finally:
            self.is_keeping_up = not (self._predictions or self._searches or self._searches_begun)
            self._turn_due_since = None if self.is_keeping_up else monotonic()
            if not self.is_keeping_up:
                self._call_soon(self._take_turn)

    def _is_in_time(self, job: Job, now: float) -> bool:
        """If it is not, it has been answered."""
        if now + job.body_bytes * _LEAST_SECONDS_A_BYTE < job.deadline:
            return True
        self._counters.shed[DEADLINE] += 1
        self._refuse(job, TOO_LATE)
        return False

    def _begin(self, data_plane: DataPlane, job: Job) -> bool:
        """Decode the job and choose its predictors. If that fails, it has been answered or handed on."""
        try:
            skim = job.codec.skim
            if (request := job.request or (skim and skim(job))) is None:
                if job.body_bytes > job.codec.most_bytes_on_loop:
                    self._leave_to_background_thread(job)
                    return False
                request = job.codec.decode(job)
            job.request = request
            job.predictors = data_plane.deal(request)
        except RequestError as error:
            self._refuse_or_answer_alone(job, error)
            return False
        except Exception:
            self._fail(job)
            return False
        job.data_plane, job.scores, job.search = data_plane, (), None
        return True

    def _predict_batch(self, data_plane: DataPlane, now: float) -> None:
        """A job that names several models is scored by one of them in each batch."""
        backlog, size = self._predictions, 0
        taken: list[Job] = []
        batches: dict[tuple[Predictor, bool], list[Job]] = defaultdict(list)
        for _ in range(min(len(backlog), self._next_batch_requests)):
            job = backlog.take()
            if job.disconnected or (job.deadline < math.inf and not self._is_in_time(job, now)):
                continue
            # After a swap, no reply may name the old version, so a job that had begun begins again.
            if job.data_plane is data_plane or self._begin(data_plane, job):
                taken.append(job)
                batches[job.predictors[len(job.scores)], not job.request.ads].append(job)
                size += job.body_bytes
                if size >= _BATCH_BYTES:
                    break
        fitted = sum(self._predict(predictor, jobs) for (predictor, _has_rows), jobs in batches.items())
        # Jobs that do not fit cost time too, so take few more than fitted last.
        wanted = fitted + 1 if fitted < len(taken) else max(self._next_batch_requests, 2 * fitted)
        self._next_batch_requests = min(wanted, self._most_requests)
        for job in reversed(taken):
            if job.data_plane is not None:
                backlog.put_back(job)

    def _predict(self, predictor: Predictor, jobs: list[Job]) -> int:
        """Returns how many fitted the batch. One that is answered or sent to the background thread forgets its work."""
        try:
            results = predictor.predict([job.request for job in jobs], self._most_rows)
        except Exception:
            if len(jobs) == 1:
                self._fail(jobs[0])
            else:
                for job in jobs:
                    self._predict(predictor, [job])
            return len(jobs)
        for job, result in zip(jobs, results, strict=False):
            if isinstance(result, Scores):
                job.scores += (result,)
                if len(job.scores) == len(job.predictors):
                    self._encode_and_respond(job)
            # One that found the batch full will be at the head of a later one.
            elif job is jobs[0] or not isinstance(result, CapacityError):
                self._refuse_or_answer_alone(job, result)
        return len(results)

    def _search_slice(self, data_plane: DataPlane, now: float) -> None:
        """Searches take turns, so that a long one delays a short one by little."""
        if self._searches and len(self._searches_begun) < _MOST_SEARCHES_BEGUN:
            self._searches_begun.append(self._searches.take())
        job = self._searches_begun.popleft()
        if job.disconnected or not self._is_in_time(job, now):
            job.forget_work()
            return
        if job.data_plane is not data_plane and not self._begin(data_plane, job):
            return
        try:
            job.search = job.search or job.predictors[0].rank(job.request)
            next(job.search)
        except StopIteration as stop:
            job.scores = (stop.value,)
            self._encode_and_respond(job)
        except RequestError as error:
            self._refuse_or_answer_alone(job, error.with_traceback(None))  # Its frames would keep the model mapped.
        except Exception:
            self._fail(job)
        else:
            self._searches_begun.append(job)

    def _encode_and_respond(self, job: Job) -> None:
        try:
            reply = job.codec.encode(job.request, job.scores)
        except Exception:
            self._fail(job)
        else:
            self._respond(job, reply)

    def _respond(self, job: Job, reply: object) -> None:
        request, predictors, scores, recorder = job.request, job.predictors, job.scores, self._state.recorder
        job.forget_work()
        job.respond(reply)
        if recorder is not None and request.id is not None:
            try:
                recorder(request, [(one.deployment, its) for one, its in zip(predictors, scores, strict=True)])
            except Exception:
                logger.exception("a request could not be recorded")

    def _refuse(self, job: Job, error: RequestError) -> None:
        job.forget_work()
        job.refuse(error)

    def _fail(self, job: Job) -> None:
        logger.exception("a request failed")
        self._refuse(job, FAILED)

    def _refuse_or_answer_alone(self, job: Job, error: RequestError) -> None:
        if isinstance(job.request, SkimmedRequest):  # The fault may lie in the skimming, so it is decoded in full.
            job.forget_work()
            job.request, job.codec = None, job.codec._replace(skim=None)
            self._predictions.put_back(job)
        elif isinstance(error, CapacityError):
            self._leave_to_background_thread(job)
        else:
            self._refuse(job, _of_its_model(job, error))

    def _leave_to_background_thread(self, job: Job) -> None:
        job.forget_work()
        self._background_thread.submit(job, self._answer_alone)

    def _answer_alone(self, routing: Routing, job: Job) -> object:
        """On the background thread. Decoding holds the GIL, and so the event loop, for far longer than skimming."""
        request = job.codec.skim and job.codec.skim(job)
        if isinstance(request, SkimmedRequest):
            with suppress(RequestError):  # Any fault may lie in the skimming.
                if not isinstance(reply := self._score_alone(routing, job, request), RequestError):
                    return reply
            request = None
        return self._score_alone(routing, job, request or job.codec.decode(job))

    def _score_alone(self, routing: Routing, job: Job, request: Any) -> object:
        """With scratch space that fits this one request."""
        job.request, job.scores = request, ()
        counters = self._state.counters.on_background_thread
        job.predictors = [
            Predictor(deployment, trial, capacity_for(job.body_bytes, deployment.model.vocabulary), counters)
            for deployment, trial in routing.deal(request)
        ]
        for predictor in job.predictors:
            result = _finish(predictor.rank(request)) if job.codec.is_search else predictor.predict([request], 1)[0]
            if isinstance(result, RequestError):
                return _of_its_model(job, result)
            job.scores += (result,)
        return job.codec.encode(request, job.scores)


def _of_its_model(job: Job, error: RequestError) -> RequestError:
    """Of several models, say which one found the fault."""
    if len(job.predictors) < 2:
        return error
    name = job.predictors[len(job.scores)].deployment.name
    return type(error)(f"{error.cause} (model {name!r})", error.place, error.kind)


def _finish(search: Search) -> Scores:
    try:
        while True:
            next(search)
    except StopIteration as stop:
        return cast(Scores, stop.value)


def warm(deployment: Deployment) -> None:
    """Numba takes milliseconds over the first call of each kernel. These calls are counted nowhere."""
    predictor = Predictor(deployment, None, CAPACITY, Counters.unshared())
    for request in (PredictRequest(Raw(b"{}")), PredictRequest(ads=Raw(b"[0]"))):
        predictor.predict([request], 1)
    with suppress(RequestError):  # As when there is no catalog.
        next(predictor.rank(RankRequest(Raw(b"{}"))), None)
