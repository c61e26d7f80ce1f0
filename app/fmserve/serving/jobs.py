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

# An overload begins once requests have been late for _PATIENCE_SECONDS, more than _MANY wait, and as many have
# come since. A few dozen busy connections, a pause of the machine or one burst therefore shed nothing.
_MANY = 64
_PATIENCE_SECONDS = 0.02
_CALM_SECONDS = 0.05  # It ends after so long without a late request.


class Codec(NamedTuple):
    """One protocol's form of one kind of request. What it encodes is handed to `Job.respond` unread."""

    decode: Callable[[Any], Any]  # From its transport's Job to a PredictRequest, or a RankRequest if it `is_search`.
    encode: Callable[[Any, Sequence[Scores]], Any]  # From that request, and the Scores of each model that it named.
    is_search: bool = False
    # A shortcut for `decode`. It gives None, or the same request, or a SkimmedRequest if it has had to guess.
    skim: Callable[[Any], Any] | None = None
    most_bytes_on_loop: float = math.inf  # `decode` takes so long over a larger body that it runs in a thread.


class Job:
    """Its transport sets `body`, and `disconnected` if the caller goes away. Times are `time.monotonic`'s.

    Either `respond` or `refuse` is called once, on the event loop.
    """

    codec: Codec
    work: Callable[[Routing, "Job"], object]  # For a background thread.

    def __init__(self) -> None:
        self.body = b""
        self.body_bytes = 0  # Its transport may drop the body at any time, if the caller goes away.
        self.queued_at = 0.0
        self.deadline = math.inf
        self.disconnected = False
        self.request: Any = None  # Decoded.
        # The batcher's record of work under way, which is valid only for `data_plane`.
        self.data_plane: DataPlane | None = None
        self.predictors: Sequence[Predictor] = ()  # One for each model that the request names.
        self.scores: tuple[Scores, ...] = ()  # From the first of those.
        self.search: Search | None = None

    def forget_work(self) -> None:
        """Let go of the deployments, which can be unmapped only when nothing refers to them."""
        self.data_plane, self.predictors, self.scores, self.search = None, (), (), None

    def respond(self, reply: Any) -> None:
        raise NotImplementedError

    def refuse(self, error: RequestError) -> None:
        raise NotImplementedError


class Backlog(deque[Job]):
    """Jobs in the order of their arrival. Call `shed` before taking any."""

    def __init__(self, max_wait: float, counters: Counters) -> None:
        super().__init__()
        self._max_wait, self._counters = max_wait, counters
        self._late_since = self._last_late = -math.inf
        self._arrivals = 0  # Since `_late_since`.
        self._is_overloaded = self._is_newest_first = False

    def add(self, job: Job) -> None:
        self._arrivals += 1
        self.append(job)

    def take(self) -> Job:
        """The oldest, as a rule. Behind a long and late queue every request would be late, so then the newest."""
        return self.pop() if self._is_newest_first else self.popleft()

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
            job = self.popleft()
            job.forget_work()
            job.refuse(OVERLOADED)
