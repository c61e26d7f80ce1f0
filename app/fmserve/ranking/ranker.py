"""Scores and ranks a catalog's ads for requests. It knows no transport."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import RequestError, TooLargeError
from fmserve.features.encoder import Ignored
from fmserve.features.json_encoder import JsonEncoder, JsonRequest, JsonRows, capacity_for, join_pieces
from fmserve.features.json_text import OPEN_OBJECT
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.tally import Tally
from fmserve.features.workspace import Capacity
from fmserve.kernels.compiling import read_only
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.models.scorer import Scored
from fmserve.ranking.catalog import Catalog
from fmserve.ranking.scoring import BAD_ID, NOT_A_LIST, TOO_MANY, UNKNOWN_AD, find_ads, score_ads
from fmserve.ranking.search import KEPT, NOTHING, AdFilter, search_slice
from fmserve.ranking.table import BLOCK, AdTable, table_weights

MAX_CLAUSES = 60
_NO_AD = np.array([NOTHING], KEPT)
_NO_IDS = np.zeros(1, np.int32)
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class ListedAds(JsonRequest, Protocol):
    @property
    def ads(self) -> Raw: ...


class Ranking(NamedTuple):
    ads: list[str]
    p_click: list[float]
    ignored: Ignored


class Ranker:
    """For one thread at a time. Its searches may be interleaved with each other and with scoring."""

    def __init__(self, model: Model, catalog: Catalog, table: AdTable, capacity: Capacity, tally: Tally) -> None:
        self._weights, self._link = table_weights(model), model.link_function
        self._catalog, self._table, self._tally = catalog, table, tally
        self._encoder = encoder = JsonEncoder(model.vocabulary, len(model.w), capacity)
        filled = read_only(np.setdiff1d(encoder.workspace.filled_fields, table.fields), np.int32)
        encoder.workspace = encoder.workspace._replace(filled_fields=filled, beside_ads=True)
        encoder.workspace.fields["in_catalog"][table.fields] = True
        # Columns kept for `where` alone are normal. But if the model has none of them, all ads score alike.
        self._all_ignored = [] if len(table.fields) else catalog.columns()
        no_codes, no_ads = read_only(np.empty(0), np.uint8), read_only(np.empty(0), np.int32)
        self._everything = AdFilter(catalog.codes, catalog.code_starts, no_codes, 0, no_ads)
        self._context = np.empty(table.sides.shape[1])
        self._floats, self._ceilings = np.zeros(BLOCK + table.coarse.shape[1], np.float32), np.empty(BLOCK)

    def score(self, requests: Sequence[ListedAds], most_rows: int) -> list[Scored]:
        """Score the first requests, until they make `most_rows` rows. A request's fault is returned in its place."""
        counts, ads = self._find([request.ads for request in requests])
        sizes, rows = [], 0
        for count in counts.tolist():
            if rows >= most_rows:
                break
            sizes.append(count)
            rows += max(count, 1)
        encoded = self._encoder.encode(requests[: len(sizes)], len(sizes))
        scores = np.empty(rows)
        any_unknown = self._sum(counts[: len(encoded)], ads, self._context, scores)
        p = scores.tolist()

        outcomes: list[Scored] = []
        end = 0
        for request, count, outcome in zip(requests, sizes, encoded, strict=False):
            start, end = end, end + max(count, 0)
            if isinstance(outcome, RequestError):
                outcomes.append(outcome)
            elif count < 0:
                outcomes.append(_list_error(count, "ads"))
            elif any_unknown and UNKNOWN_AD in p[start:end]:
                outcomes.append(_with_unknown(p[start:end], self._ignored(outcome[1]), request.ads))
            else:
                outcomes.append((p[start:end], self._ignored(outcome[1]), ()))
        return outcomes

    def rank(self, features: Raw, top: int, by_value: bool, exclude: Raw, where: Raw) -> Generator[None, None, Ranking]:
        """Pauses after each fraction of a millisecond of searching, so that its caller can serve others."""
        if by_value and not len(self._catalog.bids):
            raise RequestError("the catalog has no bids. Publish it with --bid", ["by"])
        (outcome,) = self._encoder.encode([JsonRows(features)], 1)
        if isinstance(outcome, RequestError):
            raise outcome
        ad_filter = self._ad_filter(exclude, where)
        context = np.empty_like(self._context)
        self._sum(_NO_IDS, _NO_IDS, context, self._ceilings)
        heap = _NO_AD.repeat(min(top, len(self._catalog)))
        arguments, block = (self._weights, self._link, self._table, ad_filter, context, by_value, heap), 0
        while (block := search_slice(*arguments, block, self._floats, self._ceilings)) < len(self._table.bounds):
            yield
        best = sorted(kept for kept in heap.tolist() if kept != NOTHING)
        ids = self._catalog.ids.some([ad for _, ad, _ in best])
        return Ranking(ids, [p for _, _, p in best], self._ignored(outcome[1]))

    def _sum(
        self, counts: NDArray[np.int32], ads: NDArray[np.int32], context: NDArray[np.float64], p: NDArray[np.float64]
    ) -> int:
        return score_ads(
            self._weights, self._link, self._encoder.workspace, self._tally, self._table.sides, counts, ads, context, p
        )

    def _find(self, lists: Sequence[Raw]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        text, counts = join_pieces(lists)
        ads = np.empty(len(text) // 2, np.int32)
        find_ads(np.frombuffer(text, np.uint8), counts, self._catalog.index, ads, np.empty_like(ads))
        return counts, ads

    def _ignored(self, in_request: Ignored) -> Ignored:
        return list(dict.fromkeys([*in_request, *self._all_ignored])) if self._all_ignored else in_request

    def _ad_filter(self, exclude: Raw, where: Raw) -> AdFilter:
        ad_filter = self._everything
        if exclude:
            (count,), ads = self._find([exclude])
            if count < 0:
                raise _list_error(int(count), "exclude")
            ad_filter = ad_filter._replace(excluded=read_only(np.sort(ads[:count]), np.int32))
        if where:
            clause_of_code, clauses = self._read_where(where)
            ad_filter = ad_filter._replace(clause_of_code=read_only(clause_of_code, np.uint8), clauses=clauses)
        return ad_filter

    def _read_where(self, where: Raw) -> tuple[NDArray[np.uint8], int]:
        """`where` has the form of a row, so the catalog's own vocabulary reads it, by the same table of values."""
        if memoryview(where)[0] != OPEN_OBJECT:
            raise RequestError("expected an object that gives a list of values for each field", ["where"])
        vocabulary = self._catalog.vocabulary
        encoder = JsonEncoder(vocabulary, 0, capacity_for(len(where), vocabulary))
        encoder.workspace = encoder.workspace._replace(beside_ads=True)
        (outcome,) = encoder.encode([JsonRows(where)], 1)
        if isinstance(outcome, RequestError):
            raise type(outcome)(outcome.cause, ["where", *outcome.place[1:]], outcome.kind)
        if outcome[1]:
            known = ", ".join(map(repr, self._catalog.columns()[:20]))
            raise RequestError(f"no ad of the catalog has this field. They have {known}", ["where", outcome[1][0]])
        fields = [
            vocabulary.names.find(name) for name, values in _decode_object(where).items() if values != Raw(b"null")
        ]
        if len(fields) > MAX_CLAUSES:
            raise TooLargeError(f"more than the limit of {MAX_CLAUSES} fields", ["where"], "too_long")
        clause_of_field = np.zeros(len(vocabulary.fields), np.uint8)
        clause_of_field[fields] = np.arange(1, len(fields) + 1)
        entries = encoder.workspace.entries[: encoder.workspace.part_starts[1]]
        entries = entries[entries["row"] != ABSENT]
        clause_of_code = np.zeros(self._catalog.code_count, np.uint8)
        clause_of_code[entries["row"]] = clause_of_field[entries["field"]]
        return clause_of_code, len(fields)


def _with_unknown(p: list[float], ignored: Ignored, ids: Raw) -> Scored:
    unknown = dict.fromkeys(bytes(ad) for ad, score in zip(_decode_list(ids), p, strict=True) if score == UNKNOWN_AD)
    return [None if score == UNKNOWN_AD else score for score in p], ignored, [*map(Raw, unknown)]


def _list_error(count: int, key: str) -> RequestError:
    if count == NOT_A_LIST:
        return RequestError("expected a list of ads' ids", [key])
    if count == TOO_MANY:
        return TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", [key], "too_long")
    return RequestError("expected an ad's id: a string or a number", [key, BAD_ID - count])
