"""KnownAds for the families that have no bound to rule an ad out with: a search scores every ad that qualifies."""

from collections.abc import Generator, Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import TooLargeError
from fmserve.features.entries import ENTRY, PART, REQUEST, Entries, new_entries, record
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.kernels.compiling import Arrays, Ints, Layout, Longs, array_type, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.family import WORK_A_SECOND, Family, SumsAds
from fmserve.models.link import Link
from fmserve.ranking.filter.bitmaps import QualifyingAds, apply_deferred, next_ads
from fmserve.ranking.filter.value_index import ValueIndex
from fmserve.ranking.search.known_ads import EncodedAds, KnownAds
from fmserve.ranking.search.top_heap import keep_best

MAX_SCANNED_ADS = 100_000
_SLICE_SECONDS = 0.0002
_MOST_ADS_A_SLICE = 256
_KEPT_ENTRY = record(x="f8", row="i4", field="i4")


def ads_a_slice(family: Family) -> int:
    return max(int(_SLICE_SECONDS * WORK_A_SECOND / max(family.row_work, 1)), 1)


def copy_of_context(context: Entries) -> Entries:
    """The first request's, which outlasts the encoder's next batch."""
    starts = context.part_starts[:3].copy()
    items, requests = context.items[: starts[-1]].copy(), context.requests[:1].copy()
    return new_entries(items, starts, requests, context.parts, context.ad_sums)


class AdScan:
    """Scores ads one by one, and pauses after each short slice."""

    def __init__(self, family: Family, link: Link, index: ValueIndex) -> None:
        self._link, self._index = link, index
        self._ads = np.empty(min(ads_a_slice(family), _MOST_ADS_A_SLICE), np.int32)
        self._margins = np.empty(len(self._ads))

    def bitmap_of(self, qualifying: QualifyingAds) -> Generator[None, None, NDArray[np.uint64]]:
        bitmap, word = np.empty_like(qualifying.bitmap), 0
        while word < len(bitmap):
            yield
            word = apply_deferred(self._index, qualifying, word, bitmap)
        return bitmap

    def score_each(
        self,
        known: KnownAds,
        context: Entries,
        left: NDArray[np.uint64],
        bids: NDArray[np.float64],
        heap: NDArray[np.void],
    ) -> Iterator[None]:
        """Take the ads out of the bitmap `left`, and keep the best in the heap."""
        word = 0
        while word < len(left):
            yield
            count, word = next_ads(self._index, left, word, self._ads)
            if count:
                known.find_margins(context, np.array([count], np.int32), self._ads, self._margins)
                keep_best(heap, self._link, bids, self._ads[:count], self._margins)


class _ScannedAds(KnownAds):
    def __init__(self, family: Family, link: Link, index: ValueIndex) -> None:
        self._scan = AdScan(family, link, index)

    def search(
        self, context: Entries, qualifying: QualifyingAds, bids: NDArray[np.float64], heap: NDArray[np.void]
    ) -> Iterator[None]:
        context = copy_of_context(context)
        left = yield from self._scan.bitmap_of(qualifying)
        if (total := int(np.bitwise_count(left).sum())) > MAX_SCANNED_ADS:
            raise TooLargeError(
                f"{total:,} ads qualify, and this model ranks by scoring each one, up to the limit of "
                f"{MAX_SCANNED_ADS:,}. Narrow `where`, or rank with an FM and score its best as `ads`",
                ["where"],
            )
        yield from self._scan.score_each(self, context, left, bids, heap)


class SummedAds(_ScannedAds):
    """For a family that works out each ad's part itself."""

    layout: ClassVar[Layout] = {"sums": (np.float64, 2)}

    @staticmethod
    def prepare(
        family: SumsAds, runs: EncodedAds, count: int, bids: NDArray[np.float64]
    ) -> tuple[Arrays, NDArray[np.int32]]:
        sums = np.empty((count, 0))
        for run, entries in runs:
            found = family.sum_ads(entries, run.stop - run.start)
            if run.start == 0:
                sums = np.empty((count, found.shape[1]))
            sums[run] = found
        return {"sums": sums}, np.arange(count, dtype=np.int32)

    def __init__(self, family: Any, link: Link, arrays: Arrays, index: ValueIndex) -> None:
        super().__init__(family, link, index)
        self._sums, self._find_ad_margins = arrays["sums"], family.new_ad_margins()

    def find_margins(
        self, entries: Entries, counts: NDArray[np.int32], ads: NDArray[np.int32], margins: NDArray[np.float64]
    ) -> None:
        self._find_ad_margins(entries, counts, self._sums, ads, margins)


class CandidateAds(_ScannedAds):
    """For any family: each ad's entries are kept, and scored as those of a candidate."""

    layout: ClassVar[Layout] = {"entries": (np.int64, 1), "entry_starts": (np.int64, 1)}

    @staticmethod
    def prepare(
        family: Family, runs: EncodedAds, count: int, bids: NDArray[np.float64]
    ) -> tuple[Arrays, NDArray[np.int32]]:
        kept, sizes = [np.empty(0, _KEPT_ENTRY)], np.zeros(count + 1, np.int64)
        for run, entries in runs:
            starts = entries.part_starts[1 : run.stop - run.start + 2]
            kept.append(entries.items[: starts[-1]][["x", "row", "field"]].astype(_KEPT_ENTRY))
            sizes[1:][run] = np.diff(starts)
        arrays = {"entries": np.concatenate(kept).view(np.int64), "entry_starts": sizes.cumsum()}
        return arrays, np.arange(count, dtype=np.int32)

    def __init__(self, family: Family, link: Link, arrays: Arrays, index: ValueIndex) -> None:
        super().__init__(family, link, index)
        self._kept, self._starts = arrays["entries"].view(_KEPT_ENTRY), arrays["entry_starts"]
        self._find_margins = family.new_margins()
        self._auction = _new_auction(MAX_ROW_ENTRIES)

    def find_margins(
        self, entries: Entries, counts: NDArray[np.int32], ads: NDArray[np.int32], margins: NDArray[np.float64]
    ) -> None:
        end = 0
        for request, (count, rows) in enumerate(zip(counts.tolist(), entries.requests["rows"], strict=False)):
            start, end = end, end + max(count, 0)
            places = start + np.flatnonzero(ads[start:end] != ABSENT)
            if rows and len(places):
                self._score(entries, request, ads[places], found := np.empty(len(places)))
                margins[places] = found

    def _score(self, entries: Entries, request: int, ads: NDArray[np.int32], margins: NDArray[np.float64]) -> None:
        done = 0
        while done < len(ads):
            if taken := _lay_out(entries, request, self._kept, self._starts, ads[done:], self._auction):
                done += self._find_margins(self._auction, 1, margins[done : done + taken])
            else:
                self._auction = _new_auction(2 * len(self._auction.items))


def _new_auction(entry_count: int) -> Entries:
    starts, parts = np.zeros(_MOST_ADS_A_SLICE + 2, np.int32), np.zeros(_MOST_ADS_A_SLICE + 1, PART)
    return new_entries(np.zeros(entry_count, ENTRY), starts, np.zeros(1, REQUEST), parts, np.empty(0))


@kernel
def _lay_out(
    batch: Entries,
    request: int,
    kept: Annotated[NDArray[np.void], array_type(_KEPT_ENTRY)],
    kept_starts: Longs,
    ads: Ints,
    auction: Entries,
) -> int:
    """Write one request of a context and as many of the ads as fit, and return their count."""
    part = batch.requests[request].first_part
    first, end = batch.part_starts[part], batch.part_starts[part + 2] - batch.part_starts[part]
    if end > len(auction.items):
        return 0
    for at in range(end):
        auction.items[at] = batch.items[first + at]
    auction.part_starts[1], taken = end, 0
    while taken < min(len(ads), len(auction.part_starts) - 2):
        of_ad = kept[kept_starts[ads[taken]] : kept_starts[ads[taken] + 1]]
        if end + len(of_ad) > len(auction.items):
            break
        for at in range(len(of_ad)):
            entry = auction.items[end + at]
            entry.x, entry.row, entry.field = of_ad[at].x, of_ad[at].row, of_ad[at].field
        end, taken = end + len(of_ad), taken + 1
        auction.part_starts[taken + 1] = end
    auction.requests[0].rows = taken
    return taken
