"""Work on all cores, for functions that release the GIL, as kernels and Arrow do."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # Each holds an item in memory, and more would mostly wait for the GIL.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Gives the results of `map`, and raises what it would, in the same order. It works only a few items ahead.

    `Executor.map` would read all the items first, and so hold a whole log in memory.
    """
    count, started = min(usable_cores(), _MOST_THREADS), deque[Future[Result]]()
    with ThreadPoolExecutor(count) as threads:
        for future in _submitted(threads, function, items):
            started.append(future)
            if len(started) > count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def _submitted(
    threads: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Future[Result]]:
    """A failure to get an item takes that item's place, so that any earlier failure is still raised first."""
    try:
        for item in items:
            yield threads.submit(function, item)
    except Exception as error:
        failed = Future[Result]()
        failed.set_exception(error)
        yield failed
