"""The memory in which an encoder keeps the candidates that it has seen lately. `json/recall.py` uses it."""

import mmap
from contextlib import suppress
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import record
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.kernels.compiling import WritableBytes, WritableDoubles, WritableInts, array_type

# An ad starts a cache line of the memory with this. Then come its JSON, its family's sums, and its entries. The last
# two are written after its batch, and then it `is_ready`. Ad 0 never is, and stands for none.
RECENT_AD = record(
    shape="u8",  # A hash of all but its values: its form, its fields, which are unseen, and the names that it ignores.
    text_length="u2",
    entry_count="u2",
    is_ready="?",
    names_a_field="?",
    ignores="?",
)
KEPT_ENTRY = record(x="f8", row="i4", field_and_flags="i4")
# A candidate of the request that is being read, and the index of the ad that it may be.
UPCOMING = record(start="i8", end="i8", hash="u4", ad="i4")
RECENT_STATE = record(ads="i8", used_bytes="i8", is_full="?", tried="i8", found="i8", to_pass_over="i8")
LINE_BYTES, LINE_BITS = 64, 20  # A slot has this many bits for the number of a line.
_BYTES_A_SLOT = 512


class RecentAds(NamedTuple):
    # A hash table that is small enough for the processor's cache. A slot is 0, or an ad's line below part of its hash.
    slots: WritableInts
    seen_once: WritableInts  # Hashes. An ad is kept only when it comes a second time.
    text: WritableBytes  # These four are the same memory.
    ads: Annotated[NDArray[np.void], array_type(RECENT_AD, writable=True)]
    entries: Annotated[NDArray[np.void], array_type(KEPT_ENTRY, writable=True)]
    sums: WritableDoubles
    upcoming: Annotated[NDArray[np.void], array_type(UPCOMING, writable=True)]
    state: Annotated[NDArray[np.void], array_type(RECENT_STATE, writable=True)]


def new_recent_ads(most_bytes: int) -> RecentAds:
    """Up to 64 MiB. Memory is used only as far as ads recur, and goes back to the system with these arrays."""
    most_bytes = min(most_bytes, LINE_BYTES << LINE_BITS) // LINE_BYTES * LINE_BYTES
    slots = 1 << (most_bytes // _BYTES_A_SLOT).bit_length() >> 1
    table, seen_once, ads = np.split(_reserve(most_bytes) if slots else np.empty(0, np.uint8), [4 * slots, 8 * slots])
    ads = ads[: len(ads) - len(ads) % LINE_BYTES]
    return RecentAds(
        table.view(np.int32),
        seen_once.view(np.int32),
        ads,
        ads.view(RECENT_AD),
        ads.view(KEPT_ENTRY),
        ads.view(np.float64),
        np.empty(MAX_CANDIDATES if slots else 0, UPCOMING),
        np.zeros(1, RECENT_STATE),
    )


def _reserve(size: int) -> NDArray[np.uint8]:
    """In small pages, finding an ad's addresses would take longer than scoring it."""
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and it may be built without them.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)
