"""The best ads that a search has met so far, in a heap whose root is the worst of them."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import Doubles, Ints, WritableInts, array_type, inline, kernel
from fmserve.models.link import Link, probability

# Of two ads of equal value, the earlier one is the better.
KEPT = np.dtype([("value", "f8"), ("ad", "i8"), ("p", "f8")])
Heap = Annotated[NDArray[np.void], array_type(KEPT, writable=True)]
NO_AD = -1
NO_BIDS = np.empty(0)
_NOTHING = np.array([(-math.inf, NO_AD, 0.0)], KEPT)


def new_heap(size: int, floor: float = -math.inf) -> NDArray[np.void]:
    """It takes only the ads whose value is above the floor."""
    heap = _NOTHING.repeat(size)
    if floor > -math.inf:
        heap["value"] = floor
    return heap


@inline
def _is_worse(value: float, ad: int, than_value: float, than_ad: int) -> bool:
    return value < than_value or (value == than_value and ad > than_ad)


@inline
def _replace_root(heap: Heap, value: float, ad: int, p: float) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        left, right = heap[2 * at + 1], heap[min(2 * at + 2, len(heap) - 1)]
        child = 2 * at + 2 if _is_worse(right.value, right.ad, left.value, left.ad) else 2 * at + 1
        if not _is_worse(heap[child].value, heap[child].ad, value, ad):
            break
        heap[at] = heap[child]
        at = child
    heap[at].value, heap[at].ad, heap[at].p = value, ad, p


@inline
def keep_if_better(heap: Heap, bids: Doubles, ad: int, p: float) -> bool:
    """Without `bids`, an ad's value is its probability. NaN is never kept."""
    value = p * bids[ad] if len(bids) else p
    is_better = _is_worse(heap[0].value, heap[0].ad, value, ad)
    if is_better:
        _replace_root(heap, value, ad, p)
    return is_better


@kernel
def keep_best(heap: Heap, link: Link, bids: Doubles, ads: Ints, margins: Doubles) -> None:
    for at in range(len(ads)):
        keep_if_better(heap, bids, ads[at], probability(link, margins[at]))


@kernel
def keep_scored(heap: Heap, bids: Doubles, ads: Ints, p: Doubles) -> None:
    for at in range(len(ads)):
        keep_if_better(heap, bids, ads[at], p[at])


@kernel
def sort_worst(heap: Heap, first: int, end: int, ads: WritableInts) -> int:
    """Put the worst of `heap[:end]` in their final places, from `first` on. What is before them stays a heap.

    Their ads are copied to the same places in `ads`. Returns the place after the last of them that is not NO_AD.
    """
    filled = end
    for last in range(end - 1, first - 1, -1):
        value, ad, p = heap[last].value, heap[last].ad, heap[last].p
        heap[last] = heap[0]
        if last:
            _replace_root(heap[:last], value, ad, p)
        ads[last] = heap[last].ad
        filled -= heap[last].ad == NO_AD
    return filled
