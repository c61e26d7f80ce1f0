"""Work on several cores. The kernels, zstd and Arrow all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(os.cpu_count() or 1, 4)  # Each takes memory of its own.


def in_order(threads: Executor, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `Executor.map`, which would take all the items at once and hold all the results."""
    coming: deque[Future[Result]] = deque()
    for item in items:
        coming.append(threads.submit(work, item))
        if len(coming) > THREADS:
            yield coming.popleft().result()
    while coming:
        yield coming.popleft().result()
