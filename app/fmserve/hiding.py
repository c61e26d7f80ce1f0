"""Keeping a command or a worker from importing libraries that it does not use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Numba and Arrow import these wherever they are installed, which takes a fifth of a short command's time.
_UNUSED = ("scipy", "pandas")


class _Hider:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"fmserve does without {name}", name=name)


@contextmanager
def hiding_unused_libraries() -> Iterator[None]:
    """As if they were not installed."""
    sys.meta_path.insert(0, hider := _Hider())
    try:
        yield
    finally:
        sys.meta_path.remove(hider)
