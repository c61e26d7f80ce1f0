"""Family: what a kind of model must provide. `model.py` registers each one."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.features.entries import Entries
from fmserve.features.vocabulary import MAX_ROWS
from fmserve.kernels.compiling import Arrays, Layout

# Given a batch, its count of requests and an array: writes every row's margin there, and returns how many there are.
Margins = Callable[[Entries, int, NDArray[np.float64]], int]
# Given a batch, each request's count of ads, all ads' sums, those ads and an array: writes their margins there.
# A negative count stands for none. The margin of an ABSENT ad, or in a request with a fault, means nothing.
AdMargins = Callable[[Entries, NDArray[np.int32], NDArray[np.float64], NDArray[np.int32], NDArray[np.float64]], None]
# How a catalog's ads are scored. "candidates" treats each as a request's candidate, which works for any family.
# "sums" needs the methods of SumsAds. "fm_bounds" skips ads by bounds that hold only for the plain FM's equation, and
# "hashed_fm_bounds" does so for the ads that share no row with the context.
AdScoring = Literal["candidates", "sums", "fm_bounds", "hashed_fm_bounds"]
WORK_A_SECOND = 20e9  # The multiply-adds that a slow core gets through.
_CHUNK_WEIGHTS = 1 << 20


class MarginTerms(NamedTuple):
    """What adds up to one row's margin, beside w0. An index is that of a group of entries, as a rule one field's."""

    weights: NDArray[np.float64]
    pairs: NDArray[np.float64]  # [one, other] for one <= other, and otherwise 0.
    network: float | None = None


class Family(Protocol):
    """One model's weights, and the arithmetic on them. Immutable, and safe to share between threads."""

    name: ClassVar[str]  # As a model's file has it.
    layout: ClassVar[Layout]  # Its arrays in that file, which include w and V.
    probe_tolerance: ClassVar[float]  # How far two processors' probabilities may differ.
    is_trainable: ClassVar[bool]  # Whether `fmserve train` makes such models, and so can fit all their weights again.
    why_no_embeddings: ClassVar[str | None]  # None if a feature's row of V is its one vector.

    @property
    def title(self) -> str:
        """What it is, in words for people."""

    @property
    def ad_scoring(self) -> AdScoring: ...

    @property
    def row_count(self) -> int:
        """An entry's row is below this."""

    @property
    def row_work(self) -> int:
        """The most that a row can cost here however few its bytes are, as the multiply-adds of a slow core."""

    @property
    def ad_width(self) -> int:
        """How many float64 hold its sums of one candidate, or 0 if it has none. See `PART` in `entries.py`."""

    @property
    def numbered_fields(self) -> int:
        """Above 0 if rows are made of [field, row, x]: the count of fields."""

    def __init__(self, arrays: Arrays, w0: float, normalize: bool, settings: Mapping[str, Any]) -> None:
        """Must not read the arrays, which may be a mapped file that is not yet checked."""

    def check(self, field_count: int) -> None:
        """Raise ModelError unless its kernels can trust the arrays, beside a vocabulary of this many fields."""

    def new_margins(self) -> Margins:
        """A function with scratch space of its own, for one thread at a time."""

    def weight_factors(self, entries: NDArray[np.void], owners: NDArray[np.intp]) -> NDArray[np.float64]:
        """A margin is linear in w: this is what multiplies each entry's weight. Entry i is part of margin `owners[i]`.

        It reads no weight, so an entry's row may be past the model's last.
        """

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> MarginTerms:
        """Entry i, which has a row, is in `groups[i]`. `square_sum` counts the entries without a row too."""

    def embed(self, entries: NDArray[np.void], groups: NDArray[np.intp], count: int) -> NDArray[np.float64]:
        """A vector for each of `count` groups. Raises RequestError if a field has no one vector."""


class SumsAds(Protocol):
    """A family that gains from working out each known ad's part in advance."""

    def sum_ads(self, entries: Entries, count: int) -> NDArray[np.float64]:
        """A row for each of `count` ads, which only this family can read. Ad j is part j + 1."""

    def new_ad_margins(self) -> AdMargins:
        """For one thread at a time. A context is its request's two parts, and shares no field with the ads."""


def unnamed_feature(family: Family, row: int, field: int = 0) -> list[int]:
    """What comes before the x in a request's entry, without a vocabulary. `field` wraps round the count of fields."""
    return [field % family.numbered_fields, row] if family.numbered_fields else [row]


def check_weights(w0: float, w: NDArray[np.float32], V: NDArray[np.float32]) -> None:
    """What every family asks of its bias, its linear weights and its vectors."""
    if w.ndim != 1 or V.ndim < 2 or len(w) != len(V):
        raise ModelError(f"w must have the shape [n] and V [n, k], not {list(w.shape)} and {list(V.shape)}")
    if not 0 < len(w) <= MAX_ROWS:
        raise ModelError(f"a model has from 1 to {MAX_ROWS:,} rows, not {len(w):,}")
    if not np.isfinite(w0):
        raise ModelError(f"w0 is {w0}, and every weight must be finite")
    check_finite("w", w)
    check_finite("V", V)


def check_finite(name: str, array: NDArray[np.float32]) -> None:
    flat = array.reshape(-1)
    for start in range(0, len(flat), _CHUNK_WEIGHTS):
        if not (finite := np.isfinite(flat[start : start + _CHUNK_WEIGHTS])).all():
            at = start + int(finite.argmin())
            value = "NaN" if np.isnan(flat[at]) else "infinite, or too large for float32"
            raise ModelError(f"row {at * len(array) // len(flat)} of {name} is {value}: every weight must be finite")


def sum_groups(values: NDArray[np.float64], groups: NDArray[np.intp], count: int) -> NDArray[np.float64]:
    """The sum of `values[i]` over each group's i."""
    width = math.prod(values.shape[1:])
    places = groups[:, None] * width + np.arange(width)
    sums = np.bincount(places.reshape(-1), values.reshape(-1), count * width)
    return sums.astype(np.float64).reshape(count, *values.shape[1:])
