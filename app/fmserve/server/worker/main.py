"""A worker process: it answers requests with what the supervisor hands it, and ends when the supervisor does."""

import asyncio
import gc
import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import BinaryIO

import uvicorn
import uvloop

from fmserve.errors import RequestError
from fmserve.logger import logger, start_logging
from fmserve.server.http.app import create_app
from fmserve.server.http.connection import Connection, OpenConnections
from fmserve.server.http.json_protocol import RankBody, read_body, read_predict
from fmserve.server.messages import Applied, Channel, Reload, Reloaded, Start, Update
from fmserve.server.ports import listen
from fmserve.serving.batcher import CAPACITY, Batcher
from fmserve.serving.counters import Counters, SharedCounters
from fmserve.serving.deployment import DataPlane, Deployment, retire
from fmserve.serving.settings import Settings
from fmserve.serving.state import WorkerState

FINISH_SECONDS = 5  # For requests that are still under way after draining.


class Updater:
    """The worker's end of its channel. It runs in a thread, and changes the state only on the event loop."""

    def __init__(self, channel: Channel, state: WorkerState) -> None:
        self._channel, self._state = channel, state
        self._loop = asyncio.get_running_loop()
        self._tickets = itertools.count()
        self._reloads: dict[int, asyncio.Future[Reloaded]] = {}

    async def ask_reload(self) -> Reloaded:
        ticket = next(self._tickets)
        self._reloads[ticket] = self._loop.create_future()
        try:
            self._channel.send(Reload(ticket))
            return await self._reloads[ticket]
        finally:
            del self._reloads[ticket]

    def follow(self) -> None:
        try:
            while True:
                self._receive()
        except (EOFError, ConnectionError):
            os._exit(0)  # The supervisor is gone, and nobody else would ever stop this process.
        except BaseException:
            logger.exception("a worker cannot serve what it was given")
            os._exit(1)

    def _receive(self) -> None:
        message, files = self._channel.receive()
        if isinstance(message, Update):
            self._loop.call_soon_threadsafe(self._apply_and_confirm, message, self.prepare(message, files))
        elif isinstance(message, Reloaded) and (future := self._reloads.get(message.ticket)):
            self._loop.call_soon_threadsafe(future.set_result, message)

    def prepare(self, update: Update, files: list[BinaryIO]) -> DataPlane | None:
        if not files:
            return None
        with ExitStack() as opened:
            deployment = Deployment([*map(opened.enter_context, files)], update.status.field_slots)
        _warm(deployment)
        return DataPlane(deployment, CAPACITY, self._state.counters.on_loop)

    def apply(self, update: Update, data_plane: DataPlane | None) -> None:
        state = self._state
        old_mappings = state.deployment.mappings if data_plane and state.served else None
        state.data_plane, state.status = data_plane or state.data_plane, update.status
        if old_mappings:
            threading.Thread(target=retire, args=[old_mappings], daemon=True).start()

    def _apply_and_confirm(self, update: Update, data_plane: DataPlane | None) -> None:
        self.apply(update, data_plane)
        self._channel.send(Applied(update.serial))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, state: WorkerState) -> None:
        super().__init__(config)
        self._state = state

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Only SIGTERM. Ctrl-C is the supervisor's to handle, and it starts workers with SIGINT blocked."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._drain)
        yield

    def _drain(self) -> None:
        self.should_exit = self._state.draining = True


def _warm(deployment: Deployment) -> None:
    """Numba takes milliseconds over the first call of each kernel. These calls are counted nowhere."""
    data_plane = DataPlane(deployment, CAPACITY, Counters.unshared())
    for body in (b'{"features": {}}', b'{"ads": [0]}'):
        data_plane.predict([read_predict(body)], 1)
    with suppress(RequestError):  # As when there is no catalog.
        next(data_plane.rank(read_body(b'{"features": {}}', RankBody)), None)


async def _work(channel: Channel) -> None:
    (start, _), (update, files) = channel.receive(), channel.receive()
    assert isinstance(start, Start) and isinstance(update, Update)
    settings = Settings.model_validate_json(start.settings)
    state = WorkerState(settings, SharedCounters(start.metrics_fd, start.slot), update.status)
    state.counters.on_loop.starts[0] += 1
    updater, batcher = Updater(channel, state), Batcher(state)
    config = uvicorn.Config(
        create_app(state, batcher, updater.ask_reload),
        http=partial(Connection, shared=OpenConnections(state, batcher)),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=settings.idle_seconds,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=FINISH_SECONDS,
    )
    config.load()
    # A full collection of all that was imported would stall the loop for 100 ms. Models come later, so they can die.
    gc.collect()
    gc.freeze()
    # A replacement takes no connection until it can answer it.
    updater.apply(update, updater.prepare(update, files))
    listener = listen(settings.host, settings.port)
    channel.send(Applied(update.serial))
    threading.Thread(target=updater.follow, daemon=True).start()
    await _Server(config, state).serve([listener])


def main() -> None:
    start_logging()
    sys.setswitchinterval(0.0005)  # How long the event loop may have to wait for another thread's Python code.
    with suppress(EOFError, ConnectionError):  # The supervisor ended first.
        uvloop.run(_work(Channel(int(sys.argv[1]))))
    os._exit(0)  # Nothing is left to save, and a thread may be in the middle of a large request.


if __name__ == "__main__":
    main()
