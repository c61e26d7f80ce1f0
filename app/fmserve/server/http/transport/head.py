"""A request's line and headers, and what a connection knows of it until it is answered."""

import math
from functools import lru_cache
from typing import Any

from msgspec import Struct

from fmserve.errors import RequestError
from fmserve.server.http.protocols.registry import PROTOCOLS
from fmserve.server.http.transport.headers import Headers
from fmserve.serving.jobs import Codec
from fmserve.serving.monitoring.counters import OTHER_ROUTE, ROUTES

_ENDPOINTS = [
    (endpoint.url_pattern(), ROUTES.index(endpoint.path), endpoint.codec)
    for protocol in PROTOCOLS
    for endpoint in protocol.endpoints
]


class Head:
    """Requests may share one, so it is never changed. With a `codec`, they go straight to the batcher."""

    def __init__(self, method: bytes, url: bytes, headers: Headers, keep_alive: bool) -> None:
        self.method, self.url, self.headers, self.keep_alive = method, url, headers, keep_alive
        self.codec: Codec[Any, Any] | None = None
        self.model: str | None = None  # These two are from the path, if its endpoint has them there.
        self.version: str | None = None
        for pattern, route, codec in _ENDPOINTS:
            if method == b"POST" and (match := pattern.fullmatch(url)):
                names = {key: name.decode() for key, name in match.groupdict().items()}
                self.route, self.codec = route, codec
                self.model, self.version = names.get("model"), names.get("version")
                break
        else:
            self.route = ROUTES.index(self.path) if self.path in ROUTES else OTHER_ROUTE

    @property
    def path(self) -> str:
        return self.url.partition(b"?")[0].decode("latin-1")


@lru_cache(256)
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
