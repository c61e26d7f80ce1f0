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
from fmserve.ranking.ranker import Ranker, ScoredAds, rank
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

    @staticmethod
    def rank(predictors: Sequence["Predictor"], request: RankRequest) -> Generator[None, None, list[Scores]]:
        """By the product of their scores. It pauses often, so that its caller can serve others."""
        rankers = {one._name: one._ranker for one in predictors if one._ranker}
        if len(rankers) < len(predictors):
            raise UnavailableError(_NO_CATALOG)
        if request.top > MAX_CANDIDATES and len(rankers[predictors[0]._name].catalog) > MAX_CANDIDATES:
            raise TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", ["top"])
        results = []
        for one, (p_click, ignored, *found) in zip(predictors, (yield from rank(rankers, request)), strict=True):
            source: tuple[Any, ...] = one._name, one._version, one._trial, one.deployment.catalog, p_click, ignored, ()
            results.append(Scores(*source + tuple(found)))
            one._observer.ranked(one.deployment, results[-1])
        return results

    def inspect(self, request: RowRequest, inspect: Inspect) -> RowAnswer:
        if request.ad is None:
            return RowAnswer(inspect(self._row_reader, request.features, None), None)
        if (catalog := self.deployment.catalog) is None:
            raise UnavailableError("there is no catalog to take `ad` from")
        ad = find_ad(catalog, self.deployment.model, request.ad)
        return RowAnswer(inspect(self._row_reader, request.features, ad), catalog)
