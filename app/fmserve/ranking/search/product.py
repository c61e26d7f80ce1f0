"""The exact best ads by the product of several models' scores, from searches that each use one model.

Every model but the first is searched for its own best ads, which are then scored by all. Any ad that is left scores no
more under each of those models than the last of its best did. The product of those last scores is the *cap*. Such an ad
can win only if its value under the first model, times the cap, reaches the worst value kept. A search under the first
model finds all of these, and they are scored by all too. Both searches need only upper bounds on the scores.

The first model's catalog says which ads qualify, and what they bid. While a new catalog loads, or if it does not suit a
model, the others may have another. An ad that one of those lacks has no score, and is left out.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.errors import TooLargeError
from fmserve.features.entries import Entries
from fmserve.features.text.texts import Texts
from fmserve.kernels.compiling import WritableDoubles, kernel, read_only
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.link import Link, probability
from fmserve.ranking.filter.bitmaps import QualifyingAds, mark_ads
from fmserve.ranking.filter.value_index import Bitmap, ValueIndex
from fmserve.ranking.search.known_ads import KnownAds
from fmserve.ranking.search.top_heap import NO_AD, NO_BIDS, keep_scored, new_heap

_FIRST_ROOM, _MOST_ROOM = 8192, 65_536  # For the ads that one search finds. If it fills, another finds the rest.
_TRANSLATED_A_STEP = 200
_SLACK = 1e-9


class ModelQuery(NamedTuple):
    """One request, as one model sees it."""

    catalog: Catalog
    values: ValueIndex
    known_ads: KnownAds
    link: Link
    ads_a_step: int  # So many are scored between two pauses.
    context: Entries
    qualifying: QualifyingAds  # Every ad, if the catalog is not the first model's.


def search_product(queries: Sequence[ModelQuery], bids: NDArray[np.float64], best: NDArray[np.void]) -> Iterator[None]:
    """As `KnownAds.search`. The ads in the heap are those of the first model's catalog."""
    first, cap = queries[0], 1.0
    # Independent models would share enough ads among three times as many of their best. Fewer are quicker in all.
    depth = int((len(first.catalog) ** (len(queries) - 1) * len(best)) ** (1 / len(queries)) / 3)
    leading, rest = np.zeros_like(first.qualifying.bitmap), first.qualifying.bitmap
    for query in queries[1:]:
        heap = new_heap(max(min(depth, _FIRST_ROOM), len(best)))
        try:
            yield from query.known_ads.search_roughly(query.context, query.qualifying, NO_BIDS, heap)
        except TooLargeError:
            if query.catalog.version == first.catalog.version:
                raise
            continue  # `where` did not narrow its search, and a cap of 1 is always true.
        mark_ads(first.values, (yield from same_ads(_ads_in(heap), query.catalog, first.catalog)), leading)
        cap *= max(float(heap[0]["value"]), 0)
        if heap[0]["ad"] == NO_AD:  # No other ad qualifies.
            rest = leading
            break
    yield from _keep_best_among(queries, first.qualifying.bitmap & leading, 1.0, bids, best)
    yield from _keep_best_among(queries, rest & ~leading, cap, bids, best)


def same_ads(ads: NDArray[np.int32], source: Catalog, target: Catalog) -> Generator[None, None, NDArray[np.int32]]:
    """The numbers that some of one catalog's ads have in another, or ABSENT."""
    if source.version == target.version:
        return ads
    found = np.empty_like(ads)
    for start in range(0, len(ads), _TRANSLATED_A_STEP):
        some = slice(start, start + _TRANSLATED_A_STEP)
        found[some] = target.find(Texts.of(source.ids.some(ads[some].tolist())))
        yield
    return found


def score_ads(query: ModelQuery, ads: NDArray[np.int32]) -> Generator[None, None, NDArray[np.float64]]:
    """Each one's probability. That of an ABSENT ad is NaN."""
    p = np.full(len(ads), np.nan)
    for start in range(0, len(ads), query.ads_a_step):
        some, its_p = ads[start : start + query.ads_a_step], p[start : start + query.ads_a_step]
        query.known_ads.find_margins(query.context, np.array([len(some)], np.int32), some, its_p)
        _to_probabilities(query.link, its_p)
        yield
    p[ads == ABSENT] = np.nan
    return p


def _keep_best_among(
    queries: Sequence[ModelQuery], left: Bitmap, cap: float, bids: NDArray[np.float64], best: NDArray[np.void]
) -> Iterator[None]:
    """The other models' scores of these ads multiply to `cap` at most."""
    first, room = queries[0], min(_FIRST_ROOM, len(queries[0].catalog) + 1)

    def floor() -> float:
        worst = float(best[0]["value"])
        return worst / max(cap, 1e-300) * (1 - _SLACK) if worst > 1e-290 else -math.inf

    while True:
        heap, among = new_heap(room, floor()), first.qualifying._replace(bitmap=read_only(left, np.uint64))
        yield from first.known_ads.search_roughly(first.context, among, bids, heap)
        is_found = heap["ad"] != NO_AD
        ads, most, factors = heap["ad"][is_found].astype(np.int32), heap["value"][is_found], []
        for query in queries[1:]:
            factors.append((yield from score_ads(query, (yield from same_ads(ads, first.catalog, query.catalog)))))
            most *= factors[-1]
        may_win = np.flatnonzero(most >= best[0]["value"] * (1 - _SLACK) - 1e-290)
        p = yield from score_ads(first, ads[may_win])
        for factor in factors:
            p *= factor[may_win]
        keep_scored(best, bids, ads[may_win], p)
        if len(ads) < room or heap[0]["value"] < floor():
            return
        mark_ads(first.values, ads, found := np.zeros_like(left))
        left, room = left & ~found, min(4 * room, _MOST_ROOM)


def _ads_in(heap: NDArray[np.void]) -> NDArray[np.int32]:
    return np.asarray(heap["ad"][heap["ad"] != NO_AD], np.int32)


@kernel
def _to_probabilities(link: Link, margins: WritableDoubles) -> None:
    for at in range(len(margins)):
        margins[at] = probability(link, margins[at])
