"""Decides what is answered when. Requests that arrive together share a batch, and none ever waits for more to come.

Each turn of the event loop reads what has arrived, and the batcher then has a turn of its own: steps of batches for
/predict, then steps of searches and explanations. Both are short, so replies go out and new requests are seen in
between.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from time import monotonic

from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.backlog import Backlog
from fmserve.serving.batch import Batch, deliver
from fmserve.serving.data_plane import BATCH_BYTES, BATCH_REQUESTS, LARGE_BYTES, DataPlane
from fmserve.serving.jobs import Job, Target
from fmserve.serving.state import WorkerState

_MOST_SEARCHES_BEGUN = 16
_TURN_SECONDS = 0.001
_LONGEST_TURN_SECONDS = 0.02


class _Lane:
    """A backlog, and the batches that have been begun from it. Those take turns, so a long one delays others little."""

    def __init__(self, state: WorkerState, most_jobs: int, most_begun: int, hand_on: Callable[[Job], None]) -> None:
        self.backlog = Backlog(state.settings.max_wait_ms / 1000, state.counters.on_loop)
        self._state, self._most_jobs, self._most_begun, self._hand_on = state, most_jobs, most_begun, hand_on
        self._begun: deque[Batch] = deque()
        self._jobs_a_batch = most_jobs

    def __bool__(self) -> bool:
        return bool(self.backlog or self._begun)

    def work(self, seconds: float) -> None:
        self.restart_after_swap()
        data_plane, now = self._state.data_plane, monotonic()
        end = now + seconds
        while self and now < end:
            self.backlog.shed(now)
            if data_plane is None:
                self.backlog.popleft().caller.refuse(self._state.no_model())
                continue
            if len(self._begun) < self._most_begun:
                self._begin(data_plane, now)
            answered = self._step(self._begun.popleft(), now) if self._begun else 0
            began_at, now = now, monotonic()
            if answered:  # A job that has been taken is no longer shed, so take no more than a turn can answer.
                self._jobs_a_batch = min(int(answered * _TURN_SECONDS / (now - began_at + 1e-9)) + 1, self._most_jobs)

    def restart_after_swap(self) -> None:
        """No reply may name a replaced version, so the jobs that had begun with one wait again."""
        while self._begun and self._begun[-1].data_plane is not self._state.data_plane:
            for job in reversed(self._begun.pop().unanswered()):
                self.backlog.put_back(job)

    def _begin(self, data_plane: DataPlane, now: float) -> None:
        by_target: dict[Target, list[Job]] = defaultdict(list)
        taken = self.backlog.take(self._jobs_a_batch, BATCH_BYTES)
        for job in self.backlog.refuse_unwanted(taken, now):
            by_target[job.target].append(job)
        for jobs in by_target.values():
            self._begun.append(Batch(data_plane, jobs))

    def _step(self, batch: Batch, now: float) -> int:
        """Returns how many jobs it answered. A search is dropped as soon as it is not wanted."""
        if len(batch.jobs) == 1 and self.backlog.refuse_unwanted(batch.jobs, now) == []:
            return 0
        before = len(batch.answered)
        for outcome in batch.step():
            deliver(outcome, self._state, self._hand_on)
        if len(batch.answered) < len(batch.jobs):
            self._begun.append(batch)
        return len(batch.answered) - before


class Batcher:
    def __init__(self, state: WorkerState) -> None:
        self._background_thread = BackgroundThread(state, "large-requests")
        hand_on = self._background_thread.submit
        self._batched = _Lane(state, min(state.settings.batch_rows, BATCH_REQUESTS), 1, hand_on)
        self._others = _Lane(state, 1, _MOST_SEARCHES_BEGUN, hand_on)
        self._call_soon = asyncio.get_running_loop().call_soon
        self._read_jobs: Callable[[], Sequence[Job]] | None = None
        self._turn_due_since: float | None = None
        self.is_keeping_up = True  # Whether its last turn left nothing waiting.

    def submit(self, jobs: Sequence[Job]) -> None:
        batched = [job for job in jobs if job.target.codec.is_batched and len(job.data) <= LARGE_BYTES]
        self._batched.backlog.add(batched)
        for job in jobs if len(batched) < len(jobs) else ():
            if len(job.data) > LARGE_BYTES:
                self._background_thread.submit(job)
            elif not job.target.codec.is_batched:
                self._others.backlog.add([job])
        self._ask_for_turn()

    def submit_later(self, read_jobs: Callable[[], Sequence[Job]]) -> None:
        """The next turn starts by calling this, so that a transport can read all that has arrived in one go."""
        self._read_jobs = read_jobs
        self._ask_for_turn()

    async def catch_up(self) -> None:
        """After a swap, return once nothing here holds an earlier deployment."""
        self._batched.restart_after_swap()
        self._others.restart_after_swap()
        await self._background_thread.catch_up()

    def _ask_for_turn(self) -> None:
        if self._turn_due_since is None:
            self._turn_due_since = monotonic()
            self._call_soon(self._take_turn)

    def _take_turn(self) -> None:
        try:
            read_jobs, self._read_jobs = self._read_jobs, None
            if read_jobs is not None:
                self.submit(read_jobs())
            # A turn keeps new requests waiting in their sockets, so it is short. But it grows with the time that
            # reading and writing just took, so that a flood cannot starve it.
            now = monotonic()
            seconds = min(max((now - (self._turn_due_since or now)) / 3, _TURN_SECONDS), _LONGEST_TURN_SECONDS)
            for lane in filter(None, (self._batched, self._others)):
                lane.work(seconds)
        finally:
            self.is_keeping_up, self._turn_due_since = not (self._batched or self._others), None
            if not self.is_keeping_up or self._read_jobs is not None:
                self._ask_for_turn()
