"""The queue in which jobs wait, and which of them are turned away."""

import math
from collections import deque
from collections.abc import Sequence

from fmserve.serving.jobs import OVERLOADED, TOO_LATE, Job
from fmserve.serving.monitoring.counters import DEADLINE, OVERLOAD, Counters

# An overload begins once requests have been late for _PATIENCE_SECONDS, more than _MANY wait, and as many have
# come since. A few dozen busy connections, a pause of the machine or one burst therefore shed nothing.
_MANY = 64
_PATIENCE_SECONDS = 0.02
_CALM_SECONDS = 0.05  # It ends after so long without a late request.
# Faster than any machine scores. A request that would be late even at this pace is not worth starting.
_LEAST_SECONDS_A_BYTE = 1e-9


class Backlog(deque[Job]):
    """Jobs in the order of their arrival. Call `shed` before taking any."""

    def __init__(self, max_wait: float, counters: Counters) -> None:
        super().__init__()
        self._max_wait, self._counters = max_wait, counters
        self._late_since = self._last_late = -math.inf
        self._arrivals = 0  # Since `_late_since`.
        self._is_overloaded = self._is_newest_first = False

    def add(self, jobs: Sequence[Job]) -> None:
        self._arrivals += len(jobs)
        self.extend(jobs)

    def take(self, most_jobs: int, most_bytes: int) -> list[Job]:
        """The oldest, as a rule. Behind a long and late queue every request would be late, so then the newest."""
        jobs, pop = [], self.pop if self._is_newest_first else self.popleft
        for _ in range(min(most_jobs, len(self))):
            jobs.append(job := pop())
            if (most_bytes := most_bytes - len(job.data)) <= 0:
                break
        return jobs

    def refuse_unwanted(self, jobs: Sequence[Job], now: float) -> list[Job]:
        """Refuse the jobs whose callers have gone or whose deadlines cannot be met, and return the others."""
        wanted = []
        for job in jobs:
            if now + len(job.data) * _LEAST_SECONDS_A_BYTE < job.deadline and not job.caller.is_gone:
                wanted.append(job)
            else:
                self._counters.shed[DEADLINE] += not job.caller.is_gone
                job.caller.refuse(TOO_LATE)
        return wanted

    def put_back(self, job: Job) -> None:
        """So that it is taken next."""
        if self._is_newest_first:
            self.append(job)
        else:
            self.appendleft(job)

    def shed(self, now: float) -> None:
        """In an overload, answer 503 to those that have waited too long."""
        if self._is_newest_first and (not self or self[0].queued_at - self._last_late > _CALM_SECONDS):
            self._is_newest_first = False
        if not self or now - self[0].queued_at <= self._max_wait:
            return
        if self[0].queued_at - self._last_late > _CALM_SECONDS:
            self._late_since, self._arrivals, self._is_overloaded = now, 0, False
        self._is_newest_first = self._is_overloaded or len(self) > _MANY
        if not self._is_newest_first:
            return
        self._last_late = now
        self._is_overloaded |= now - self._late_since >= _PATIENCE_SECONDS and self._arrivals >= _MANY
        # The last is kept, or a worker whose every request takes longer than the limit would sit idle.
        while self._is_overloaded and len(self) > 1 and now - self[0].queued_at > self._max_wait:
            self._counters.shed[OVERLOAD] += 1
            self.popleft().caller.refuse(OVERLOADED)
