"""The factorization machine's KnownAds."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import Arrays, Layout
from fmserve.models.fm.equation import LINEAR, PAIRS, VECTOR, FmWeights
from fmserve.models.fm.family import FactorizationMachine
from fmserve.models.link import Link
from fmserve.ranking.filter.bitmaps import QualifyingAds
from fmserve.ranking.filter.value_index import ValueIndex
from fmserve.ranking.search.fm.blocks import BLOCKS_LAYOUT, Blocks, build_blocks
from fmserve.ranking.search.fm.search import Ads, new_search, search_slice
from fmserve.ranking.search.fm.sums import find_ad_margins, sum_ads
from fmserve.ranking.search.known_ads import EncodedAds, KnownAds

_NO_ADS = np.zeros(1, np.int32)


def arrange_sums(
    weights: FmWeights, ad_sums: NDArray[np.float64], bids: NDArray[np.float64]
) -> tuple[Arrays, NDArray[np.int32]]:
    """What `prepare` returns, from the ads' sums."""
    if not weights.normalize:  # Then L and P are only ever added, and their sum gives a tighter bound.
        ad_sums[:, PAIRS] += ad_sums[:, LINEAR]
        ad_sums[:, LINEAR] = 0
    blocks, order = build_blocks(ad_sums, bids, weights.normalize)
    return {"ad_sums": ad_sums, **blocks._asdict()}, order


class FmAds(KnownAds):
    layout: ClassVar[Layout] = {"ad_sums": (np.float64, 2), **BLOCKS_LAYOUT}

    @staticmethod
    def prepare(
        family: FactorizationMachine, runs: EncodedAds, count: int, bids: NDArray[np.float64]
    ) -> tuple[Arrays, NDArray[np.int32]]:
        weights = family.weights
        ad_sums = np.empty((count, VECTOR + weights.V.shape[1]))
        for run, entries in runs:
            sum_ads(weights, entries, ad_sums[run])
        return arrange_sums(weights, ad_sums, bids)

    def __init__(self, family: FactorizationMachine, link: Link, arrays: Arrays, index: ValueIndex) -> None:
        ad_sums, blocks = arrays["ad_sums"], Blocks._make(arrays[name] for name in Blocks._fields)
        self._block_count, self._context = len(blocks.bounds), np.empty(ad_sums.shape[1])
        self._find_margins = partial(find_ad_margins, family.weights_address, ad_sums, self._context)
        self._search = partial(search_slice, new_search(family.weights, link, Ads(ad_sums, index, blocks)))

    def find_margins(
        self, entries: Entries, counts: NDArray[np.int32], ads: NDArray[np.int32], margins: NDArray[np.float64]
    ) -> None:
        self._find_margins(entries, counts, ads, margins)

    def sums_of_context(self, context: Entries) -> NDArray[np.float64]:
        self._find_margins(context, _NO_ADS, _NO_ADS, self._context)
        return self._context.copy()

    def search(
        self,
        context: Entries,
        qualifying: QualifyingAds,
        bids: NDArray[np.float64],
        heap: NDArray[np.void],
        is_rough: bool = False,
    ) -> Iterator[None]:
        context_sums, block = self.sums_of_context(context), 0
        while (block := self._search(context_sums, qualifying, bids, heap, block, is_rough)) < self._block_count:
            yield

    def search_roughly(
        self, context: Entries, qualifying: QualifyingAds, bids: NDArray[np.float64], heap: NDArray[np.void]
    ) -> Iterator[None]:
        return self.search(context, qualifying, bids, heap, True)
