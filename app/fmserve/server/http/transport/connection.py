"""One caller's connection: it answers their requests one at a time and in order, and closes without losing a reply."""

import asyncio
import math
import socket
from collections import deque
from functools import partial
from time import monotonic
from typing import cast

from uvicorn.protocols.http.flow_control import FlowControl

from fmserve.errors import RequestError
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.server.http.protocols.registry import protocol_of
from fmserve.server.http.replies import JSON_LENGTH_HEADER, HttpError, read_reply
from fmserve.server.http.transport.head import Exchange, Head
from fmserve.server.http.transport.headers import (
    DEADLINE_HEADER,
    body_too_large,
    decompress,
    read_budget,
    read_compression,
    time_in_socket,
)
from fmserve.server.http.transport.reader import RequestReader
from fmserve.server.http.transport.worker_resources import SMALL_BYTES, WorkerResources
from fmserve.serving.jobs import OVERLOADED, Job, Reply

_BYTES_A_PIPELINED_REQUEST = 2 << 10  # What is kept for one, beside its own bytes.
_SHED_AGAIN_SECONDS = 1
_FIRST_REQUEST_SECONDS = 0.1  # A connection that has been silent for less than this may be about to ask.


class Connection(asyncio.Protocol):
    """It is the Caller of its current request's job."""

    def __init__(self, shared: WorkerResources, accepted: socket.socket) -> None:
        self._shared, self._socket = shared, accepted
        self._unread = shared.arrivals.unread
        self._is_between_requests = True  # If so, nothing is being read, waits, or is being written.
        self.is_gone = False
        self._reader: RequestReader | None = RequestReader(self)  # None once no more requests will be read.
        self._incoming: Exchange | None = None  # While its body is still coming.
        self.current: Exchange | None = None  # Being answered.
        self._pipelined: deque[Exchange] = deque()
        self._unsent_bytes = 0  # Of replies that the caller is slow to take.
        self._shed_at = -math.inf
        self._is_retired = shared.state.draining
        self._caller_has_finished = False
        self.active_at = monotonic()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._flow = FlowControl(self._transport)
        self._shared.connections.add(self)

    def data_received(self, data: bytes) -> None:
        is_between_requests, self._is_between_requests, unread = self._is_between_requests, False, self._unread
        if is_between_requests and len(data) <= SMALL_BYTES:
            if not unread:
                self._shared.arrivals.begin_turn()
            unread[self] = data
        else:
            self.parse(data)

    def eof_received(self) -> bool:
        """A caller may close its own half and still wait for its replies."""
        self.parse()
        self._caller_has_finished = True
        self._stop_reading()
        return self.current is not None or bool(self._pipelined)

    def connection_lost(self, exc: Exception | None) -> None:
        self._shared.connections.discard(self)
        self._stop_reading()
        self._drop_pipelined()
        self._unread.pop(self, None)
        self.is_gone = True
        # A job holds its bytes until it is answered.
        if self.current is not None and self.current.head.target is None:
            self._release(self.current)
            self.current = None
        self.resume_writing()

    def pause_writing(self) -> None:
        self._flow.pause_writing()
        self._unsent_bytes, self.active_at = self._transport.get_write_buffer_size(), monotonic()
        self._shared.held_bytes += self._unsent_bytes

    def resume_writing(self) -> None:
        self._flow.resume_writing()
        self._shared.held_bytes -= self._unsent_bytes
        self._unsent_bytes = 0
        self._start_next()

    # What the Arrivals call.

    def parse(self, data: bytes = b"") -> None:
        """The parser reads these bytes, after any that the Arrivals still have."""
        data = self._unread.pop(self, b"") + data
        if data and self._reader is not None:
            try:
                self._reader.feed(data)
            except HttpError as error:
                self._refuse_and_close(error)

    def seconds_in_socket(self) -> float:
        return time_in_socket(self._socket)

    # What the reader calls.

    def head(self, head: Head, began_at: float) -> None:
        self._incoming = exchange = Exchange(head, began_at, head.keep_alive)
        if self._shared.token_check is not None:
            self._shared.token_check.check(head)
        self._read_headers(exchange)

    def hold(self, size: int) -> None:
        self._shared.hold(cast(Exchange, self._incoming), size)

    def body(self, body: bytes) -> None:
        exchange, self._incoming = cast(Exchange, self._incoming), None
        exchange.body = body
        if exchange.budget < math.inf:
            exchange.deadline = min(exchange.began_at, monotonic() - self.seconds_in_socket()) + exchange.budget
        self._queue(exchange)

    def skipped(self, error: RequestError) -> None:
        exchange, self._incoming = cast(Exchange, self._incoming), None
        exchange.error = error.with_traceback(None)
        exchange.keep_alive &= b"expect" not in exchange.head.headers  # Such a caller may yet send its body.
        self._release(exchange)
        self._queue(exchange)

    # What the batcher calls.

    def respond(self, reply: Reply) -> bool:
        if (exchange := self.current) is None:
            return False
        if self._transport.is_closing():
            self._release(exchange)
            return False
        keep_alive = exchange.keep_alive and not self._is_retired
        self._transport.write(reply if keep_alive else reply.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
        self._end(keep_alive)
        return True

    def refuse(self, error: RequestError) -> None:
        if (exchange := self.current) is None:
            return
        reply = protocol_of(exchange.head.path).refusal(error)
        if error is OVERLOADED:
            last_shed_at, self._shed_at = self._shed_at, monotonic()
            if self._shed_at - last_shed_at <= _SHED_AGAIN_SECONDS:  # One who is seldom shed is told at once.
                self._release(exchange)
                self._shared.delayed_refusals.add(partial(self._send_refusal, exchange, reply), exchange.deadline)
                return
        self._send_refusal(exchange, reply)

    # What the server calls.

    def retire(self, within: float = 0) -> None:
        """The next reply closes the connection."""
        self._is_retired = True

    def shutdown(self) -> None:
        self.retire()
        self.parse()
        if self._is_idle():
            self._transport.close()
        elif self._incoming is None:
            self._stop_reading()

    def make_room(self, now: float) -> None:
        self.retire()
        if self.current is None and self not in self._unread and now - self.active_at > _FIRST_REQUEST_SECONDS:
            self._transport.abort()

    def close_if_stale(self, now: float) -> None:
        settings, reader = self._shared.state.settings, self._reader
        if self._flow.write_paused or self._transport.is_closing() or (reader is None and self._is_idle()):
            if now - self.active_at > settings.request_seconds:
                self._transport.abort()
        elif self.current is not None or self._pipelined or self in self._unread:
            return
        elif reader is not None and reader.is_in_request:
            if now - max(reader.began_at, self.active_at) > settings.request_seconds:
                cause = f"the request did not arrive whole within {settings.request_seconds:g} seconds"
                self._refuse_and_close(HttpError(408, cause))
        elif now - self.active_at > settings.idle_seconds:
            self._transport.close()

    def _send_refusal(self, exchange: Exchange, reply: Reply) -> None:
        status, _, content = read_reply(reply)
        if self.respond(reply.removesuffix(content) if exchange.head.method == b"HEAD" else reply):
            self._shared.state.count_request(exchange.head.route, status, self.active_at - exchange.began_at)

    def _is_idle(self) -> bool:
        return self.current is None and self._incoming is None and not self._pipelined

    def _read_headers(self, exchange: Exchange) -> None:
        headers = exchange.head.headers
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise body_too_large()
        if DEADLINE_HEADER in headers:
            exchange.budget = read_budget(headers[DEADLINE_HEADER])
        if b"content-encoding" in headers or b"transfer-encoding" in headers:
            exchange.compression = read_compression(headers)
        if b"expect" in headers and self.current is None and not self._pipelined:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _queue(self, exchange: Exchange) -> None:
        if self.current is None and not self._pipelined and not self._flow.write_paused:
            self._start(exchange)
        else:
            self._transport.pause_reading()
            self._pipelined.append(exchange)
            head_bytes = len(exchange.head.url) + sum(
                len(name + value) for name, value in exchange.head.headers.items()
            )
            try:
                self._shared.hold(exchange, _BYTES_A_PIPELINED_REQUEST + head_bytes)
            except RequestError as error:
                exchange.error, exchange.keep_alive = error, False
                self._stop_reading()

    def _start_next(self) -> None:
        if self.current is None and self._pipelined and not self._flow.write_paused:
            exchange = self._pipelined.popleft()
            if not self._pipelined:
                self._resume_reading()
            self._start(exchange)

    def _start(self, exchange: Exchange) -> None:
        self.current, head = exchange, exchange.head
        if exchange.error is not None:
            self.refuse(exchange.error)
        elif exchange.compression is not None and exchange.body:
            self._shared.run(self._decompress_and_start(exchange, exchange.compression))
        elif head.target is not None:
            times, json_length = (
                (exchange.began_at, monotonic(), exchange.deadline),
                head.headers.get(JSON_LENGTH_HEADER),
            )
            self._shared.batcher.submit([Job(self, head.target, exchange.body, 0, *times, json_length)])
        else:
            exchange.keep_alive &= not self._is_retired
            try:
                self._shared.ask_fastapi(exchange, self._transport, self._flow, lambda: self._end(exchange.keep_alive))
            except HttpError as error:
                self.refuse(error)

    async def _decompress_and_start(self, exchange: Exchange, compression: bytes) -> None:
        body = bytearray()
        try:
            for piece in decompress(exchange.body, compression):
                if self.is_gone:
                    break
                if len(body) + len(piece) > MAX_BODY_BYTES:
                    raise body_too_large()
                self._shared.hold(exchange, len(piece))
                body += piece
                await asyncio.sleep(0)
        except RequestError as error:
            exchange.error = error.with_traceback(None)
        if self.is_gone:
            self._release(exchange)
        else:
            exchange.body, exchange.compression = bytes(body), None
            self._start(exchange)

    def _end(self, keep_alive: bool) -> None:
        """The current exchange's reply has been written."""
        if self.current is None:  # The connection was lost meanwhile.
            return
        self._shared.held_bytes -= self.current.held_bytes
        self.current, self.active_at = None, monotonic()
        if keep_alive and self._pipelined:
            self._shared.loop.call_soon(self._start_next)
        elif not keep_alive or self._reader is None:
            self._close()
        else:
            self._is_between_requests = not (self._reader.is_in_request or self._flow.write_paused)

    def _refuse_and_close(self, error: HttpError) -> None:
        """For a request that cannot be read to its end."""
        if self._reader is None:
            return
        if not self._reader.is_skipping:  # Or else it has its reply already.
            exchange = self._incoming or Exchange(Head(b"", b"", {}, keep_alive=False), monotonic(), False)
            exchange.error, exchange.keep_alive = error.with_traceback(None), False
            self._pipelined.append(exchange)
        self._stop_reading()
        if self._is_idle():
            self._close()
        self._start_next()

    def _close(self) -> None:
        """Closing with bytes unread would reset the connection, and the caller might never see its last reply."""
        more_may_come = self._reader is None or self._reader.is_in_request or self._pipelined
        self._stop_reading()
        self._drop_pipelined()
        if more_may_come and not self._caller_has_finished and not self._transport.is_closing():
            self._transport.write_eof()
            self._resume_reading()
        else:
            self._transport.close()

    def _resume_reading(self) -> None:
        if not (self._caller_has_finished or self._transport.is_closing()):
            self._transport.resume_reading()

    def _stop_reading(self) -> None:
        if self._incoming is not None:
            self._release(self._incoming)
        if self._reader is not None:
            self._reader.stop()
        self._reader = self._incoming = None
        self._is_between_requests = False

    def _drop_pipelined(self) -> None:
        while self._pipelined:
            self._release(self._pipelined.pop())

    def _release(self, exchange: Exchange) -> None:
        self._shared.held_bytes -= exchange.held_bytes
        exchange.held_bytes, exchange.body = 0, b""
