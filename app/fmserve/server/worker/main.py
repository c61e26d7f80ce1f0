"""A worker process: it answers requests with what the supervisor hands it, and ends when the supervisor does."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import uvicorn
import uvloop

from fmserve.logger import start_logging
from fmserve.server.http.app import create_app
from fmserve.server.http.connection import Connection, OpenConnections
from fmserve.server.messages import Applied, Channel, Start, Update
from fmserve.server.ports import listen
from fmserve.server.worker.updater import Updater
from fmserve.serving.batcher import Batcher
from fmserve.serving.counters import SharedCounters
from fmserve.serving.settings import Settings
from fmserve.serving.side_thread import SideThread
from fmserve.serving.state import WorkerState

FINISH_SECONDS = 5  # For requests that are still under way after draining.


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


async def _work(channel: Channel) -> None:
    (start, _), (update, files) = channel.receive(), channel.receive()
    assert isinstance(start, Start) and isinstance(update, Update)
    settings = Settings.model_validate_json(start.settings)
    state = WorkerState(settings, SharedCounters(start.metrics_fd, start.slot), update.status)
    state.counters.on_loop.starts[0] += 1
    batcher, inquiries = Batcher(state), SideThread(state, "inquiries")
    updater = Updater(channel, state, [batcher, inquiries])
    config = uvicorn.Config(
        create_app(state, batcher, inquiries, updater.ask_reload),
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
    await asyncio.to_thread(updater.apply, update, files)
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
