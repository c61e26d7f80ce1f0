"""One worker's state, as its event loop sees it."""

from collections.abc import Callable, Sequence
from typing import Any

from fmserve.errors import UnavailableError
from fmserve.logger import logger
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.counters import ROUTES, SharedCounters
from fmserve.serving.monitoring.status import Status
from fmserve.serving.settings import Settings
from fmserve.store import DEFAULT_NAME

# Called on the event loop with what a codec has encoded: a batch's requests, the indices of some, and their answer.
RecordAnswer = Callable[[Any, Sequence[int], Any], None]


class WorkerState:
    def __init__(self, settings: Settings, counters: SharedCounters, status: Status) -> None:
        self.settings = settings
        self.counters = counters
        self.status = status
        self.data_plane: DataPlane | None = None
        self.recorder: RecordAnswer | None = None
        self.draining = False
        self.count_request = self._count_and_log if settings.access_log else counters.on_loop.count_request

    @property
    def deployment(self) -> Deployment | None:
        """The default model's live one."""
        route = self.data_plane and self.data_plane.routing.routes.get(DEFAULT_NAME)
        return route.live if route else None

    @property
    def is_ready(self) -> bool:
        return self.status.ready and self.data_plane is not None and not self.draining

    def no_model(self) -> UnavailableError:
        return UnavailableError(f"there is no model yet: {self.why_not_ready()}")

    def why_not_ready(self) -> str:
        if self.draining:
            return "the server is shutting down"
        return "; ".join(problem.message for problem in self.status.problems) or "it is loading"

    def _count_and_log(self, route: int, status: int, seconds: float, count: int = 1) -> None:
        self.counters.on_loop.count_request(route, status, seconds, count)
        for _ in range(count):
            logger.info("%s %d %.3f ms", ROUTES[route], status, 1000 * seconds)
