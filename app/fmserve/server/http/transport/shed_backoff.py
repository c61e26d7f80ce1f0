"""503s that are kept back. Reading a request only to refuse it is not free, and callers who send again at once
would keep an overload going long after its cause."""

import asyncio
import heapq
import itertools
import random
from collections.abc import Callable
from time import monotonic

from fmserve.serving.batcher import Batcher

_DELAY_SECONDS = 0.05, 0.5  # By chance between these, or callers who were shed together would all return together.
_STEP_SECONDS = 0.001
_EARLY_A_STEP = 4


class ShedBackoff:
    """Each is sent when it falls due, or sooner if the batcher has room for what its caller will send next."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher, self._loop = batcher, asyncio.get_running_loop()
        self._by_due: list[tuple[float, int, Callable[[], None]]] = []
        self._serials = itertools.count()

    def add(self, send: Callable[[], None], deadline: float) -> None:
        if not self._by_due:
            self._loop.call_later(_STEP_SECONDS, self._step)
        due = min(monotonic() + random.uniform(*_DELAY_SECONDS), deadline)
        heapq.heappush(self._by_due, (due, next(self._serials), send))

    def _step(self) -> None:
        early = _EARLY_A_STEP if self._batcher.is_keeping_up else 0
        before_next_step = monotonic() + _STEP_SECONDS
        while self._by_due and (early > 0 or self._by_due[0][0] <= before_next_step):
            early -= 1
            heapq.heappop(self._by_due)[2]()
        if self._by_due:
            self._loop.call_later(_STEP_SECONDS, self._step)
