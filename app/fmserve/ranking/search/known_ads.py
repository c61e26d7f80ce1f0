"""KnownAds: what is worked out in advance for a catalog's ads, and how they are then scored and searched."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import Arrays, Layout
from fmserve.models.link import Link
from fmserve.ranking.filter.bitmaps import QualifyingAds
from fmserve.ranking.filter.value_index import ValueIndex

# Runs of a catalog's ads, in order. Ad j of a run is part j + 1 of its entries, which the next run overwrites.
EncodedAds = Iterable[tuple[slice, Entries]]


class KnownAds(Protocol):
    """For one thread at a time. A context is a request's two parts: `features`, and the rows for its missing fields."""

    layout: ClassVar[Layout]  # Its arrays in the table.

    @staticmethod
    def prepare(
        family: Any, runs: EncodedAds, count: int, bids: NDArray[np.float64]
    ) -> tuple[Arrays, NDArray[np.int32]]:
        """Its arrays for `count` ads, and the order in which it searches them."""

    def __init__(self, family: Any, link: Link, arrays: Arrays, index: ValueIndex) -> None: ...

    def find_margins(
        self, entries: Entries, counts: NDArray[np.int32], ads: NDArray[np.int32], margins: NDArray[np.float64]
    ) -> None:
        """Request i has the next `counts[i]` ads, or none if that is negative, and its margins go in the same places.

        Those of an ABSENT ad, and of a request with a fault, mean nothing.
        """

    def search(
        self, context: Entries, qualifying: QualifyingAds, bids: NDArray[np.float64], heap: NDArray[np.void]
    ) -> Iterator[None]:
        """Keep the best ads in the heap, by value if there are `bids`, and pause after each short slice.

        It has what it needs of `context` before it first pauses, and keeps nothing where another search would write.
        """

    def search_roughly(
        self, context: Entries, qualifying: QualifyingAds, bids: NDArray[np.float64], heap: NDArray[np.void]
    ) -> Iterator[None]:
        """As `search`, but the heap may hold, and be ordered by, upper bounds on the ads' probabilities."""
        return self.search(context, qualifying, bids, heap)
