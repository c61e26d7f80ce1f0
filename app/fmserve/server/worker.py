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
from fmserve.server.app import create_app
from fmserve.server.batcher import ROOM, Batcher
from fmserve.server.bodies import RankBody, read_body, read_predict
from fmserve.server.connection import Connection, Front
from fmserve.server.counters import Counters, SharedCounters
from fmserve.server.log import log, start_logging
from fmserve.server.messages import Applied, Channel, Reload, Reloaded, Start, Update
from fmserve.server.ports import listen
from fmserve.server.served import Desk, Served, retire
from fmserve.server.service import Service
from fmserve.server.settings import Settings

FINISH_SECONDS = 5  # For requests that are still under way after draining.


class Link:
    """The worker's end of its channel. It runs in a thread, and changes the service only on the event loop."""

    def __init__(self, channel: Channel, service: Service) -> None:
        self._channel, self._service = channel, service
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
            log.exception("a worker cannot serve what it was given")
            os._exit(1)

    def _receive(self) -> None:
        message, files = self._channel.receive()
        if isinstance(message, Update):
            self._loop.call_soon_threadsafe(self._apply_and_confirm, message, self.prepare(message, files))
        elif isinstance(message, Reloaded) and (future := self._reloads.get(message.ticket)):
            self._loop.call_soon_threadsafe(future.set_result, message)

    def prepare(self, update: Update, files: list[BinaryIO]) -> Desk | None:
        if not files:
            return None
        with ExitStack() as opened:
            served = Served([*map(opened.enter_context, files)], update.status.field_slots)
        _warm(served)
        return Desk(served, ROOM, self._service.counters.on_loop)

    def apply(self, update: Update, desk: Desk | None) -> None:
        service = self._service
        old_mappings = service.served.mappings if desk and service.served else None
        service.desk, service.status = desk or service.desk, update.status
        if old_mappings:
            threading.Thread(target=retire, args=[old_mappings], daemon=True).start()

    def _apply_and_confirm(self, update: Update, desk: Desk | None) -> None:
        self.apply(update, desk)
        self._channel.send(Applied(update.serial))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Only SIGTERM. Ctrl-C is the supervisor's to handle, and it starts workers with SIGINT blocked."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._drain)
        yield

    def _drain(self) -> None:
        self.should_exit = self._service.draining = True


def _warm(served: Served) -> None:
    """Numba takes milliseconds over the first call of each kernel. These calls are counted nowhere."""
    desk = Desk(served, ROOM, Counters.unshared())
    for body in (b'{"features": {}}', b'{"ads": [0]}'):
        desk.predict([read_predict(body)], 1)
    with suppress(RequestError):  # As when there is no catalog.
        next(desk.rank(read_body(b'{"features": {}}', RankBody)), None)


async def _work(channel: Channel) -> None:
    (start, _), (update, files) = channel.receive(), channel.receive()
    assert isinstance(start, Start) and isinstance(update, Update)
    settings = Settings.model_validate_json(start.settings)
    service = Service(settings, SharedCounters(start.metrics_fd, start.slot), update.status)
    service.counters.on_loop.starts[0] += 1
    link, batcher = Link(channel, service), Batcher(service)
    config = uvicorn.Config(
        create_app(service, batcher, link.ask_reload),
        http=partial(Connection, front=Front(service, batcher)),  # type: ignore[arg-type]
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
    link.apply(update, link.prepare(update, files))
    listener = listen(settings.host, settings.port)
    channel.send(Applied(update.serial))
    threading.Thread(target=link.follow, daemon=True).start()
    await _Server(config, service).serve([listener])


def main() -> None:
    start_logging()
    sys.setswitchinterval(0.0005)  # How long the event loop may have to wait for another thread's Python code.
    with suppress(EOFError, ConnectionError):  # The supervisor ended first.
        uvloop.run(_work(Channel(int(sys.argv[1]))))
    os._exit(0)  # Nothing is left to save, and a thread may be in the middle of a large request.


if __name__ == "__main__":
    main()
