"""The memory in which an encoder keeps the candidates that it has seen lately. `json/recall.py` uses it."""

import mmap
from contextlib import suppress
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import record
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.kernels.compiling import WritableBytes, WritableDoubles, WritableInts, array_type

# A slot of the hash table of ads, which is empty if its `text_length` is 0. An ad has its JSON from `text_at` in the
# memory, then its entries, then its family's sums. The last two are written after its batch, and then it `is_ready`.
RECENT_AD = record(
    ignored_hash="u8",  # Of the names in it that the model lacks, or 0.
    hash="u4",
    text_at="i4",
    text_length="i4",
    entry_count="i4",
    sums_at="i4",
    is_ready="?",
    names_a_field="?",
)
KEPT_ENTRY = record(x="f8", row="i4", field_and_flags="i4")
# A candidate of the request that is being read, and the slot where it is or would go.
UPCOMING = record(start="i8", end="i8", hash="u4", slot="i4")
RECENT_STATE = record(ads="i8", used_bytes="i8", is_full="?", tried="i8", found="i8", to_pass_over="i8")
_BYTES_A_SLOT = 512


class RecentAds(NamedTuple):
    slots: Annotated[NDArray[np.void], array_type(RECENT_AD, writable=True)]
    seen_once: WritableInts  # Hashes. An ad is kept only when it comes a second time.
    text: WritableBytes  # These three are the same memory.
    entries: Annotated[NDArray[np.void], array_type(KEPT_ENTRY, writable=True)]
    sums: WritableDoubles
    upcoming: Annotated[NDArray[np.void], array_type(UPCOMING, writable=True)]
    state: Annotated[NDArray[np.void], array_type(RECENT_STATE, writable=True)]


def new_recent_ads(most_bytes: int) -> RecentAds:
    """Memory is used only as far as ads recur, and goes back to the system with these arrays."""
    slots = 1 << (most_bytes // _BYTES_A_SLOT).bit_length() >> 1
    memory = _reserve(most_bytes) if slots else np.empty(0, np.uint8)
    table, seen_once, ads = np.split(memory, np.cumsum([slots * RECENT_AD.itemsize, 4 * slots]))
    ads = ads[: len(ads) - len(ads) % KEPT_ENTRY.itemsize]
    return RecentAds(
        table.view(RECENT_AD),
        seen_once.view(np.int32),
        ads,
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
