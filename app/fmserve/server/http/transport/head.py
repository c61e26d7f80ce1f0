"""A request's line and headers, and what a connection knows of it until it is answered."""

import math
from functools import lru_cache

from msgspec import Struct

from fmserve.errors import RequestError
from fmserve.server.http.protocols.registry import PROTOCOLS
from fmserve.server.http.transport.headers import LONGEST_URL, Headers
from fmserve.serving.jobs import Target
from fmserve.serving.monitoring.counters import OTHER_ROUTE, ROUTES

_ENDPOINTS = [
    (endpoint.url_pattern(), ROUTES.index(endpoint.path), endpoint.codec)
    for protocol in PROTOCOLS
    for endpoint in protocol.endpoints
]


class Head:
    """Requests may share one, so it is never changed. With a `target`, they go straight to the batcher."""

    def __init__(self, method: bytes, url: bytes, headers: Headers, keep_alive: bool) -> None:
        self.method, self.url, self.headers, self.keep_alive = method, url, headers, keep_alive
        self.target = _target_of(url) if method == b"POST" and len(url) <= LONGEST_URL else None

    @property
    def route(self) -> int:
        if self.target is not None and self.target.route is not None:
            return self.target.route
        return ROUTES.index(self.path) if self.path in ROUTES else OTHER_ROUTE

    @property
    def path(self) -> str:
        return self.url.partition(b"?")[0].decode("latin-1")


@lru_cache(1024)
def _target_of(url: bytes) -> Target | None:
    for pattern, route, codec in _ENDPOINTS:
        if match := pattern.fullmatch(url):
            return Target(codec, route, **{key: name.decode() for key, name in match.groupdict().items()})
    return None


@lru_cache(1024)
def plain_head(url: bytes) -> Head:
    """For all the plain requests to one URL. What matters of their headers is in their jobs."""
    return Head(b"POST", url, {}, keep_alive=True)


class Exchange(Struct, gc=False):
    """One request, from its head until its reply has been written."""

    head: Head
    began_at: float
    keep_alive: bool
    held_bytes: int = 0  # Its part of the worker's budget of memory.
    deadline: float = math.inf
    budget: float = math.inf  # X-Deadline-Ms, in seconds. It and the rest are only for what the parser reads.
    body: bytes = b""
    compression: bytes | None = None
    error: RequestError | None = None  # Found while it was read.
