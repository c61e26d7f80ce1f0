"""uvicorn's HTTP protocol, with a fast path from the parser to the batcher and bounds on what a sender can hold.

An ASGI task, its scope and its messages cost more than scoring an impression does. So `POST /predict` and `POST /rank`
skip them whenever they are the connection's only request, and all else goes to uvicorn and FastAPI as usual.
"""

import asyncio
import math
import socket
import struct
import sys
import time
from collections import deque
from email.utils import formatdate
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from fmserve.errors import RequestError, UnavailableError
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.logger import logger
from fmserve.server.http.json_protocol import PREDICT, RANK
from fmserve.server.http.replies import JSON, HttpJob, Reply, body_too_large, encode, read_budget, refusal
from fmserve.serving.batcher import Batcher
from fmserve.serving.counters import MEMORY, OTHER_ROUTE, ROUTES
from fmserve.serving.jobs import OVERLOADED, Codec
from fmserve.serving.state import WorkerState

MAX_HEAD_BYTES = 64 << 10
MAX_HEADERS = 200
# A worker holds this much of unanswered requests. Past half of it, only small ones are let in.
MAX_HELD_BYTES = 256 << 20
_SMALL_BYTES = 64 << 10
_BYTES_A_PIPELINED_REQUEST = 4 << 10  # What uvicorn keeps for one, beside its body.
_HOLD_STEP_SECONDS, _LONGEST_HOLD_SECONDS = 0.05, 0.2
_CODECS = {"/predict": PREDICT, "/rank": RANK}
_FAST_ROUTES = {path.encode(): (ROUTES.index(path), codec) for path, codec in _CODECS.items()}
_HEAD = b"%sdate: %s\r\ncontent-length: %d\r\n%s\r\n%s"
_HEAD_TOO_LARGE = f"the headers are past the limit of {MAX_HEAD_BYTES:,} bytes or {MAX_HEADERS} lines"
_OVERLOADED = refusal(OVERLOADED)
_NO_MEMORY = refusal(UnavailableError("the server is overloaded: it holds too many bytes of requests"))


class OpenConnections:
    """What a worker's connections share."""

    def __init__(self, state: WorkerState, batcher: Batcher) -> None:
        self.state, self.batcher = state, batcher
        self.held_bytes = 0
        self.connections: set[Connection] = set()
        self.tick()

    def tick(self) -> None:
        """One timer for all connections costs less than one for each request."""
        self.date = formatdate(usegmt=True).encode()
        now = monotonic()
        for connection in list(self.connections):
            connection.close_if_stale(now)
        asyncio.get_running_loop().call_later(min(1, self.state.settings.request_seconds / 2), self.tick)


class FastPathJob(HttpJob):
    """A request on the fast path. To uvicorn it looks like a `RequestResponseCycle`, for pipelining and shutdown."""

    response_started = response_complete = more_body = False
    message_event = asyncio.Event()  # uvicorn sets it when the connection is lost. Nothing waits for it.
    budget = math.inf

    def __init__(self, connection: "Connection", route: tuple[int, Codec], began_at: float, keep_alive: bool) -> None:
        self.connection, self.began_at, self.keep_alive = connection, began_at, keep_alive
        self.route, self.codec = route

    def respond(self, reply: Reply) -> None:
        self.forget_work()
        self.body, self.request = b"", None  # An idle connection keeps its last job.
        self.connection.sheds_in_a_row = 0
        self.connection.finish(self, reply)

    def refuse(self, error: RequestError) -> None:
        if error is not OVERLOADED:
            self.respond(refusal(error))
            return
        self.forget_work()
        self.body, self.request = b"", None
        connection, reply = self.connection, _OVERLOADED
        # A 503 is not free, and callers that retry at once would keep an overload going long after its cause. So each
        # further one in a row is held a little longer.
        hold = min(connection.sheds_in_a_row * _HOLD_STEP_SECONDS, _LONGEST_HOLD_SECONDS, self.deadline - monotonic())
        connection.sheds_in_a_row += 1
        if hold > 0:
            connection.loop.call_later(hold, connection.finish, self, reply)
        else:
            connection.finish(self, reply)


class Connection(HttpToolsProtocol):
    def __init__(self, *, shared: OpenConnections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._shared = shared
        self._incoming: FastPathJob | None = None  # While its body is still coming.
        self._in_fastapi: RequestResponseCycle | None = None
        self._chunks: list[bytes] = []
        self._held: deque[int] = deque()  # The bytes of each unanswered request.
        self._head_bytes = 0  # Received since the last piece of a body.
        self._reading = False  # Whether part of a request has come.
        self._without_upgrade = b""
        self._unsent_bytes = 0  # Of replies that the caller is slow to take.
        self.sheds_in_a_row = 0
        self._active_at = monotonic()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._shared.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        if self._in_fastapi:  # Of pipelined requests, uvicorn tells only the last.
            self._in_fastapi.disconnected = True
        self._shared.connections.discard(self)
        if isinstance(self.cycle, FastPathJob):
            self.cycle.body = b""
        self._shared.held_bytes -= sum(self._held) + self._unsent_bytes
        self._held.clear()
        self.pipeline.clear()
        self._chunks, self._incoming, self.cycle = [], None, None  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 on a request with a body, which the parser then drops. Read it again.
            head, self._without_upgrade = self._without_upgrade, b""
            self.parser = httptools.HttpRequestParser(self)
            if head:
                self.data_received(head + data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError as error:
            logger.warning("a request could not be read: %s", type(error.__context__).__name__)
            self._hang_up(400, "the request could not be read")
        except httptools.HttpParserError as error:
            self._hang_up(400, f"the request is not valid HTTP: {error}")
        if self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self._hang_up(431, _HEAD_TOO_LARGE)

    def on_message_begin(self) -> None:
        self.url, self.headers = b"", []
        self._reading, self._active_at = True, monotonic()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        parser, cycle = self.parser, self.cycle
        route = _FAST_ROUTES.get(self.url)
        # A read may hold a body too, so the headers are measured only if it was large.
        if len(self.headers) > MAX_HEADERS or (
            self._head_bytes > MAX_HEAD_BYTES and self._head_size() > MAX_HEAD_BYTES
        ):
            self._hang_up(431, _HEAD_TOO_LARGE)
        elif parser.should_upgrade():
            self._decline_upgrade()
        elif (
            route is None
            or (cycle is not None and not cycle.response_complete)
            or self.flow.write_paused
            or parser.get_method() != b"POST"
            or parser.get_http_version() != "1.1"
        ):
            self._hand_to_uvicorn()
        else:
            self._held.append(0)
            keep_alive = parser.should_keep_alive() and self._active_at < self.deadline
            self.cycle = self._incoming = job = FastPathJob(self, route, self._active_at, keep_alive)  # type: ignore[assignment]
            headers = dict(self.headers)
            if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
                job.keep_alive &= b"expect" not in headers
                job.refuse(body_too_large())
                return
            if b"expect" in headers:
                self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if b"x-deadline-ms" in headers:
                try:
                    job.budget = read_budget(headers[b"x-deadline-ms"])
                except RequestError as error:
                    job.refuse(error)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        # The rest of a request that was refused early is read and dropped.
        if not self._held or self.cycle.response_complete or self.cycle.disconnected:
            return
        shared, job = self._shared, self._incoming
        size = self._held[-1] = self._held[-1] + len(body)
        shared.held_bytes += len(body)
        if job and size > MAX_BODY_BYTES:
            self._chunks = []
            job.refuse(body_too_large())
        elif shared.held_bytes > (MAX_HELD_BYTES if size <= _SMALL_BYTES else MAX_HELD_BYTES // 2):
            self._refuse_for_memory()
        elif not job:
            super().on_body(body)
        elif self._chunks and len(self._chunks[-1]) < 1024:  # A body sent a byte at a time is not an object a byte.
            self._chunks[-1] += body
        else:
            self._chunks.append(body)

    def on_message_complete(self) -> None:
        if self._without_upgrade:
            return
        job, self._incoming, self._reading, self._head_bytes = self._incoming, None, False, 0
        if job is None:
            if not self.transport.is_closing():
                super().on_message_complete()
        elif not job.response_complete:
            job.body, self._chunks = b"".join(self._chunks), []
            if job.budget < math.inf:
                job.deadline = min(job.began_at, monotonic() - self._time_in_kernel()) + job.budget
            self._shared.batcher.submit(job, job.codec)
        elif not job.keep_alive:
            self.transport.close()

    def finish(self, job: FastPathJob, reply: Reply) -> None:
        status, content, header = reply.status, reply.content, reply.headers
        shared = self._shared
        job.response_started = job.response_complete = True
        if self.transport.is_closing():
            return
        if not job.keep_alive:
            header += b"connection: close\r\n"
        self.transport.write(_HEAD % (STATUS_LINE[status], shared.date, len(content), header, content))
        shared.state.count_request(job.route, status, monotonic() - job.began_at)
        # Closing with a body unread would reset the connection, and the sender would never see why it was refused.
        if not job.keep_alive and job is not self._incoming:
            self.transport.close()
        if self.pipeline:
            self.on_response_complete()
        else:
            shared.held_bytes -= self._held.popleft()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._in_fastapi = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        if self._held:
            self._shared.held_bytes -= self._held.popleft()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unsent_bytes, self._active_at = self.transport.get_write_buffer_size(), monotonic()
        self._shared.held_bytes += self._unsent_bytes

    def resume_writing(self) -> None:
        super().resume_writing()
        self._shared.held_bytes -= self._unsent_bytes
        self._unsent_bytes = 0

    def close_if_stale(self, now: float) -> None:
        settings, waited = self._shared.state.settings, now - self._active_at
        if (self.flow.write_paused or self.transport.is_closing()) and waited > settings.request_seconds:
            self.transport.abort()
        elif self._reading and waited > settings.request_seconds:
            self._hang_up(408, f"the request did not arrive whole within {settings.request_seconds:g} seconds")
        elif not self._held and waited > settings.idle_seconds:
            self.transport.close()

    def _hand_to_uvicorn(self) -> None:
        if self.transport.is_closing():
            return
        url, headers = self.url, self.headers
        self._held.append(_BYTES_A_PIPELINED_REQUEST + self._head_size())
        self._shared.held_bytes += self._held[-1]
        if len(self._held) > 1 and self._shared.held_bytes > MAX_HELD_BYTES // 2:
            self._refuse_for_memory()
            return
        super().on_message_begin()
        super().on_url(url)
        for name, value in headers:
            super().on_header(name, value)
        super().on_headers_complete()

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) for name, value in self.headers)

    def _decline_upgrade(self) -> None:
        if (method := self.parser.get_method()) == b"CONNECT":
            self._hang_up(405, "this server is not a proxy")
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self._without_upgrade = b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, b"".join(lines))
        if self.transport.is_closing():
            self._without_upgrade = b""

    def _refuse_for_memory(self) -> None:
        self._shared.state.counters.on_loop.shed[MEMORY] += 1
        if self._incoming:
            self._chunks = []
            self._incoming.respond(_NO_MEMORY)
        else:
            self._hang_up(503, "the server is overloaded: it holds too many bytes of requests")

    def _hang_up(self, status: int, cause: str) -> None:
        """Close, and say why unless that could be taken for the reply to another request."""
        if self.transport.is_closing():
            return
        cycle = self.cycle
        is_reading_body = self._incoming is not None or (cycle is not None and cycle.more_body)
        if is_reading_body:
            is_next_to_be_answered = len(self._held) == 1 and not cycle.response_started
        else:
            is_next_to_be_answered = not self._held
        if is_next_to_be_answered:
            content = encode({"detail": cause})
            header = JSON + b"connection: close\r\n" + b"retry-after: 1\r\n" * (status == 503)
            self.transport.write(_HEAD % (STATUS_LINE[status], self._shared.date, len(content), header, content))
        route, _ = _FAST_ROUTES.get(getattr(self, "url", b""), (OTHER_ROUTE, None))
        self._shared.state.count_request(route, status, 0)
        if cycle is not None:
            cycle.disconnected = True
        self.transport.close()

    def _time_in_kernel(self) -> float:
        """At least how long the request's last bytes waited in the socket, where no clock of ours could see them."""
        if sys.platform != "linux":
            return 0.0
        info = self.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
        (last_data_received_ms,) = struct.unpack_from("I", info, 52)
        return max(float(last_data_received_ms) / 1000 - _KERNEL_TICK, 0.0)


# TCP_INFO counts in the kernel's ticks, which is also the resolution of CLOCK_MONOTONIC_COARSE, clock number 6.
_KERNEL_TICK = time.clock_getres(6) if sys.platform == "linux" else 0.0
