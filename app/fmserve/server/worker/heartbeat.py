"""Tells the supervisor that this worker is alive. It imports little, so that it beats while the rest is imported."""

import asyncio
import threading
import time
from contextlib import suppress

from fmserve.server.messages import Alive, Channel

_BEAT_SECONDS = 1


class Heartbeat(threading.Thread):
    """Once it has a `loop`, it beats only while that turns."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(daemon=True)
        self._channel = channel
        self.loop: asyncio.AbstractEventLoop | None = None

    def run(self) -> None:
        with suppress(OSError, RuntimeError):  # The supervisor has gone, or the loop has closed.
            while True:
                if self.loop:
                    turned = threading.Event()
                    self.loop.call_soon_threadsafe(turned.set)
                    turned.wait()
                self._channel.send(Alive())
                time.sleep(_BEAT_SECONDS)
