"""Requests in; scores and versions out. A protocol is a Codec around this, and the metrics observe it."""

from collections.abc import Generator, Sequence
from typing import Protocol

from fmserve.errors import RequestError, TooLargeError, UnavailableError
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.tally import Tally
from fmserve.features.workspace import Capacity
from fmserve.models.scorer import Scorer
from fmserve.ranking.ranker import Ranker
from fmserve.serving.deployment import Deployment
from fmserve.serving.requests import PredictRequest, RankRequest, Scores

Search = Generator[None, None, Scores]  # It pauses often, so that its caller can serve others.
_NO_CATALOG = "there is no catalog yet: publish one with `fmserve catalog`"


class Observer(Protocol):
    def tally(self, field_slots: Sequence[int]) -> Tally:
        """The arrays in which kernels count scores and values."""

    def predicted(self, requests: Sequence[PredictRequest], results: Sequence[Scores | RequestError]) -> None: ...

    def ranked(self, request: RankRequest, result: Scores) -> None: ...


class DataPlane:
    """It has scratch space of its own, so it is for one thread at a time."""

    def __init__(self, deployment: Deployment, capacity: Capacity, observer: Observer) -> None:
        self.deployment, self._observer = deployment, observer
        model, catalog, tally = deployment.model, deployment.catalog, observer.tally(deployment.field_slots)
        self._scorer = Scorer(model.family, model.link_function, model.vocabulary, capacity, tally)
        self._ranker, self._catalog_version = None, None
        if catalog is not None and deployment.table is not None:
            self._ranker = Ranker(model, catalog, deployment.table, capacity, tally)
            self._catalog_version = catalog.version

    def predict(self, requests: Sequence[PredictRequest], most_rows: int) -> list[Scores | RequestError]:
        """Answer the first requests, until they make `most_rows` rows. Either all of them have `ads`, or none."""
        if not requests[0].ads:
            outcomes, catalog = self._scorer.score(requests, most_rows), None
        elif self._ranker:
            outcomes, catalog = self._ranker.score(requests, most_rows), self._catalog_version
        else:
            return [UnavailableError(_NO_CATALOG) for _ in requests]
        version = self.deployment.model.version
        results = [
            Scores(version, catalog, *outcome) if isinstance(outcome, tuple) else outcome for outcome in outcomes
        ]
        self._observer.predicted(requests, results)
        return results

    def rank(self, request: RankRequest) -> Search:
        if self._ranker is None or self.deployment.catalog is None:
            raise UnavailableError(_NO_CATALOG)
        if min(request.top, len(self.deployment.catalog)) > MAX_CANDIDATES:
            raise TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", ["top"])
        by_value = request.by == "value"
        found = yield from self._ranker.rank(request.features, request.top, by_value, request.exclude, request.where)
        result = Scores(
            self.deployment.model.version, self._catalog_version, found.p_click, found.ignored, ads=found.ads
        )
        self._observer.ranked(request, result)
        return result
