"""Scores the requests that arrive together in one call, without ever waiting for more.

Each turn of the event loop reads what has arrived, and the batcher then has a turn of its own: batches for /predict,
then slices of searches for /rank. Both are short, so replies go out and new requests are seen in between.
"""

import asyncio
import math
from functools import partial
from time import monotonic

from fmserve.errors import RequestError
from fmserve.features.json_encoder import CapacityError
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.workspace import Capacity
from fmserve.logger import logger
from fmserve.server.http.json_protocol import INTERNAL_ERROR, PredictBody, RankBody, read_body, read_predict, refusal
from fmserve.serving.counters import DEADLINE, PREDICT
from fmserve.serving.deployment import DataPlane
from fmserve.serving.jobs import TOO_LATE, Backlog, Job
from fmserve.serving.side_thread import SideThread, predict_alone, rank_alone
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
        self._aside = SideThread(state, "large-requests")
        self._predict_alone = partial(predict_alone, state.counters.aside)
        self._rank_alone = partial(rank_alone, state.counters.aside)
        self._call_soon = asyncio.get_running_loop().call_soon
        self._turn_due_since: float | None = None

    def submit(self, job: Job, route: int) -> None:
        job.queued_at = monotonic()
        if len(job.body) > _LARGE_BYTES:
            if self._is_in_time(job, job.queued_at):
                self._aside.submit(job, self._predict_alone if route == PREDICT else self._rank_alone)
            return
        (self._predictions if route == PREDICT else self._searches).append(job)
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
                        backlog.popleft().respond(refusal(self._state.no_model()))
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
        job.respond(TOO_LATE)
        return False

    def _predict_batch(self, data_plane: DataPlane, now: float) -> None:
        backlog, size = self._predictions, 0
        jobs: tuple[list[Job], list[Job]] = [], []  # Those without `ads`, and those with.
        requests: tuple[list[PredictBody], list[PredictBody]] = [], []
        for _ in range(min(len(backlog), self._most_requests)):
            job = backlog.popleft()
            if job.disconnected or (job.deadline < math.inf and not self._is_in_time(job, now)):
                continue
            try:
                request = job.request = job.request or read_predict(job.body)
            except RequestError as error:
                job.respond(refusal(error))
                continue
            has_ads = bool(request.ads)
            jobs[has_ads].append(job)
            requests[has_ads].append(request)
            size += len(job.body)
            if size >= _BATCH_BYTES:
                break
        for has_ads in (False, True):
            if jobs[has_ads]:
                self._predict(data_plane, jobs[has_ads], requests[has_ads])

    def _predict(self, data_plane: DataPlane, jobs: list[Job], requests: list[PredictBody]) -> None:
        try:
            replies = data_plane.predict(requests, self._most_rows)
        except Exception:
            if len(jobs) == 1:
                logger.exception("a request failed")
                jobs[0].respond(INTERNAL_ERROR)
            else:
                for job, request in zip(jobs, requests, strict=True):
                    self._predict(data_plane, [job], [request])
            return
        self._predictions.extendleft(reversed(jobs[len(replies) :]))
        for job, reply in zip(jobs, replies, strict=False):
            if not isinstance(reply, RequestError):
                job.respond(reply)
            elif isinstance(reply, CapacityError):
                self._aside.submit(job, self._predict_alone)
            else:
                job.respond(refusal(reply))

    def _search_slice(self, data_plane: DataPlane, now: float) -> None:
        job = self._searches.popleft()
        if job.disconnected or not self._is_in_time(job, now):
            return
        try:
            # After a swap, no reply may name the old version, so its search starts again.
            if job.search is None or job.search[0] is not data_plane:
                request = read_body(job.body, RankBody)
                if request.top > _LARGE_TOP:
                    self._aside.submit(job, self._rank_alone)
                    return
                job.search = data_plane, data_plane.rank(request)
            next(job.search[1])
        except StopIteration as stop:
            reply = stop.value
        except CapacityError:
            self._aside.submit(job, self._rank_alone)
            return
        except RequestError as error:
            reply = refusal(error)
        except Exception:
            logger.exception("a request failed")
            reply = INTERNAL_ERROR
        else:
            self._searches.appendleft(job)
            return
        job.respond(reply)
