"""A request on its way to a reply, and the queue in which it waits."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fmserve.errors import RequestError, UnavailableError
from fmserve.serving.counters import OVERLOAD, Counters
from fmserve.serving.data_plane import DataPlane, Predictor, Search
from fmserve.serving.requests import Scores
from fmserve.serving.routing import Routing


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

    decode: Callable[[Any], Any]  # From its transport's Job to a PredictRequest, or a RankRequest if it `is_search`.
    encode: Callable[[Any, Sequence[Scores]], Any]  # From that request, and the Scores of each model that it named.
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
    # The rest is the batcher's record of work under way, which is valid only for `data_plane`.
    request: Any = None
    data_plane: DataPlane | None = None
    predictors: Sequence[Predictor] = ()  # One for each model that the request names.
    scores: tuple[Scores, ...] = ()  # From the first of those.
    search: Search | None = None
    work: Callable[[Routing, "Job"], object]  # For a side thread.

    def forget_work(self) -> None:
        """Let go of the deployments, which can be unmapped only when nothing refers to them."""
        self.data_plane, self.predictors, self.scores, self.search = None, (), (), None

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
