"""What a worker's connections share: the batcher, the FastAPI application, and one budget of memory."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle
from uvicorn.server import ServerState

from fmserve.errors import UnavailableError
from fmserve.server.http.replies import HttpError, http_date
from fmserve.server.http.transport.arrivals import Arrivals
from fmserve.server.http.transport.head import Exchange
from fmserve.server.http.transport.shed_backoff import ShedBackoff
from fmserve.server.http.transport.tokens import TokenCheck
from fmserve.serving.batcher import Batcher
from fmserve.serving.monitoring.counters import MEMORY
from fmserve.serving.state import WorkerState

# A worker holds this much of unanswered requests and untaken replies. Past half of it, only small ones are let in.
MAX_HELD_BYTES = 256 << 20
SMALL_BYTES = 64 << 10


class WorkerResources:
    def __init__(self, state: WorkerState, batcher: Batcher, app: ASGIApp, server_state: ServerState) -> None:
        self.state, self.batcher, self._app, self._server_state = state, batcher, app, server_state
        self.connections: set[Any] = server_state.connections
        self.loop = asyncio.get_running_loop()
        self.token_check = TokenCheck(state.settings) if state.settings.token else None
        self.arrivals = Arrivals(batcher, self.token_check, self._hold_if_room)
        self.delayed_refusals = ShedBackoff(batcher)
        self.held_bytes = 0

    def hold(self, exchange: Exchange, size: int) -> None:
        exchange.held_bytes += size
        self.held_bytes += size
        if self.held_bytes > MAX_HELD_BYTES // 2 and (
            exchange.held_bytes > SMALL_BYTES or self.held_bytes > MAX_HELD_BYTES
        ):
            self.state.counters.on_loop.shed[MEMORY] += 1
            raise UnavailableError("the server is overloaded: it holds too many bytes of requests")

    def _hold_if_room(self, size: int) -> bool:
        """Hold these bytes if that leaves half of the budget free. Otherwise `hold` must decide for each request."""
        if has_room := self.held_bytes + size <= MAX_HELD_BYTES // 2:
            self.held_bytes += size
        return has_room

    def run(self, work: Coroutine[None, None, None]) -> None:
        """As a task that a shutdown waits for."""
        self._server_state.tasks.add(task := self.loop.create_task(work))
        task.add_done_callback(self._server_state.tasks.discard)

    def ask_fastapi(
        self, exchange: Exchange, transport: asyncio.Transport, flow: FlowControl, when_written: Callable[[], None]
    ) -> None:
        """uvicorn runs the application, and writes its reply. Raises HttpError for a URL that is not valid."""
        try:
            url = httptools.parse_url(exchange.head.url)
            path = unquote((url.path or b"/").decode("ascii"))
        except (httptools.HttpParserInvalidURLError, UnicodeDecodeError):
            raise HttpError(400, "the URL is not valid") from None
        scope: Any = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "scheme": "http",
            "method": exchange.head.method.decode(),
            "path": path,
            "query_string": url.query or b"",
            "headers": list(exchange.head.headers.items()),
            "state": {"exchange": exchange},
        }
        cycle = RequestResponseCycle(
            scope=scope,
            transport=transport,
            flow=flow,
            logger=logging.getLogger("uvicorn.error"),
            access_logger=logging.getLogger("uvicorn.access"),
            access_log=False,
            default_headers=[(b"date", http_date(int(time.time())))],
            message_event=asyncio.Event(),
            expect_100_continue=False,
            keep_alive=exchange.keep_alive,
            on_response=when_written,
        )
        cycle.more_body = False  # Routes take the body from the exchange.
        cycle.message_event.set()

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_unless_gone(message: Message) -> None:
                await flow.drain()
                cycle.disconnected = transport.is_closing()
                await send(message)

            await self._app(scope, receive, send_unless_gone)

        self.run(cycle.run_asgi(answer))  # type: ignore[arg-type]
