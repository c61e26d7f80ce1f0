"""The factorization machine's KnownAds."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import Entries
from fmserve.kernels.compiling import Arrays, Layout
from fmserve.models.fm.family import FactorizationMachine
from fmserve.models.link import Link
from fmserve.ranking.fm.blocks import BLOCKS_LAYOUT, Blocks, build_blocks
from fmserve.ranking.fm.search import Ads, new_scratch, search_slice
from fmserve.ranking.fm.sides import LINEAR, PAIRS, VECTOR, find_ad_margins, sum_ads
from fmserve.ranking.index import ValueIndex
from fmserve.ranking.known_ads import EncodedAds, KnownAds
from fmserve.ranking.qualifying import Qualifying

_NO_ADS = np.zeros(1, np.int32)


class FmAds(KnownAds):
    layout: ClassVar[Layout] = {"sides": (np.float64, 2), **BLOCKS_LAYOUT}

    @staticmethod
    def prepare(
        family: FactorizationMachine, runs: EncodedAds, count: int, bids: NDArray[np.float64]
    ) -> tuple[Arrays, NDArray[np.int32]]:
        weights = family.weights
        sides = np.empty((count, VECTOR + weights.V.shape[1]))
        for run, entries in runs:
            sum_ads(weights, entries, sides[run])
        if not weights.normalize:  # Then L and P are only ever added, and their sum gives a tighter bound.
            sides[:, PAIRS] += sides[:, LINEAR]
            sides[:, LINEAR] = 0
        blocks, order = build_blocks(sides, bids, weights.normalize)
        return {"sides": sides, **blocks._asdict()}, order

    def __init__(self, family: FactorizationMachine, link: Link, arrays: Arrays, index: ValueIndex) -> None:
        sides, blocks = arrays["sides"], Blocks._make(arrays[name] for name in Blocks._fields)
        self._block_count, self._context = len(blocks.bounds), np.empty(sides.shape[1])
        self._find_margins = partial(find_ad_margins, family.weights, sides, self._context)
        self._search = partial(search_slice, family.weights, link, Ads(sides, index, blocks), new_scratch(blocks))

    def find_margins(
        self, entries: Entries, counts: NDArray[np.int32], ads: NDArray[np.int32], margins: NDArray[np.float64]
    ) -> None:
        self._find_margins(entries, counts, ads, margins)

    def search(
        self, context: Entries, qualifying: Qualifying, bids: NDArray[np.float64], heap: NDArray[np.void]
    ) -> Iterator[None]:
        self._find_margins(context, _NO_ADS, _NO_ADS, self._context)
        side, block = self._context.copy(), 0
        while (block := self._search(side, qualifying, bids, heap, block)) < self._block_count:
            yield
