"""Turns one connection's bytes into whole requests, within the limits on their size. httptools parses them."""

from collections.abc import Sequence
from time import monotonic
from typing import Protocol

import httptools

from fmserve.errors import RequestError
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.logger import logger
from fmserve.server.http.replies import HttpError
from fmserve.server.http.transport.head import Head
from fmserve.server.http.transport.headers import MAX_HEAD_BYTES, MAX_HEADERS, body_too_large, join_repeated

_LEAST_PIECE_BYTES = 1024


class Receiver(Protocol):
    """For each request it gets `head`, then either `body` or `skipped`. It may raise RequestError to skip the body."""

    def head(self, head: Head, began_at: float) -> None: ...

    def hold(self, size: int) -> None:
        """So many more bytes of the body are kept."""

    def body(self, body: bytes) -> None: ...

    def skipped(self, error: RequestError) -> None:
        """The rest of this request will be read and dropped."""


class RequestReader:
    """The `on_…` methods are the parser's callbacks."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._parser = self._new_parser()
        self.is_in_request = self.is_skipping = self._is_stopped = False
        self.began_at = 0.0  # The last request's first byte.
        self._url = b""
        self._lines: list[tuple[bytes, bytes]] = []
        self._pieces: list[bytes] = []
        self._body_bytes = 0
        self._head_bytes = 0  # Received since the last piece of a body.
        self._without_upgrade = b""

    def feed(self, data: bytes) -> None:
        """After it has raised HttpError, nothing more can be read."""
        while data:
            self._head_bytes += len(data)
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client offers HTTP/2 on a request with a body, which the parser then drops. Read it again.
                data = self._without_upgrade + data[upgrade.args[0] :]
                self._without_upgrade, self._parser = b"", self._new_parser()
            except httptools.HttpParserCallbackError as error:
                if isinstance(error.__context__, HttpError):
                    raise error.__context__ from None
                logger.warning("a request could not be read: %s", type(error.__context__).__name__)
                raise HttpError(400, "the request could not be read") from None
            except httptools.HttpParserError as error:
                raise HttpError(400, f"the request is not valid HTTP: {error}") from None
        if self.is_in_request and (self._head_bytes > MAX_HEAD_BYTES or len(self._lines) > MAX_HEADERS):
            raise _head_too_large()

    def stop(self) -> None:
        """The receiver gets no more, even of the bytes being fed."""
        self._is_stopped = self.is_skipping = True
        self._pieces = []
        del self._parser  # It refers to this reader, so both would wait for the garbage collector.

    def on_message_begin(self) -> None:
        self._url, self._lines, self.is_in_request, self.began_at = b"", [], True, monotonic()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._lines.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if self._is_stopped:
            return
        parser, lines = self._parser, self._lines
        # A read may hold a body too, so the head is measured only if the read was large.
        if len(lines) > MAX_HEADERS or (self._head_bytes > MAX_HEAD_BYTES and self._head_size() > MAX_HEAD_BYTES):
            raise _head_too_large()
        if parser.should_upgrade():
            self._without_upgrade = _without_upgrade(parser.get_method(), self._url, lines)
            return
        if len(headers := dict(lines)) < len(lines):
            headers = join_repeated(lines)
        keep_alive = parser.should_keep_alive() and (b"connection" not in headers or parser.get_http_version() == "1.1")
        if parser.get_http_version() == "1.0":  # Its caller would take `100 Continue` for the reply.
            headers.pop(b"expect", None)
        try:
            self._receiver.head(Head(parser.get_method(), self._url, headers, keep_alive), self.began_at)
        except RequestError as error:
            self._skip(error)

    def on_body(self, piece: bytes) -> None:
        self._head_bytes = 0
        if self.is_skipping:
            return
        self._body_bytes += len(piece)
        try:
            if self._body_bytes > MAX_BODY_BYTES:
                raise body_too_large()
            self._receiver.hold(len(piece))
        except RequestError as error:
            self._skip(error)
            return
        pieces = self._pieces
        if pieces and len(pieces[-1]) < _LEAST_PIECE_BYTES:  # A body sent a byte at a time is not an object a byte.
            pieces[-1] += piece
        else:
            pieces.append(piece)

    def on_message_complete(self) -> None:
        if not (self.is_skipping or self._without_upgrade):
            body, self._pieces = b"".join(self._pieces), []
            self._receiver.body(body)
        self.is_in_request, self.is_skipping, self._body_bytes, self._head_bytes = False, self._is_stopped, 0, 0

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # What follows is dropped, and is no error.
        return parser

    def _skip(self, error: RequestError) -> None:
        self.is_skipping, self._pieces = True, []
        self._receiver.skipped(error)

    def _head_size(self) -> int:
        return len(self._url) + sum(len(name) + len(value) for name, value in self._lines)


def _head_too_large() -> HttpError:
    return HttpError(431, f"the headers are past the limit of {MAX_HEAD_BYTES:,} bytes or {MAX_HEADERS} lines")


def _without_upgrade(method: bytes, url: bytes, lines: Sequence[tuple[bytes, bytes]]) -> bytes:
    if method == b"CONNECT":
        raise HttpError(405, "this server is not a proxy")
    kept = b"".join(b"%s: %s\r\n" % line for line in lines if line[0] != b"upgrade")
    return b"%s %s HTTP/1.1\r\n%s\r\n" % (method, url, kept)
