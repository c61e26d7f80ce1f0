"""The worker's end of its channel. It runs in a thread, and changes the worker's state only on the event loop."""

import asyncio
import itertools
import mmap
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from fmserve.logger import logger
from fmserve.registry.selection import FileKey
from fmserve.server.messages import Applied, Channel, Reload, Reloaded, Unmapped, Update
from fmserve.server.worker.mapped_files import MappedFiles, unmap
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.batcher import Batcher
from fmserve.serving.data_plane import DataPlane, warm
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.status import DeploymentStatus, RouteStatus, Status
from fmserve.serving.routing import Route, Routing
from fmserve.serving.state import WorkerState


class Updater:
    """Owns the served files' mappings, and closes them once they are replaced and their last request is done."""

    def __init__(
        self, channel: Channel, state: WorkerState, background_threads: Sequence[Batcher | BackgroundThread]
    ) -> None:
        self._channel, self._state, self._background_threads = channel, state, background_threads
        self._loop = asyncio.get_running_loop()
        self._mapped = MappedFiles()
        self._deployments: dict[tuple[str, DeploymentStatus], Deployment] = {}
        self._unmapping = ThreadPoolExecutor(1, "unmapping")  # So that a slow request delays no later swap.
        self._tickets = itertools.count()
        self._reloads: dict[int, asyncio.Future[None]] = {}

    async def ask_reload(self) -> None:
        """Return once the store has been read, and every worker serves what can be served of it."""
        ticket = next(self._tickets)
        self._reloads[ticket] = self._loop.create_future()
        try:
            self._channel.send(Reload(ticket))
            await self._reloads[ticket]
        finally:
            del self._reloads[ticket]

    def follow(self) -> None:
        try:
            while True:
                message, files = self._channel.receive()
                if isinstance(message, Update):
                    self.apply(message, files)
                    self._channel.send(Applied())
                elif isinstance(message, Reloaded) and (future := self._reloads.get(message.ticket)):
                    self._loop.call_soon_threadsafe(future.set_result, None)
        except (EOFError, ConnectionError):
            os._exit(0)  # The supervisor is gone, and nobody else would ever stop this process.
        except BaseException:
            logger.exception("a worker cannot serve what it was given")
            os._exit(1)

    def apply(self, update: Update, files: Sequence[BinaryIO]) -> None:
        """Closes the files. Once it returns, no reply names an earlier version."""
        for key, file in zip(update.files, files, strict=True):
            with file:
                self._mapped.add(key, file)
        status, data_plane = update.status, self._state.data_plane
        unavailable = {name: status.why_not_served(name) for name in status.models if name not in status.routes}
        if (
            not data_plane
            or status.routes != self._state.status.routes
            or unavailable != data_plane.routing.unavailable
        ):
            routing = Routing(self._routes(status.routes), unavailable)
            batch_rows, counters = self._state.settings.batch_rows, self._state.counters.on_loop
            data_plane = DataPlane(routing, batch_rows, counters) if routing.routes else None
        replaced = self._state.data_plane  # Freeing its memory takes milliseconds, so it is done in this thread.
        asyncio.run_coroutine_threadsafe(self._swap(data_plane, status), self._loop).result()
        del replaced
        in_use = {
            key
            for _, side in self._deployments
            for key in FileKey(side.version, side.catalog, side.paused).with_parts()
        }
        self._unmapping.submit(self._unmap, self._mapped.release_all_but(in_use))

    def _routes(self, statuses: Mapping[str, RouteStatus]) -> dict[str, Route]:
        """A deployment that has not changed stays the same object."""
        sides = [(name, side) for name, route in statuses.items() for side in route.sides.values()]
        self._deployments = {side: self._deployments.get(side) or self._warm_deployment(*side) for side in sides}
        routes = {}
        for name, route in statuses.items():
            live, trial = self._deployments[name, route.live], route.trial
            routes[name] = Route(live)
            if trial:
                routes[name] = Route(live, self._deployments[name, trial.deployment], trial.share, trial.salt)
        return routes

    def _warm_deployment(self, name: str, status: DeploymentStatus) -> Deployment:
        warm(deployment := self._mapped.deployment(name, status))
        return deployment

    async def _swap(self, data_plane: DataPlane | None, status: Status) -> None:
        self._state.data_plane, self._state.status = data_plane, status

    def _unmap(self, replaced: Sequence[mmap.mmap]) -> None:
        for thread in self._background_threads if replaced else ():
            asyncio.run_coroutine_threadsafe(thread.catch_up(), self._loop).result()
        for mapping in replaced:
            unmap(mapping)
        self._channel.send(Unmapped())
