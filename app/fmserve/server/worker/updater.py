"""The worker's end of its channel. It runs in a thread, and changes the worker's state only on the event loop."""

import asyncio
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import BinaryIO

from fmserve.logger import logger
from fmserve.server.messages import Applied, Channel, Reload, Reloaded, Unmapped, Update
from fmserve.serving.batcher import CAPACITY, Batcher, warm
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.deployment import MappedFiles
from fmserve.serving.routing import Route, Routing
from fmserve.serving.side_thread import SideThread
from fmserve.serving.state import WorkerState
from fmserve.serving.status import Status


class Updater:
    """Owns the served files' mappings, and closes them once they are replaced and their last request is done."""

    def __init__(self, channel: Channel, state: WorkerState, side_threads: Sequence[Batcher | SideThread]) -> None:
        self._channel, self._state, self._side_threads = channel, state, side_threads
        self._loop = asyncio.get_running_loop()
        self._mapped = MappedFiles()
        self._unmapping = ThreadPoolExecutor(1, "unmapping")  # So that a slow request delays no later swap.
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
                message, files = self._channel.receive()
                if isinstance(message, Update):
                    self.apply(message, files)
                    self._channel.send(Applied(message.serial))
                elif isinstance(message, Reloaded) and (future := self._reloads.get(message.ticket)):
                    self._loop.call_soon_threadsafe(future.set_result, message)
        except (EOFError, ConnectionError):
            os._exit(0)  # The supervisor is gone, and nobody else would ever stop this process.
        except BaseException:
            logger.exception("a worker cannot serve what it was given")
            os._exit(1)

    def apply(self, update: Update, files: list[BinaryIO]) -> None:
        """Closes the files. Once it returns, no reply names an earlier version."""
        replaced, data_plane = self._mapped, None
        if files:
            self._mapped = MappedFiles()
            with ExitStack() as opened:
                deployment = self._mapped.map([*map(opened.enter_context, files)], update.status.field_slots)
            warm(deployment)
            data_plane = DataPlane(
                Routing({deployment.name: Route(deployment)}), CAPACITY, self._state.counters.on_loop
            )
        asyncio.run_coroutine_threadsafe(self._swap(data_plane, update.status), self._loop).result()
        if files:
            self._unmapping.submit(self._unmap, replaced, update.serial)

    async def _swap(self, data_plane: DataPlane | None, status: Status) -> None:
        self._state.data_plane, self._state.status = data_plane or self._state.data_plane, status

    def _unmap(self, replaced: MappedFiles, serial: int) -> None:
        for thread in self._side_threads:
            asyncio.run_coroutine_threadsafe(thread.catch_up(), self._loop).result()
        replaced.close()
        self._channel.send(Unmapped(serial))
