"""Answers requests with one deployment."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

from msgspec import Raw

from fmserve.catalog.ad_fields import find_ad
from fmserve.errors import TooLargeError, UnavailableError
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.tally import Tally
from fmserve.features.workspace import Capacity
from fmserve.models.row_entries import KnownAd, RowReader
from fmserve.models.scored import Scored
from fmserve.models.scorer import Scorer
from fmserve.ranking.ranker import Ranker, Ranking, rank_by_product
from fmserve.serving.deployment import Deployment
from fmserve.serving.requests import PredictAnswer, PredictBatch, RankAnswer, RankRequest, RowAnswer, RowRequest, Source
from fmserve.serving.routing import Side

Inspect = Callable[[RowReader, Raw, KnownAd | None], bytes]  # It gives JSON, as `explain_as_json` does.
_NO_CATALOG = "there is no catalog yet: publish one with `fmserve catalog`"


class Observer(Protocol):
    def tally(self, deployment: Deployment) -> Tally:
        """The arrays in which kernels count scores and values."""

    def predicted(self, deployment: Deployment, scored: Scored) -> None: ...

    def ranked(self, deployment: Deployment, ranking: Ranking) -> None: ...


class Predictor:
    """It has scratch space of its own, so it is for one thread at a time."""

    def __init__(self, side: Side, capacity: Capacity, most_rows: int, observer: Observer) -> None:
        deployment, trial = side
        self.deployment, self._most_rows, self._observer = deployment, most_rows, observer
        model, catalog, tally = deployment.model, deployment.catalog, observer.tally(deployment)
        self._of_rows, self._of_ads = (Source(deployment.name, model.version, trial, ads) for ads in (None, catalog))
        self._scorer = Scorer(model.family, model.link_function, model.vocabulary, capacity, tally)
        self._row_reader = RowReader(model)
        self._ranker = None
        if catalog is not None and deployment.table is not None:
            self._ranker = Ranker(model, catalog, deployment.table, capacity._replace(recent_ad_bytes=0), tally)

    def predict(self, batch: PredictBatch, indices: Sequence[int]) -> PredictAnswer:
        """Answer the first of these requests, until they make a batch's rows. Either all have `ads`, or none."""
        source, rows = self._of_ads, batch.rows.some(indices)
        if not batch.requests[indices[0]].ads:
            source, scored = self._of_rows, self._scorer.score(rows, self._most_rows)
        elif self._ranker:
            scored = self._ranker.score(rows, [batch.requests[index].ads for index in indices], self._most_rows)
        else:
            return PredictAnswer(source, Scored.of_fault(UnavailableError(_NO_CATALOG)))
        self._observer.predicted(self.deployment, scored)
        return PredictAnswer(source, scored)

    def rank(self, request: RankRequest) -> Generator[None, None, list[RankAnswer]]:
        """It pauses often, so that its caller can serve others."""
        return [self._ranked((yield from self._ranker_for(request).rank(request)))]

    @staticmethod
    def rank_together(each: Sequence["Predictor"], request: RankRequest) -> Generator[None, None, list[RankAnswer]]:
        """As `rank`, by the product of their scores."""
        rankings = yield from rank_by_product({one.deployment.name: one._ranker_for(request) for one in each}, request)
        return [one._ranked(ranking) for one, ranking in zip(each, rankings, strict=True)]

    def _ranker_for(self, request: RankRequest) -> Ranker:
        if self._ranker is None:
            raise UnavailableError(_NO_CATALOG)
        if request.top > MAX_CANDIDATES and len(self._ranker.catalog) > MAX_CANDIDATES:
            raise TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", ["top"])
        return self._ranker

    def _ranked(self, ranking: Ranking) -> RankAnswer:
        self._observer.ranked(self.deployment, ranking)
        return RankAnswer(self._of_ads, ranking)

    def inspect(self, request: RowRequest, inspect: Inspect) -> RowAnswer:
        if request.ad is None:
            return RowAnswer(inspect(self._row_reader, request.features, None), None)
        if (catalog := self.deployment.catalog) is None:
            raise UnavailableError("there is no catalog to take `ad` from")
        ad = find_ad(catalog, self.deployment.model, request.ad)
        return RowAnswer(inspect(self._row_reader, request.features, ad), catalog)
