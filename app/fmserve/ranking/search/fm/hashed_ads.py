"""The KnownAds of an FM on hashed features, in which entries on the same row form no pair.

An ad's sums leave out its own such pairs, and a context's sums leave out its own. An ad that shares no row with the
context is then just as in a plain FM, bounds included. The others, which are few as a rule, are scored one by one.
"""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import (
    Arrays,
    DoubleMatrix,
    IntMatrix,
    Ints,
    Layout,
    WritableDoubles,
    kernel,
    read_only,
)
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import prefetch
from fmserve.models.fm.equation import PAIRS, VECTOR
from fmserve.models.fm.family import FactorizationMachine
from fmserve.models.hashed.collisions import (
    RowTable,
    begin_context,
    enter_part,
    find_row,
    new_row_table,
    slot_count_for,
)
from fmserve.models.link import Link
from fmserve.ranking.filter.bitmaps import QualifyingAds, mark_ads
from fmserve.ranking.filter.value_index import ValueIndex
from fmserve.ranking.search.fm.ads import FmAds, arrange_sums
from fmserve.ranking.search.fm.sums import sum_ads
from fmserve.ranking.search.full_scan import AdScan, copy_of_context
from fmserve.ranking.search.known_ads import EncodedAds

_ADS_AHEAD = 8
_MARKS_A_SLICE = 20_000


class HashedFmAds(FmAds):
    layout: ClassVar[Layout] = {
        **FmAds.layout,
        "ad_rows": (np.int32, 2),  # These two have each ad's entries, and then ABSENT and 0.
        "ad_xs": (np.float64, 2),
        "sorted_rows": (np.int32, 1),  # These two have every entry's row and ad, in the order of the rows.
        "ads_by_row": (np.int32, 1),
    }

    @staticmethod
    def prepare(
        family: FactorizationMachine, runs: EncodedAds, count: int, bids: NDArray[np.float64]
    ) -> tuple[Arrays, NDArray[np.int32]]:
        weights, table = family.weights, new_row_table(family.weights.V)
        ad_sums, sizes = np.empty((count, VECTOR + weights.V.shape[1])), np.zeros(count, np.int32)
        rows, xs = [np.empty(0, np.int32)], [np.empty(0)]
        for run, entries in runs:
            sum_ads(weights, entries, ad_sums[run])
            _find_own_collisions(table, entries, 1, excess := np.empty(run.stop - run.start))
            ad_sums[run, PAIRS] -= excess
            starts = entries.part_starts[1 : len(excess) + 2]
            sizes[run], items = np.diff(starts), entries.items[: starts[-1]]
            rows.append(items["row"].copy())
            xs.append(items["x"].copy())
        all_rows, is_entry = np.concatenate(rows), np.arange(sizes.max(initial=0)) < sizes[:, None]
        ad_rows, ad_xs = np.full(is_entry.shape, ABSENT, np.int32), np.zeros(is_entry.shape)
        ad_rows[is_entry], ad_xs[is_entry] = all_rows, np.concatenate(xs)
        by_row = np.argsort(all_rows, kind="stable")
        ads_by_row = np.repeat(np.arange(count, dtype=np.int32), sizes)[by_row]
        arrays, order = arrange_sums(weights, ad_sums, bids)
        own: Arrays = {"ad_rows": ad_rows, "ad_xs": ad_xs, "sorted_rows": all_rows[by_row], "ads_by_row": ads_by_row}
        return {**arrays, **own}, order

    def __init__(self, family: FactorizationMachine, link: Link, arrays: Arrays, index: ValueIndex) -> None:
        super().__init__(family, link, arrays, index)
        self._table, self._index = new_row_table(family.weights.V), index
        self._sorted_rows, self._ads_by_row = arrays["sorted_rows"], arrays["ads_by_row"]
        self._subtract = partial(_subtract_ad_collisions, self._table, arrays["ad_rows"], arrays["ad_xs"])
        self._scan = AdScan(family, link, index)

    def find_margins(
        self, entries: Entries, counts: NDArray[np.int32], ads: NDArray[np.int32], margins: NDArray[np.float64]
    ) -> None:
        super().find_margins(entries, counts, ads, margins)
        self._subtract(entries, counts, ads, margins)

    def sums_of_context(self, context: Entries) -> NDArray[np.float64]:
        sums = super().sums_of_context(context)
        _find_own_collisions(self._table, context, 0, excess := np.empty(1))
        sums[PAIRS] -= excess[0]
        return sums

    def search(
        self,
        context: Entries,
        qualifying: QualifyingAds,
        bids: NDArray[np.float64],
        heap: NDArray[np.void],
        is_rough: bool = False,
    ) -> Iterator[None]:
        context, colliding = copy_of_context(context), np.zeros_like(qualifying.bitmap)
        rows = np.unique(context.items["row"])
        firsts, ends = (np.searchsorted(self._sorted_rows, rows, side).tolist() for side in ("left", "right"))
        for first, end in zip(firsts, ends, strict=True):
            for start in range(first, end, _MARKS_A_SLICE):
                mark_ads(self._index, self._ads_by_row[start : min(start + _MARKS_A_SLICE, end)], colliding)
                if end - first > _MARKS_A_SLICE // 10:
                    yield

        def among(ads: NDArray[np.uint64]) -> QualifyingAds:
            return qualifying._replace(bitmap=read_only(qualifying.bitmap & ads, np.uint64))

        yield from super().search(context, among(~colliding), bids, heap, is_rough)
        if colliding.any():
            left = yield from self._scan.bitmap_of(among(colliding))
            yield from self._scan.score_each(self, context, left, bids, heap)


@kernel
def _find_own_collisions(table: RowTable, entries: Entries, first_part: int, excess: WritableDoubles) -> None:
    """For each part from this one on, the pairs that its entries of the same row form."""
    for index in range(len(excess)):
        items = entries.items[entries.part_starts[first_part + index] : entries.part_starts[first_part + index + 1]]
        excess[index] = enter_part(table, slot_count_for(len(items)), begin_context(table), items)


@kernel
def _subtract_ad_collisions(
    table: RowTable,
    ad_rows: IntMatrix,
    ad_xs: DoubleMatrix,
    entries: Entries,
    counts: Ints,
    ads: Ints,
    margins: WritableDoubles,
) -> None:
    """The context's own, and those between it and each ad. The arguments are those of `KnownAds.find_margins`."""
    end, ad_bytes = 0, 4 * ad_rows.shape[1]
    for request in range(len(counts)):
        start, end = end, end + max(counts[request], 0)
        if entries.requests[request].rows == 0:
            continue
        part = entries.requests[request].first_part
        items = entries.items[entries.part_starts[part] : entries.part_starts[part + 2]]
        slot_count, mark = slot_count_for(len(items)), begin_context(table)
        shared = enter_part(table, slot_count, mark, items)
        for at in range(start - _ADS_AHEAD, end):
            if at + _ADS_AHEAD < end:
                prefetch(ad_rows, ads[at + _ADS_AHEAD] * ad_bytes)
                prefetch(ad_rows, (ads[at + _ADS_AHEAD] + 1) * ad_bytes - 1)
            if at < start or ads[at] == ABSENT:
                continue
            rows, excess = ad_rows[ads[at]], shared
            for i in range(len(rows)):
                collided, _ = find_row(table, slot_count, mark, rows[i] + 0)
                if collided != 0:
                    excess += collided * ad_xs[ads[at], i]
            margins[at] -= excess
