"""A request on its way to a reply, and the queue in which it waits."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from fmserve.errors import RequestError, UnavailableError
from fmserve.serving.counters import OVERLOAD, Counters
from fmserve.serving.data_plane import DataPlane, Search
from fmserve.serving.requests import Scores


class InternalError(RequestError):
    status = 500


# These are handed to jobs, and never raised.
OVERLOADED = UnavailableError("the server is overloaded")
TOO_LATE = UnavailableError("the request cannot be answered within its deadline")
FAILED = InternalError("the server failed on this request, and has logged why")

# However long they have waited, this many requests stay queued: a few dozen busy connections are not an overload.
_NEVER_SHED = 64
# Shedding starts once requests have been late for so long, and a spell of lateness ends after so long without one.
# A pause of the machine, or a short burst, therefore sheds nothing.
_PATIENCE_SECONDS = 0.02
_CALM_SECONDS = 0.05


class Codec(NamedTuple):
    """One protocol's form of one kind of request. What it encodes is handed to `Job.respond` unread."""

    decode: Callable[[bytes], Any]  # To a RankRequest if it `is_search`, or else a PredictRequest.
    encode: Callable[[Scores], Any]
    is_search: bool = False


class Job:
    """Its transport sets `body`, and `disconnected` if the caller goes away. Times are `time.monotonic`'s.

    Either `respond` or `refuse` is called once, on the event loop.
    """

    body = b""
    codec: Codec
    queued_at = 0.0
    deadline = math.inf
    disconnected = False
    request: Any = None  # Decoded, and kept if it has to wait for another batch.
    search: tuple[DataPlane, Search] | None = None  # Under way.

    def respond(self, reply: Any) -> None:
        raise NotImplementedError

    def refuse(self, error: RequestError) -> None:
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
            self.popleft().refuse(OVERLOADED)
        self.extendleft(begun)
