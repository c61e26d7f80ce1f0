"""Requests in; scores and versions out. A protocol is a Codec around this, and the metrics observe it."""

from collections.abc import Generator, Sequence
from typing import Protocol

from fmserve.errors import RequestError, TooLargeError, UnavailableError
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.tally import Tally
from fmserve.features.workspace import Capacity
from fmserve.models.scorer import Scored, Scorer
from fmserve.ranking.ranker import Ranker, ScoredAds
from fmserve.serving.deployment import Deployment
from fmserve.serving.requests import PredictRequest, RankRequest, Scores, TrialSide
from fmserve.serving.routing import Routing, Side
from fmserve.store import DEFAULT_NAME

Search = Generator[None, None, Scores]  # It pauses often, so that its caller can serve others.
# In a family's `row_work`, of which 20 million take a millisecond at most. An auction's rows need under half of theirs.
_BATCH_WORK = 50_000_000
_MOST_WORK_ON_LOOP = 100_000_000
_NO_CATALOG = "there is no catalog yet: publish one with `fmserve catalog`"


class Observer(Protocol):
    def tally(self, deployment: Deployment) -> Tally:
        """The arrays in which kernels count scores and values."""

    def predicted(self, deployment: Deployment, results: Sequence[Scores | RequestError]) -> None: ...

    def ranked(self, deployment: Deployment, result: Scores) -> None: ...


class Predictor:
    """Answers requests with one deployment. It has scratch space of its own, so it is for one thread at a time."""

    def __init__(self, deployment: Deployment, trial: TrialSide | None, capacity: Capacity, observer: Observer) -> None:
        self.deployment, self.trial, self._observer = deployment, trial, observer
        model, catalog, tally = deployment.model, deployment.catalog, observer.tally(deployment)
        self._name, self._version = deployment.name, model.version
        self._most_rows = _rows_within(_BATCH_WORK, deployment)
        self._scorer = Scorer(model.family, model.link_function, model.vocabulary, capacity, tally)
        self._ranker, self._catalog_version = None, None
        if catalog is not None and deployment.table is not None:
            self._ranker = Ranker(model, catalog, deployment.table, capacity, tally)
            self._catalog_version = catalog.version

    def predict(self, requests: Sequence[PredictRequest], most_rows: int) -> list[Scores | RequestError]:
        """Answer the first requests, until they make `most_rows` rows. Either all of them have `ads`, or none."""
        outcomes: Sequence[Scored | ScoredAds]
        most_rows = min(most_rows, self._most_rows)
        if not requests[0].ads:
            outcomes, catalog = self._scorer.score(requests, most_rows), None
        elif self._ranker:
            outcomes, catalog = self._ranker.score(requests, most_rows), self._catalog_version
        else:
            return [UnavailableError(_NO_CATALOG) for _ in requests]
        name, version, trial = self._name, self._version, self.trial
        results = [
            Scores(name, version, trial, catalog, *outcome) if isinstance(outcome, tuple) else outcome
            for outcome in outcomes
        ]
        self._observer.predicted(self.deployment, results)
        return results

    def rank(self, request: RankRequest) -> Search:
        if self._ranker is None or self.deployment.catalog is None:
            raise UnavailableError(_NO_CATALOG)
        if min(request.top, len(self.deployment.catalog)) > MAX_CANDIDATES:
            raise TooLargeError(f"more than the limit of {MAX_CANDIDATES:,} ads", ["top"])
        by_value = request.by == "value"
        found = yield from self._ranker.rank(request.features, request.top, by_value, request.exclude, request.where)
        result = Scores(self._name, self._version, self.trial, self._catalog_version, **found._asdict())
        self._observer.ranked(self.deployment, result)
        return result


class DataPlane:
    """The event loop's Predictor for each deployment of a Routing. A swap replaces one reference to this.

    Each has room for only as many rows as it scores quickly, so a heavier request gets a CapacityError.
    """

    def __init__(self, routing: Routing, capacity: Capacity, observer: Observer) -> None:
        self.routing = routing
        self._predictors: dict[Side, Predictor] = {}
        for route in routing.routes.values():
            for side in route.sides:
                # A request has one part more than it has rows.
                parts = min(capacity.parts, _rows_within(_MOST_WORK_ON_LOOP, side.deployment) + 1)
                self._predictors[side] = Predictor(*side, capacity._replace(parts=parts), observer)
        default = routing.routes.get(DEFAULT_NAME)
        self._usual = [self._predictors[default.sides[0]]] if default and default.trial is None else None

    def deal(self, request: PredictRequest | RankRequest) -> Sequence[Predictor]:
        """As `Routing.deal`."""
        if self._usual and request.model is None and not getattr(request, "models", None):
            return self._usual
        return [self._predictors[side] for side in self.routing.deal(request)]


def _rows_within(work: int, deployment: Deployment) -> int:
    return max(work // max(deployment.model.family.row_work, 1), 1)
