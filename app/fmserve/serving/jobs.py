"""A request on its way to a reply, and the queue in which it waits."""

import math
from collections import deque
from collections.abc import Generator

from fmserve.errors import UnavailableError
from fmserve.server.http.json_protocol import PredictBody, Reply, refusal
from fmserve.serving.counters import OVERLOAD, Counters
from fmserve.serving.deployment import DataPlane

OVERLOADED = refusal(UnavailableError("the server is overloaded"))
TOO_LATE = refusal(UnavailableError("the request cannot be answered within its deadline"))

# However long they have waited, this many requests stay queued: a few dozen busy connections are not an overload.
_NEVER_SHED = 64
# Shedding starts once requests have been late for so long, and a spell of lateness ends after so long without one.
# A pause of the machine, or a short burst, therefore sheds nothing.
_PATIENCE_SECONDS = 0.02
_CALM_SECONDS = 0.05


class Job:
    """Its transport sets `body`, and `disconnected` if the caller goes away. Times are `time.monotonic`'s."""

    body = b""
    queued_at = 0.0
    deadline = math.inf
    disconnected = False
    request: PredictBody | None = None  # Kept if it has to wait for another batch.
    search: tuple[DataPlane, Generator[None, None, Reply]] | None = None  # Under way.

    def respond(self, reply: Reply) -> None:
        """Called once, on the event loop."""
        raise NotImplementedError


class Backlog(deque[Job]):
    def __init__(self, max_wait: float, counters: Counters) -> None:
        super().__init__()
        self._max_wait, self._counters = max_wait, counters
        self._late_since = self._last_late = -math.inf

    def shed(self, now: float) -> None:
        """In a lasting overload, answer 503 to those that have waited too long."""
        if len(self) <= _NEVER_SHED or now - self[0].queued_at <= self._max_wait:
            return
        if self[0].queued_at - self._last_late > _CALM_SECONDS:
            self._late_since = now
        self._last_late = now
        if now - self._late_since < _PATIENCE_SECONDS:
            return
        # A search that has begun is finished, or under a lasting overload none would be.
        begun = [self.popleft()] if self[0].search else []
        while len(self) > _NEVER_SHED and now - self[0].queued_at > self._max_wait:
            self._counters.shed[OVERLOAD] += 1
            self.popleft().respond(OVERLOADED)
        self.extendleft(begun)
