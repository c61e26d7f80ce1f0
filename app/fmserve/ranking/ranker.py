"""Scores and ranks a catalog's ads for requests. It knows no transport."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.compatibility import context_encoder
from fmserve.catalog.id_lookup import find_ads
from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError, Ignored, ignored_names
from fmserve.features.json.encoder import JsonRows
from fmserve.features.tally import Tally
from fmserve.features.text.pieces import join_pieces
from fmserve.features.workspace import Capacity
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.models.scored import Scored
from fmserve.models.scorer import new_finishing
from fmserve.ranking.ad_probabilities import link_and_count
from fmserve.ranking.ad_table import AdTable
from fmserve.ranking.filter.where import AdFilter, list_error
from fmserve.ranking.search.full_scan import ads_a_slice, copy_of_context
from fmserve.ranking.search.product import ModelQuery, same_ads, score_ads, search_product
from fmserve.ranking.search.top_heap import NO_BIDS, new_heap, sort_worst

_ADS_SORTED_A_STEP, _MOST_SCORED_A_STEP = 100, 1000
_NO_ADS, _NO_SCORES = np.zeros(1, np.int32), np.empty(0)
_decode_list = msgspec.json.Decoder(list[Raw]).decode


class RankQuery(Protocol):
    features: Raw
    top: int
    by: Literal["p_click", "value"]
    exclude: Raw
    where: Raw


class Ranking(NamedTuple):
    """The best ads, as one model sees them."""

    p_click: list[float]
    ignored: Ignored
    ad_numbers: NDArray[np.int32]  # In its own catalog.
    ads: list[str]
    bid: list[float] | None  # Only in a search by value.
    value: list[float] | None  # What they were ranked by, unless that is just `p_click`.


class Ranker:
    """For one thread at a time. Its searches may be interleaved with each other and with scoring."""

    def __init__(self, model: Model, catalog: Catalog, table: AdTable, capacity: Capacity, tally: Tally) -> None:
        self.catalog, self._most_ads = catalog, capacity.parts
        self._known_ads, self._filter = table.new_known_ads(model), AdFilter(catalog, table.index, table.spellings)
        self._is_paused = np.zeros(len(catalog) + 1, bool)  # The last is for ABSENT.
        self._is_paused[catalog.paused_ads] = True
        ads_a_step = min(ads_a_slice(model.family), _MOST_SCORED_A_STEP)
        self._of_queries = catalog, table.index, self._known_ads, model.link_function, ads_a_step
        self._encoder = context_encoder(model, table.fields, capacity)
        self._finishing = new_finishing(model.link_function, tally, self._encoder.workspace)
        # Columns kept for `where` alone are normal. But if the model has none of them, all ads score alike.
        self._all_ignored = [] if len(table.fields) else catalog.columns()

    def score(self, rows: JsonRows, id_lists: Sequence[Raw], most_rows: int) -> Scored:
        """Score the first requests, until they make `most_rows` rows. Each has its `features`, and a list of ids."""
        text, counts = join_pieces(id_lists), np.array([*map(len, id_lists)], np.int32)
        ads = np.zeros(len(text) // 2, np.int32)
        taken = find_ads(text, counts, most_rows, self.catalog.index, ads, np.empty_like(ads))
        if len(self.catalog.paused_ads):  # Such an ad is unknown.
            ads[self._is_paused[ads]] = ABSENT
        sizes, total = [], 0
        for count in counts[:taken].tolist():
            if total >= most_rows or count > self._most_ads:
                break
            sizes.append(count)
            total += max(count, 1)
        if not sizes:
            return Scored.of_fault(CapacityError("more ads than fit a batch", ["ads"], "too_long"))
        encoded = self._encoder.encode(rows.some(range(len(sizes))), len(sizes))
        counts, p = counts[: len(encoded.rows)], np.empty(total)
        self._known_ads.find_margins(self._encoder.entries, counts, ads, p)
        any_unknown = link_and_count(self._finishing, counts, ads, p)
        sizes = sizes[: len(counts)]
        faults = {place: list_error(count, "ads") for place, count in enumerate(sizes) if count < 0} | encoded.faults
        kept: Any = slice(sum(sizes))
        if faults:
            is_scored = [place not in faults for place in range(len(sizes))]
            kept, counts = np.repeat(is_scored, counts.clip(0)).nonzero()[0], np.where(is_scored, counts, 0)
        scored = Scored(counts, encoded.ignored, encoded.ignoring, faults, p[kept], ads := ads[kept])
        if faults or self._all_ignored:
            ignored = [*map(self._ignored, scored.ignored_by_request())]
            scored.ignored = join_pieces(ignored)
            scored.ignoring = sum(bool(names) for place, names in enumerate(ignored) if place not in faults)
        if any_unknown:
            unknown = [*map(_unknown_ids, id_lists, (ads[own] for own in scored.rows_by_request()))]
            scored.unknown_ads = join_pieces([b"[%b]" % b",".join(ids) if ids else b"" for ids in unknown])
            scored.unknown_ad_count = sum(map(len, unknown))
        return scored

    def rank(self, request: RankQuery) -> Generator[None, None, Ranking]:
        """Pauses after each fraction of a millisecond, so that other requests can be served."""
        catalog, bids = self.catalog, self.bids_for(request)
        qualifying = self._filter.everything
        if request.where or request.exclude:
            qualifying = yield from self._filter.qualifying(request.where, request.exclude)
        ignored, heap = self._encode(request.features), new_heap(min(request.top, catalog.ids.count))
        yield from self._known_ads.search(self._encoder.entries, qualifying, bids, heap)
        ads, ids = yield from _sort(heap, catalog)
        p = heap["p"][: len(ids)].tolist()
        if not len(bids):
            return Ranking(p, ignored, ads, ids, None, None)
        return Ranking(p, ignored, ads, ids, bids[ads].tolist(), heap["value"][: len(ids)].tolist())

    def bids_for(self, request: RankQuery) -> NDArray[np.float64]:
        if request.by != "value":
            return NO_BIDS
        if len(self.catalog.bids) < len(self.catalog):
            raise RequestError("the catalog has no bids. Publish it with --bid", ["by"])
        return self.catalog.bids

    def query(self, features: Raw, exclude: Raw, where: Raw) -> Generator[None, None, tuple[ModelQuery, Ignored]]:
        """This model's part in a search by several."""
        qualifying, ignored = (yield from self._filter.qualifying(where, exclude)), self._encode(features)
        return ModelQuery(*self._of_queries, copy_of_context(self._encoder.entries), qualifying), ignored

    def _encode(self, features: Raw) -> Ignored:
        """The context is left in the encoder, and so must be used or copied before the next pause."""
        encoded = self._encoder.encode(JsonRows.of(features, b""), 1)
        if encoded.faults:
            raise encoded.faults.pop(0)
        link_and_count(self._finishing, _NO_ADS, _NO_ADS, _NO_SCORES)
        return self._ignored(encoded.ignored_by_first())

    def _ignored(self, in_request: Ignored) -> Ignored:
        if not self._all_ignored:
            return in_request
        return msgspec.json.encode(list(dict.fromkeys([*ignored_names(in_request), *self._all_ignored])))


def rank_by_product(rankers: Mapping[str, Ranker], request: RankQuery) -> Generator[None, None, list[Ranking]]:
    """As `Ranker.rank`, by the product of these models' scores."""
    first = next(iter(rankers.values()))
    catalog, bids, queries = first.catalog, first.bids_for(request), []
    for name, ranker in rankers.items():
        filters = (request.exclude, request.where) if ranker.catalog.version == catalog.version else (Raw(), Raw())
        try:
            queries.append((yield from ranker.query(request.features, *filters)))
        except RequestError as error:
            raise error.of_model(name) from None
    heap = new_heap(min(request.top, len(catalog)))
    yield from search_product([query for query, _ in queries], bids, heap)
    ads, ids = yield from _sort(heap, catalog)
    bid, value, rankings = bids[ads].tolist() if len(bids) else None, heap["value"][: len(ids)].tolist(), []
    for query, ignored in queries:
        own = yield from same_ads(ads, catalog, query.catalog)
        rankings.append(Ranking((yield from score_ads(query, own)).tolist(), ignored, own, ids, bid, value))
    return rankings


def _sort(heap: NDArray[np.void], catalog: Catalog) -> Generator[None, None, tuple[NDArray[np.int32], list[str]]]:
    """Put the best first, and return the numbers and the ids of the ads that the heap holds."""
    ids: list[str] = []
    ads, end = np.empty(len(heap), np.int32), len(heap)
    while end:
        if len(heap) > _ADS_SORTED_A_STEP:
            yield
        first = max(end - _ADS_SORTED_A_STEP, 0)
        filled = sort_worst(heap, first, end, ads)
        ids[:0], end = catalog.ids.some(ads[first:filled].tolist()), first
    return ads[: len(ids)], ids


def _unknown_ids(id_list: Raw, ads: NDArray[np.int32]) -> list[bytes]:
    places = (ads == ABSENT).nonzero()[0].tolist()
    ids = _decode_list(id_list) if places else []
    return [*dict.fromkeys(bytes(ids[place]) for place in places)]
