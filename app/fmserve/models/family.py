"""Family: what a kind of model must provide. `model.py` registers each one."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.features.entries import Entries
from fmserve.kernels.compiling import Arrays, Layout

# Given a batch, its count of requests and an array: writes every row's margin there, and returns how many there are.
Margins = Callable[[Entries, int, NDArray[np.float64]], int]
_CHUNK_WEIGHTS = 1 << 20


class Terms(NamedTuple):
    """What adds up to one row's margin, beside w0. An index is that of a group of entries, as a rule one field's."""

    weights: NDArray[np.float64]
    pairs: dict[tuple[int, int], float]


class Family(Protocol):
    """One model's weights, and the arithmetic on them. Immutable, and safe to share between threads."""

    layout: ClassVar[Layout]  # Its arrays in a model's file.
    row_count: int  # An entry's row is below this.

    def __init__(self, arrays: Arrays, w0: float, normalize: bool) -> None:
        """Must not read the arrays, which may be a mapped file that is not yet checked."""

    def check(self) -> None:
        """Raise ModelError unless its kernels can trust the arrays."""

    def new_margins(self) -> Margins:
        """A function with scratch space of its own, for one thread at a time."""

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> Terms:
        """Entry i, which has a row, is in `groups[i]`. A family that cannot explain raises RequestError."""


def check_finite(name: str, array: NDArray[np.float32]) -> None:
    flat = array.reshape(-1)
    for start in range(0, len(flat), _CHUNK_WEIGHTS):
        if not (finite := np.isfinite(flat[start : start + _CHUNK_WEIGHTS])).all():
            at = start + int(finite.argmin())
            value = "NaN" if np.isnan(flat[at]) else "infinite, or too large for float32"
            raise ModelError(f"row {at * len(array) // len(flat)} of {name} is {value}: every weight must be finite")
