"""Answers requests with one deployment."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

from msgspec import Raw

from fmserve.catalog.ad_fields import find_ad
from fmserve.errors import RequestError, TooLargeError, UnavailableError
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.tally import Tally
from fmserve.features.workspace import Capacity
from fmserve.models.row_entries import KnownAd, RowReader
from fmserve.models.scorer import Scored, Scorer
from fmserve.ranking.ranker import Ranker, Ranking, ScoredAds, rank_by_product
from fmserve.serving.deployment import Deployment
from fmserve.serving.requests import PredictRequest, RankRequest, RowAnswer, RowRequest, Scores
from fmserve.serving.routing import Side

Inspect = Callable[[RowReader, Raw, KnownAd | None], bytes]  # It gives JSON, as `explain_as_json` does.
_NO_CATALOG = "there is no catalog yet: publish one with `fmserve catalog`"


class Observer(Protocol):
    def tally(self, deployment: Deployment) -> Tally:
        """The arrays in which kernels count scores and values."""

    def predicted(self, deployment: Deployment, results: Sequence[Scores | RequestError]) -> None: ...

    def ranked(self, deployment: Deployment, result: Scores) -> None: ...


class Predictor:
    """It has scratch space of its own, so it is for one thread at a time."""

    def __init__(self, side: Side, capacity: Capacity, most_rows: int, observer: Observer) -> None:
        (self.deployment, self._trial), self._most_rows, self._observer = side, most_rows, observer
        deployment = self.deployment
        model, catalog, tally = deployment.model, deployment.catalog, observer.tally(deployment)
        self._name, self._version = deployment.name, model.version
        self._scorer = Scorer(model.family, model.link_function, model.vocabulary, capacity, tally)
        self._row_reader = RowReader(model)
        self._ranker = None
        if catalog is not None and deployment.table is not None:
            self._ranker = Ranker(model, catalog, deployment.table, capacity._replace(recent_ad_bytes=0), tally)

    def predict(self, requests: Sequence[PredictRequest]) -> list[Scores | RequestError]:
        """Answer the first requests, until they make a batch's rows. Either all of them have `ads`, or none."""
        outcomes: Sequence[Scored | ScoredAds]
        if not requests[0].ads:
            outcomes, catalog = self._scorer.score(requests, self._most_rows), None
        elif self._ranker:
            outcomes, catalog = self._ranker.score(requests, self._most_rows), self.deployment.catalog
        else:
            return [UnavailableError(_NO_CATALOG) for _ in requests]
        source: tuple[Any, ...] = self._name, self._version, self._trial, catalog
        results = [Scores(*source + outcome) if isinstance(outcome, tuple) else outcome for outcome in outcomes]
        self._observer.predicted(self.deployment, results)
        return results

    def rank(self, request: RankRequest) -> Generator[None, None, list[Scores]]:
        """It pauses often, so that its caller can serve others."""
        return [self._ranked((yield from self._ranker_for(request).rank(request)))]

    @staticmethod
    def rank_together(predictors: Sequence["Predictor"], request: RankRequest) -> Generator[None, None, list[Scores]]:
        """As `rank`, by the product of their scores."""
        rankings = yield from rank_by_product({one._name: one._ranker_for(request) for one in predictors}, request)
        return [one._ranked(ranking) for one, ranking in zip(predictors, rankings, strict=True)]

    def _ranker_for(self, request: RankRequest) -> Ranker:
        if self._ranker is None:
            raise UnavailableError(_NO_CATALOG)
        if request.top > MAX_CANDIDATES and len(self._ranker.catalog) > MAX_CANDIDATES:
            raise TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", ["top"])
        return self._ranker

    def _ranked(self, ranking: Ranking) -> Scores:
        (p_click, ignored, ad_numbers, ads, bid, value), catalog = ranking, self.deployment.catalog
        scores = Scores(
            self._name, self._version, self._trial, catalog, p_click, ignored, (), ad_numbers, ads, bid, value
        )
        self._observer.ranked(self.deployment, scores)
        return scores

    def inspect(self, request: RowRequest, inspect: Inspect) -> RowAnswer:
        if request.ad is None:
            return RowAnswer(inspect(self._row_reader, request.features, None), None)
        if (catalog := self.deployment.catalog) is None:
            raise UnavailableError("there is no catalog to take `ad` from")
        ad = find_ad(catalog, self.deployment.model, request.ad)
        return RowAnswer(inspect(self._row_reader, request.features, ad), catalog)
