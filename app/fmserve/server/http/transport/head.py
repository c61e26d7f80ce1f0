"""A request's line and headers, and the shortcut for a caller who sends the same ones again and again."""

import re
from typing import NamedTuple, Self

from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.server.http.protocols.registry import PROTOCOLS
from fmserve.server.http.transport.headers import Headers
from fmserve.serving.counters import OTHER_ROUTE, ROUTES
from fmserve.serving.jobs import Codec

_ENDPOINTS = [
    (endpoint.url_pattern(), ROUTES.index(endpoint.path), endpoint.codec)
    for protocol in PROTOCOLS
    for endpoint in protocol.endpoints
]
_RARE_HEADERS = frozenset([b"x-deadline-ms", b"expect", b"content-encoding", b"transfer-encoding"])
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)\r\n", re.IGNORECASE)


class Head:
    """Requests may share one, so it is never changed. With a `codec`, they go straight to the batcher."""

    def __init__(self, method: bytes, url: bytes, headers: Headers, keep_alive: bool) -> None:
        self.method, self.url, self.headers, self.keep_alive = method, url, headers, keep_alive
        self.is_plain = _RARE_HEADERS.isdisjoint(headers) and int(headers.get(b"content-length", 0)) <= MAX_BODY_BYTES
        self.codec: Codec | None = None
        self.model: str | None = None  # These two are from the path, if its endpoint has them there.
        self.version: str | None = None
        for pattern, route, codec in _ENDPOINTS:
            if method == b"POST" and (match := pattern.fullmatch(url)):
                names = {key: name.decode() for key, name in match.groupdict().items()}
                self.route, self.codec, self.model, self.version = (
                    route,
                    codec,
                    names.get("model"),
                    names.get("version"),
                )
                break
        else:
            self.route = ROUTES.index(self.path) if self.path in ROUTES else OTHER_ROUTE

    @property
    def path(self) -> str:
        return self.url.partition(b"?")[0].decode("latin-1")


class UsualHead(NamedTuple):
    """The bytes of a head that the parser has accepted, on either side of the body's length.

    Parsing a head costs more than scoring an impression, and with another length these bytes mean just the same.
    """

    before_length: bytes
    after_length: bytes
    head: Head

    @classmethod
    def learn(cls, data: bytes, head: Head) -> Self | None:
        """If `data`, which the parser has read whole and whose last head was `head`, is exactly one request."""
        end = data.find(b"\r\n\r\n") + 4
        length = _LENGTH.search(data, 0, end)
        if length is None or end + int(length[1]) != len(data) or not head.keep_alive:
            return None
        return cls(data[: length.start(1)], data[length.end(1) : end], head)

    def body_of(self, data: bytes) -> bytes | None:
        """None unless `data` is exactly one request with this head."""
        before, after, _ = self
        if not data.startswith(before):
            return None
        start = data.find(b"\r", len(before)) + len(after)
        return data[start:] if data[len(before) : start] == b"%d%s" % (len(data) - start, after) else None
