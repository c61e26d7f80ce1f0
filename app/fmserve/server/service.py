"""One worker's state, as its event loop sees it."""

from fmserve.errors import UnavailableError
from fmserve.server.counters import ROUTES, SharedCounters
from fmserve.server.log import log
from fmserve.server.messages import Status
from fmserve.server.served import Desk, Served
from fmserve.server.settings import Settings


class Service:
    def __init__(self, settings: Settings, counters: SharedCounters, status: Status) -> None:
        self.settings = settings
        self.counters = counters
        self.status = status
        self.desk: Desk | None = None
        self.draining = False
        self.count_request = self._count_and_log if settings.access_log else counters.on_loop.count_request

    @property
    def served(self) -> Served | None:
        return self.desk.served if self.desk else None

    @property
    def is_ready(self) -> bool:
        return self.status.ready and self.desk is not None and not self.draining

    def require_served(self) -> Served:
        if self.desk is None:
            raise self.no_model()
        return self.desk.served

    def no_model(self) -> UnavailableError:
        return UnavailableError(f"there is no model yet: {self.why_not_ready()}")

    def why_not_ready(self) -> str:
        if self.draining:
            return "the server is shutting down"
        return "; ".join(problem.message for problem in self.status.problems) or "it is loading"

    def _count_and_log(self, route: int, status: int, seconds: float) -> None:
        self.counters.on_loop.count_request(route, status, seconds)
        log.info("%s %d %.3f ms", ROUTES[route], status, 1000 * seconds)
