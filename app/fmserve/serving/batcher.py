"""Scores the requests that arrive together in one call, without ever waiting for more.

Each turn of the event loop reads what has arrived, and the batcher then has a turn of its own: batches for /predict,
then slices of searches for /rank. Both are short, so replies go out and new requests are seen in between.
"""

import asyncio
import math
from time import monotonic

from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.features.json_encoder import capacity_for
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.workspace import Capacity
from fmserve.logger import logger
from fmserve.serving.counters import DEADLINE
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.deployment import Deployment
from fmserve.serving.jobs import FAILED, TOO_LATE, Backlog, Codec, Job
from fmserve.serving.requests import Scores
from fmserve.serving.side_thread import SideThread
from fmserve.serving.state import WorkerState

# Past these, a request takes more than about a millisecond, and is answered in a thread.
_LARGE_BYTES = 256 << 10
_LARGE_TOP = 500
_BATCH_BYTES = 128 << 10
_BATCH_REQUESTS = 256
CAPACITY = Capacity(_BATCH_REQUESTS, 2 * MAX_CANDIDATES + 2 * _BATCH_REQUESTS, 1 << 16, _LARGE_BYTES + _BATCH_BYTES)
# Faster than any machine scores. A request that would be late even at this pace is not worth starting.
_LEAST_SECONDS_A_BYTE = 1e-9
_TURN_SECONDS = 0.0005
_LONGEST_TURN_SECONDS = 0.02


class Batcher:
    def __init__(self, state: WorkerState) -> None:
        self._state, self._counters = state, state.counters.on_loop
        self._most_rows = state.settings.batch_rows
        self._most_requests = min(self._most_rows, _BATCH_REQUESTS)
        self._predictions = Backlog(state.settings.max_wait_ms / 1000, self._counters)
        self._searches = Backlog(state.settings.max_wait_ms / 1000, self._counters)
        self.side_thread = SideThread(state, "large-requests")
        self._call_soon = asyncio.get_running_loop().call_soon
        self._turn_due_since: float | None = None

    def submit(self, job: Job, codec: Codec) -> None:
        job.codec, job.queued_at = codec, monotonic()
        if len(job.body) > _LARGE_BYTES:
            if self._is_in_time(job, job.queued_at):
                self.side_thread.submit(job, self._answer_alone)
            return
        (self._searches if codec.is_search else self._predictions).append(job)
        if self._turn_due_since is None:
            self._turn_due_since = job.queued_at
            self._call_soon(self._take_turn)

    def _take_turn(self) -> None:
        try:
            self._predictions.shed(now := monotonic())
            self._searches.shed(now)
            now = monotonic()
            # Scoring gets as long as reading, writing and shedding just took, so that a flood cannot starve it.
            length = min(max(now - (self._turn_due_since or now), _TURN_SECONDS), _LONGEST_TURN_SECONDS)
            for backlog, step in ((self._predictions, self._predict_batch), (self._searches, self._search_slice)):
                end = now + length
                while backlog and now < end:
                    if data_plane := self._state.data_plane:
                        step(data_plane, now)
                    else:
                        backlog.popleft().refuse(self._state.no_model())
                    now = monotonic()
        finally:
            self._turn_due_since = monotonic() if self._predictions or self._searches else None
            if self._turn_due_since is not None:
                self._call_soon(self._take_turn)

    def _is_in_time(self, job: Job, now: float) -> bool:
        """If it is not, it has been answered."""
        if now + len(job.body) * _LEAST_SECONDS_A_BYTE < job.deadline:
            return True
        self._counters.shed[DEADLINE] += 1
        job.refuse(TOO_LATE)
        return False

    def _predict_batch(self, data_plane: DataPlane, now: float) -> None:
        backlog, size = self._predictions, 0
        jobs: tuple[list[Job], list[Job]] = [], []  # Those without `ads`, and those with.
        for _ in range(min(len(backlog), self._most_requests)):
            job = backlog.popleft()
            if job.disconnected or (job.deadline < math.inf and not self._is_in_time(job, now)):
                continue
            try:
                request = job.request = job.request or job.codec.decode(job.body)
            except RequestError as error:
                job.refuse(error)
                continue
            jobs[bool(request.ads)].append(job)
            size += len(job.body)
            if size >= _BATCH_BYTES:
                break
        for batch in filter(None, jobs):
            self._predict(data_plane, batch)

    def _predict(self, data_plane: DataPlane, jobs: list[Job]) -> None:
        try:
            results = data_plane.predict([job.request for job in jobs], self._most_rows)
        except Exception:
            if len(jobs) == 1:
                logger.exception("a request failed")
                jobs[0].refuse(FAILED)
            else:
                for job in jobs:
                    self._predict(data_plane, [job])
            return
        self._predictions.extendleft(reversed(jobs[len(results) :]))
        for job, result in zip(jobs, results, strict=False):
            if isinstance(result, Scores):
                job.respond(job.codec.encode(result))
            else:
                self._refuse_or_answer_alone(job, result)

    def _search_slice(self, data_plane: DataPlane, now: float) -> None:
        job = self._searches.popleft()
        search, job.search = job.search, None
        if job.disconnected or not self._is_in_time(job, now):
            return
        try:
            # After a swap, no reply may name the old version, so its search starts again.
            if search is None or search[0] is not data_plane:
                request = job.codec.decode(job.body)
                if request.top > _LARGE_TOP:
                    self.side_thread.submit(job, self._answer_alone)
                    return
                search = data_plane, data_plane.rank(request)
            next(search[1])
        except StopIteration as stop:
            job.respond(job.codec.encode(stop.value))
        except RequestError as error:
            self._refuse_or_answer_alone(job, error.with_traceback(None))  # Its frames would keep the model mapped.
        except Exception:
            logger.exception("a request failed")
            job.refuse(FAILED)
        else:
            job.search = search
            self._searches.appendleft(job)

    def _refuse_or_answer_alone(self, job: Job, error: RequestError) -> None:
        if isinstance(error, CapacityError):
            self.side_thread.submit(job, self._answer_alone)
        else:
            job.refuse(error)

    def _answer_alone(self, deployment: Deployment, job: Job) -> object:
        """On the side thread, with scratch space that fits this one request."""
        capacity = capacity_for(len(job.body), deployment.model.vocabulary)
        data_plane = DataPlane(deployment, capacity, self._state.counters.on_side_thread)
        request = job.codec.decode(job.body)
        if not job.codec.is_search:
            (result,) = data_plane.predict([request], 1)
            return job.codec.encode(result) if isinstance(result, Scores) else result
        search = data_plane.rank(request)
        try:
            while True:
                next(search)
        except StopIteration as stop:
            return job.codec.encode(stop.value)
