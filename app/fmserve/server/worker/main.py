"""A worker process: it answers requests with what the supervisor hands it, and ends when the supervisor does."""

import asyncio
import gc
import os
import sys
import threading
import time
from contextlib import suppress

import uvloop

from fmserve.logger import start_logging
from fmserve.server.http.app import create_app
from fmserve.server.http.transport.server import HttpServer
from fmserve.server.messages import Alive, Applied, Channel, Start, Update
from fmserve.server.ports import listen
from fmserve.server.worker.updater import Updater
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.batcher import Batcher
from fmserve.serving.monitoring.counters import SharedCounters
from fmserve.serving.monitoring.status import Status
from fmserve.serving.prediction_log.recorder import Recorder
from fmserve.serving.settings import Settings
from fmserve.serving.state import WorkerState

_BEAT_SECONDS = 1


def _beat(channel: Channel, loop: asyncio.AbstractEventLoop) -> None:
    """Tell the supervisor that this worker is alive, for as long as its event loop turns."""
    with suppress(OSError, RuntimeError):  # The supervisor has gone, or the loop has closed.
        while True:
            turned = threading.Event()
            loop.call_soon_threadsafe(turned.set)
            turned.wait()
            channel.send(Alive())
            time.sleep(_BEAT_SECONDS)


async def _work(channel: Channel) -> None:
    start, _ = channel.receive()
    assert isinstance(start, Start)
    settings = Settings.model_validate_json(start.settings)
    state = WorkerState(settings, SharedCounters(start.counters_fd, start.slot), Status(store=""))
    state.counters.on_loop.starts[0] += 1
    batcher, inquiries = Batcher(state), BackgroundThread(state, "inquiries")
    updater = Updater(channel, state, [batcher, inquiries])
    server = HttpServer(state, batcher, create_app(state, batcher, inquiries, updater.ask_reload))
    # A full collection of all that was imported would stall the loop for 100 ms. Models come later, so they can die.
    gc.collect()
    gc.freeze()
    gc.enable()
    # Only now does it ask what to serve, so that it starts with the newest. It takes no connection until it can answer.
    channel.send(Applied())
    update, files = channel.receive()
    assert isinstance(update, Update)
    await asyncio.to_thread(updater.apply, update, files)
    listener = listen(settings.host, settings.port, start.listener_fd)
    channel.send(Applied())
    threading.Thread(target=_beat, args=(channel, asyncio.get_running_loop()), daemon=True).start()
    threading.Thread(target=updater.follow, daemon=True).start()
    if settings.log_dir:
        state.recorder = recorder = Recorder(settings.log_folder, settings, state.counters.on_loop)
    await server.serve([listener])
    if settings.log_dir:
        recorder.close()


def main(descriptor: int) -> None:
    start_logging()
    sys.setswitchinterval(0.0005)  # How long the event loop may have to wait for another thread's Python code.
    with suppress(EOFError, ConnectionError):  # The supervisor ended first.
        uvloop.run(_work(Channel(descriptor)))
    os._exit(0)  # Nothing is left to save, and a thread may be in the middle of a large request.
