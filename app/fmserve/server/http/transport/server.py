"""A worker's HTTP server: uvicorn's, with connections of our own, accepted in bulk and capped in number."""

import heapq
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic

import uvicorn
from starlette.types import ASGIApp

from fmserve.server.http.transport.connection import Connection
from fmserve.server.http.transport.worker_resources import WorkerResources
from fmserve.serving.batcher import Batcher
from fmserve.serving.state import WorkerState

FINISH_SECONDS = 5  # For requests that are still under way after draining.
_MOST_DESCRIPTORS = 1 << 16
_SPARE_DESCRIPTORS = 1024  # For mapped files, twice over in a swap, and the prediction log.
_ACCEPTS_A_TURN = 512
_PAUSE_WHEN_FULL_SECONDS = 0.02


class HttpServer(uvicorn.Server):
    def __init__(self, state: WorkerState, batcher: Batcher, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            timeout_lame_duck=state.settings.drain_seconds,
            timeout_graceful_shutdown=FINISH_SECONDS,
        )
        config.load()
        super().__init__(config)
        self._state, self._shared = state, WorkerResources(state, batcher, app, self.server_state)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Only SIGTERM. Ctrl-C is the supervisor's to handle, and it starts workers with SIGINT blocked."""
        self._shared.loop.add_signal_handler(signal.SIGTERM, self._drain)
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self.servers = [Acceptor(listener, self._shared) for listener in sockets or ()]  # type: ignore[misc]
        self._tick()

    def _drain(self) -> None:
        self.should_exit = self._state.draining = True

    def _tick(self) -> None:
        """One timer for all connections costs less than one for each request."""
        self._shared.loop.call_later(min(1, self._state.settings.request_seconds / 2), self._tick)
        now = monotonic()
        for connection in list(self._shared.connections):
            connection.close_if_stale(now)


class Acceptor:
    """The event loop's own accepts one connection a turn, which starves new callers just when turns are long."""

    def __init__(self, listener: socket.socket, shared: WorkerResources) -> None:
        self._listener, self._shared = listener, shared
        self._most_connections = _most_connections()
        self._opening = 0  # Accepted, and not yet among the connections.
        self._is_closed = False
        listener.setblocking(False)
        self._resume()

    def close(self) -> None:
        self._is_closed = True
        self._shared.loop.remove_reader(self._listener)

    async def wait_closed(self) -> None:
        """`close` leaves nothing to wait for."""

    def _resume(self) -> None:
        if not self._is_closed:
            self._shared.loop.add_reader(self._listener, self._accept_all)

    def _accept_all(self) -> None:
        room = self._most_connections - len(self._shared.connections) - self._opening
        if room <= 0:
            self._make_room()
        for _ in range(min(room, _ACCEPTS_A_TURN)):
            try:
                accepted, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # The process or the machine is out of descriptors or buffers.
                self._make_room()
                return
            self._opening += 1
            self._shared.run(self._open(accepted))

    async def _open(self, accepted: socket.socket) -> None:
        try:
            await self._shared.loop.connect_accepted_socket(partial(Connection, self._shared, accepted), accepted)
        except OSError:  # Its caller has gone already.
            accepted.close()
        finally:
            self._opening -= 1

    def _make_room(self) -> None:
        """A caller is waiting, who may be a probe, so those that have been quiet for longest give way."""
        connections, now = self._shared.connections, monotonic()
        for connection in heapq.nsmallest(len(connections) // 8 + 1, connections, key=lambda one: one.active_at):
            connection.make_room(now)
        self._shared.state.counters.on_loop.connection_cap_reached[0] += 1
        self._shared.loop.remove_reader(self._listener)
        self._shared.loop.call_later(_PAUSE_WHEN_FULL_SECONDS, self._resume)


def _most_connections() -> int:
    """Raises the limit on descriptors as far as is allowed, since its usual 1,024 is too few for a server."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    with suppress(ValueError, OSError):  # macOS has a further limit of its own.
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        soft = wanted
    return soft - min(soft // 2, _SPARE_DESCRIPTORS)
