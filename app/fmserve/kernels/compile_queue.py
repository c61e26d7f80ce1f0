"""Compiles many kernels at once, on several cores.

Numba compiles on one core, and a kernel is usually compiled as its module is imported. After `defer_compiling`, it
waits in a queue instead. One that the cache has is loaded at its own first call, so a command loads only those it uses.
The others wait until the first call of any of them, by when a command has imported most of what it needs. This process
and a few helper processes then share out their modules, by taking a lock for each, and the results meet in Numba's
cache. A helper that fails costs only time, since what it left is compiled here.

This module does not import Numba, so that a command which scores nothing starts quickly.
"""

import contextlib
import fcntl
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import NamedTuple

from fmserve.threads import usable_cores

_MOST_HELPERS = 3  # Each needs about 300 MB, and with more the largest kernel would set the pace anyway.


class Uncompiled(NamedTuple):
    module: str
    lock_file: Path  # One for the whole module, whose kernels tend to share their parts.
    size: int  # Only a guess at how long it takes, in no unit. It is 0 if the cache has it.
    compile: Callable[[], None]  # It loads the kernel if the cache has it by then, and may be called again.


class _Queue:
    def __init__(self) -> None:
        self.kernels: list[Uncompiled] = []
        self.is_open = False
        self.is_helper = False
        self.lock = threading.RLock()


_queue = _Queue()


def defer_compiling() -> None:
    _queue.is_open = True


def stop_deferring() -> None:
    """Compile all that waits. Any later kernel is compiled at import, so that no request can wait for one."""
    _queue.is_open = False
    compile_queued()


def add(kernel: Uncompiled) -> None:
    if _queue.is_open:
        _queue.kernels.append(kernel)
    else:
        _compile_module([kernel], wait=True)


def compile_for_call(kernel: Uncompiled) -> None:
    if _queue.is_helper or not kernel.size:
        _compile_module([kernel], wait=True)
    else:
        compile_queued()
        kernel.compile()  # An interrupted attempt may have taken it from the queue.


def compile_queued() -> None:
    with _queue.lock:
        kernels, _queue.kernels = _queue.kernels, []
        modules: dict[str, list[Uncompiled]] = {}
        for kernel in kernels:
            modules.setdefault(kernel.module, []).append(kernel)
        largest_first = sorted(modules, key=lambda module: -max(kernel.size for kernel in modules[module]))
        with _helpers([module for module in largest_first if any(kernel.size for kernel in modules[module])]):
            for wait in (False, True):
                for module in largest_first:
                    _compile_module(modules[module], wait=wait)


def _compile_module(kernels: Sequence[Uncompiled], *, wait: bool) -> None:
    """Without `wait`, do nothing if another process is compiling them."""
    with contextlib.ExitStack() as stack:
        try:
            if any(kernel.size for kernel in kernels):
                lock = stack.enter_context(kernels[0].lock_file.open("ab"))
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return
        except OSError:
            pass  # Where there are no locks, two processes may do the same work.
        for kernel in kernels:
            kernel.compile()


@contextlib.contextmanager
def _helpers(modules: Sequence[str]) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", "fmserve.kernels.compile_all", *modules]
    with contextlib.ExitStack() as stack:
        for _ in range(min(usable_cores() - 1, len(modules) - 1, _MOST_HELPERS)):
            with contextlib.suppress(OSError):
                helper = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


def help_with(modules: Sequence[str]) -> None:
    """Be a helper: compile those of these modules that no other process has taken."""
    _queue.is_open = _queue.is_helper = True
    for module in modules:
        importlib.import_module(module)
        if kernels := [kernel for kernel in _queue.kernels if kernel.module == module]:
            _compile_module(kernels, wait=False)
