"""One request and its reply, and what its head decides: where it goes, and whether its caller may ask."""

import math
from functools import lru_cache
from hmac import compare_digest
from typing import Protocol

from fmserve.errors import RequestError
from fmserve.server.http.headers import Headers, bears_token
from fmserve.server.http.protocols import PROTOCOLS, protocol_of
from fmserve.server.http.replies import HttpError, HttpJob, Reply
from fmserve.serving.counters import OTHER_ROUTE, ROUTES
from fmserve.serving.jobs import OVERLOADED, Codec
from fmserve.serving.settings import Settings

_ENDPOINTS = [
    (endpoint.url_pattern(), ROUTES.index(endpoint.path), endpoint.codec)
    for protocol in PROTOCOLS
    for endpoint in protocol.endpoints
]
# The probes, and the files of the console and of /docs, which hold nothing of any model.
_OPEN_PATHS = {"/", "/docs", *(path for protocol in PROTOCOLS for path in protocol.probes)}
_OPEN_FOLDERS = ("/console/", "/docs/")


class Replier(Protocol):
    def finish(self, exchange: "Exchange", reply: Reply) -> None: ...

    def finish_shed(self, exchange: "Exchange", reply: Reply) -> None: ...


class Exchange(HttpJob):
    """If it has a `fast_codec` it goes straight to the batcher, since ASGI costs more than scoring an impression."""

    budget = math.inf  # X-Deadline-Ms, in seconds.
    compression: bytes | None = None
    error: RequestError | None = None  # Found while it was read.

    def __init__(
        self, connection: Replier, method: bytes, url: bytes, headers: Headers, keep_alive: bool, began_at: float
    ) -> None:
        super().__init__()
        self.connection, self.method, self.url, self.headers = connection, method, url, headers
        self.keep_alive, self.began_at = keep_alive, began_at
        self.held_bytes = 0
        self.route, self.fast_codec, self.model = _find_endpoint(url) if method == b"POST" else _NO_ENDPOINT

    @property
    def path(self) -> str:
        return self.url.partition(b"?")[0].decode("latin-1")

    def respond(self, reply: Reply) -> None:
        self.connection.finish(self, reply)

    def refusal(self, error: RequestError) -> Reply:
        return protocol_of(self.path).refusal(error)

    def refuse(self, error: RequestError) -> None:
        reply = self.refusal(error)
        if self.fast_codec is None and self.path in ROUTES:
            self.route = ROUTES.index(self.path)
        if error is OVERLOADED:
            self.connection.finish_shed(self, reply)
        else:
            self.connection.finish(self, Reply(reply.status, b"", reply.headers) if self.method == b"HEAD" else reply)


_NO_ENDPOINT = OTHER_ROUTE, None, None


@lru_cache(maxsize=128)
def _find_endpoint(url: bytes) -> tuple[int, Codec | None, str | None]:
    """The route that the metrics count, its codec, and the model's name if the path has one."""
    for pattern, route, codec in _ENDPOINTS:
        if match := pattern.fullmatch(url):
            return route, codec, match[1].decode() if match.groups() else None
    return _NO_ENDPOINT


class TokenCheck:
    """For a server that has FMSERVE_TOKEN. One header holds one token, so the admin's is let in too."""

    def __init__(self, settings: Settings) -> None:
        self._tokens = settings.token, settings.admin_token
        self._usual_header = f"Bearer {settings.token}".encode()

    def check(self, exchange: Exchange) -> None:
        if not (
            compare_digest(exchange.headers.get(b"authorization", b""), self._usual_header)
            or any(bears_token(exchange.headers, token) for token in self._tokens)
            or exchange.path in _OPEN_PATHS
            or exchange.path.startswith(_OPEN_FOLDERS)
        ):
            raise HttpError(401, "send this server's FMSERVE_TOKEN as `Authorization: Bearer …`")
