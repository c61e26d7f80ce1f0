"""Scores and ranks a catalog's ads for requests. It knows no transport."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import context_encoder
from fmserve.catalog.id_lookup import find_ads
from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError, Ignored, ignored_names
from fmserve.features.json.encoder import JsonRequest, JsonRows, join_pieces
from fmserve.features.tally import Tally
from fmserve.features.workspace import Capacity
from fmserve.kernels.decimals import Numbers, kept_runs
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.ranking.ad_probabilities import UNKNOWN_AD, link_and_count
from fmserve.ranking.ad_table import AdTable
from fmserve.ranking.filter.where import AdFilter, list_error
from fmserve.ranking.search.top_heap import NO_AD, new_heap, sort_worst

_ADS_SORTED_A_STEP = 100
_NO_ADS, _NO_BIDS = np.zeros(1, np.int32), np.empty(0)
_decode_list = msgspec.json.Decoder(list[Raw]).decode

# As the Scorer's, then the ids that the catalog lacks, then each ad's place in it, which is ABSENT for those.
ScoredAds = tuple[Numbers, Ignored, Sequence[Raw], NDArray[np.int32]] | RequestError


class ListedAds(JsonRequest, Protocol):
    @property
    def ads(self) -> Raw: ...


class Ranking(NamedTuple):
    ads: list[str]
    p_click: list[float]
    ignored: Ignored
    ad_numbers: NDArray[np.int32]
    bid: list[float] | None  # These two come from a search by value.
    value: list[float] | None


class Ranker:
    """For one thread at a time. Its searches may be interleaved with each other and with scoring."""

    def __init__(self, model: Model, catalog: Catalog, table: AdTable, capacity: Capacity, tally: Tally) -> None:
        self._catalog, self._link, self._tally, self._most_ads = catalog, model.link_function, tally, capacity.parts
        self._known_ads, self._filter = table.new_known_ads(model), AdFilter(catalog, table.index, table.spellings)
        self._is_paused = np.zeros(len(catalog) + 1, bool)  # The last is for ABSENT.
        self._is_paused[catalog.paused_ads] = True
        self._encoder = context_encoder(model, table.fields, capacity)
        # Columns kept for `where` alone are normal. But if the model has none of them, all ads score alike.
        self._all_ignored = [] if len(table.fields) else catalog.columns()

    def score(self, requests: Sequence[ListedAds], most_rows: int) -> list[ScoredAds]:
        """Score the first requests, until they make `most_rows` rows. A request's fault is returned in its place."""
        text, counts = join_pieces([request.ads for request in requests])
        ads = np.zeros(len(text) // 2, np.int32)
        taken = find_ads(np.frombuffer(text, np.uint8), counts, most_rows, self._catalog.index, ads, np.empty_like(ads))
        if len(self._catalog.paused_ads):  # Such an ad is unknown.
            ads[self._is_paused[ads]] = ABSENT
        sizes, rows = [], 0
        for count in counts[:taken].tolist():
            if rows >= most_rows or count > self._most_ads:
                break
            sizes.append(count)
            rows += max(count, 1)
        if not sizes:
            return [CapacityError("more ads than fit a batch", ["ads"], "too_long")]
        encoder = self._encoder
        encoded = encoder.encode(requests[: len(sizes)], len(sizes))
        counts, scores = counts[: len(encoded)], np.empty(rows)
        self._known_ads.find_margins(encoder.entries, counts, ads, scores)
        any_unknown = link_and_count(self._link, encoder.workspace_address, self._tally, counts, ads, scores)

        outcomes: list[ScoredAds] = []
        end = 0
        for request, count, outcome in zip(requests, sizes, encoded, strict=False):
            start, end = end, end + max(count, 0)
            if isinstance(outcome, RequestError):
                outcomes.append(outcome)
            elif count < 0:
                outcomes.append(list_error(count, "ads"))
            elif any_unknown and UNKNOWN_AD in scores[start:end]:
                known = [None if score == UNKNOWN_AD else score for score in scores[start:end].tolist()]
                outcomes.append((known, self._ignored(outcome[1]), _unknown(known, request.ads), ads[start:end]))
            else:
                outcomes.append((kept_runs(scores[start:end], 1), self._ignored(outcome[1]), (), ads[start:end]))
        return outcomes

    def rank(self, features: Raw, top: int, by_value: bool, exclude: Raw, where: Raw) -> Generator[None, None, Ranking]:
        """Pauses after each fraction of a millisecond, so that its caller can serve others."""
        catalog, encoder = self._catalog, self._encoder
        if by_value and len(catalog.bids) < len(catalog):
            raise RequestError("the catalog has no bids. Publish it with --bid", ["by"])
        qualifying = yield from self._filter.qualifying(where, exclude)
        (outcome,) = encoder.encode([JsonRows(features)], 1)
        if isinstance(outcome, RequestError):
            raise outcome
        link_and_count(self._link, encoder.workspace_address, self._tally, _NO_ADS, _NO_ADS, np.empty(0))
        heap = new_heap(min(top, len(catalog)))
        yield from self._known_ads.search(encoder.entries, qualifying, catalog.bids if by_value else _NO_BIDS, heap)

        ids: list[str] = []
        for first in reversed(range(0, len(heap), _ADS_SORTED_A_STEP)):
            if len(heap) > _ADS_SORTED_A_STEP:
                yield
            unsorted = heap[: first + _ADS_SORTED_A_STEP]
            sort_worst(unsorted, first)
            ids += catalog.ids.some([ad for ad in reversed(unsorted["ad"][first:].tolist()) if ad != NO_AD])
        best = heap[: len(ids)]
        ads = best["ad"].astype(np.int32)
        bid, value = (catalog.bids[ads].tolist(), best["value"].tolist()) if by_value else (None, None)
        return Ranking(ids[::-1], best["p"].tolist(), self._ignored(outcome[1]), ads, bid, value)

    def _ignored(self, in_request: Ignored) -> Ignored:
        if not self._all_ignored:
            return in_request
        return Raw(msgspec.json.encode(list(dict.fromkeys([*ignored_names(in_request), *self._all_ignored]))))


def _unknown(p: Sequence[float | None], ids: Raw) -> list[Raw]:
    return [
        *map(Raw, dict.fromkeys(bytes(ad) for ad, score in zip(_decode_list(ids), p, strict=True) if score is None))
    ]
