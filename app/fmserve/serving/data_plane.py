"""Requests in, answers out: it deals each request to its deployment's Predictor. A protocol is a Codec around this."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.features.json.encoder import capacity_for
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.workspace import Capacity
from fmserve.models.embeddings import embed_as_json
from fmserve.models.explanation import explain_as_json
from fmserve.models.row_entries import is_quick_to_inspect
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.counters import Counters
from fmserve.serving.predictor import Inspect, Observer, Predictor
from fmserve.serving.requests import PredictRequest, RankRequest, Request, RowAnswer, RowRequest, Scores, detached
from fmserve.serving.routing import Routing, Side
from fmserve.store import DEFAULT_NAME

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")
# Work in short steps. Each gives the index and the answer of any requests that it has finished. A fault that stands in
# the place of a request is that request's answer.
Steps = Iterator[list[tuple[int, Answer | RequestError]]]

LARGE_BYTES = 256 << 10  # Past this, a request takes more than about a millisecond, and is answered in a thread.
BATCH_BYTES, BATCH_REQUESTS = 128 << 10, 256
CAPACITY = Capacity(BATCH_REQUESTS, 2 * MAX_CANDIDATES + 2 * BATCH_REQUESTS, 1 << 16, LARGE_BYTES + BATCH_BYTES)
# For one deployment, and for all of a worker's. A trial or a second model therefore takes no room from the first.
RECENT_AD_BYTES, ALL_RECENT_AD_BYTES = 64 << 20, 192 << 20
# In a family's `row_work`, of which 20 million take a millisecond at most. An auction's rows need under half of theirs.
_BATCH_WORK = 50_000_000
_MOST_WORK_ON_LOOP = 100_000_000


class DataPlane:
    """The event loop's Predictor for each deployment of a Routing. A swap replaces one reference to this.

    Each has room for only as many rows as it scores quickly, so a heavier request gets a CapacityError.
    """

    is_on_loop = True

    def __init__(self, routing: Routing, batch_rows: int, observer: Observer) -> None:
        self.routing, self._predictors = routing, {}
        sides = [side for route in routing.routes.values() for side in route.sides]
        for side in sides:
            recent_ad_bytes = min(RECENT_AD_BYTES, ALL_RECENT_AD_BYTES // len(sides))
            # A request has one part more than it has rows.
            parts = min(CAPACITY.parts, _rows_within(_MOST_WORK_ON_LOOP, side.deployment) + 1)
            capacity = CAPACITY._replace(parts=parts, recent_ad_bytes=recent_ad_bytes)
            most_rows = min(batch_rows, _rows_within(_BATCH_WORK, side.deployment))
            self._predictors[side] = Predictor(side, capacity, most_rows, observer)
        # Who answers a request that names a model like this, and is dealt neither by its unit nor by a version.
        self._by_name: dict[str | None, Predictor] = {
            name: self._predictors[route.sides[0]] for name, route in routing.routes.items() if route.trial is None
        }
        if DEFAULT_NAME in self._by_name:
            self._by_name[None] = self._by_name[DEFAULT_NAME]

    def predict(self, requests: Sequence[PredictRequest | RequestError]) -> Steps[Sequence[Scores]]:
        """Each request gets the Scores of each model that it names. A step is one predictor's batch."""
        answers: list[tuple[int, Sequence[Scores] | RequestError]] = []
        waiting: dict[tuple[Predictor, bool], list[int]] = defaultdict(list)  # Rows and ads are batched apart.
        several: dict[int, tuple[list[Predictor], list[Scores]]] = {}  # Its models take it one after another.
        for index, request in enumerate(requests):
            if isinstance(request, RequestError):
                answers.append((index, request))
            elif not request.models and request.version is None and (named := self._by_name.get(request.model)):
                waiting[named, not request.ads].append(index)
            elif isinstance(predictors := self._deal(request), RequestError):
                answers.append((index, predictors))
            else:
                waiting[predictors[0], not request.ads].append(index)
                if len(predictors) > 1:
                    several[index] = predictors, []
        while waiting:
            predictor, has_rows = key = next(iter(waiting))
            indices = waiting.pop(key)
            results = predictor.predict([requests[index] for index in indices])  # type: ignore[misc]
            if len(results) > 1 and isinstance(results[-1], CapacityError):  # It may fit at the head of a batch.
                results.pop()
            if len(results) < len(indices):
                waiting[key] = indices[len(results) :]
            for index, result in zip(indices, results, strict=False):
                if index not in several:
                    answers.append((index, (result,) if isinstance(result, Scores) else result))
                elif isinstance(result, RequestError):
                    answers.append((index, result.of_model(predictor.deployment.name)))
                else:
                    predictors, scores = several[index]
                    scores.append(result)
                    if len(scores) == len(predictors):
                        answers.append((index, scores))
                    else:
                        waiting[predictors[len(scores)], has_rows].append(index)
            yield answers
            answers = []
        yield answers

    def rank(self, requests: Sequence[RankRequest | RequestError]) -> Steps[Sequence[Scores]]:
        return one_by_one(requests, self._search)

    def _search(self, request: RankRequest) -> Generator[None, None, Sequence[Scores]]:
        if not request.models and (named := self._by_name.get(request.model)):
            return named.rank(request)
        first, *others = (self._predictor(side, request) for side in self.routing.deal(request))
        return Predictor.rank_together([first, *others], request) if others else first.rank(request)

    def explain(self, requests: Sequence[RowRequest | RequestError]) -> Steps[RowAnswer]:
        return one_by_one(requests, lambda request: self._inspect(request, explain_as_json))

    def embed(self, requests: Sequence[RowRequest | RequestError]) -> Steps[RowAnswer]:
        return one_by_one(requests, lambda request: self._inspect(request, embed_as_json))

    def _inspect(self, request: RowRequest, inspect: Inspect) -> RowAnswer:
        (side,) = self.routing.deal(request)
        if self.is_on_loop and not is_quick_to_inspect(side.deployment.model, request.features):
            raise CapacityError("too much work for the event loop")
        return self._predictor(side, request).inspect(request, inspect)

    def _deal(self, request: PredictRequest) -> list[Predictor] | RequestError:
        try:
            return [self._predictor(side, request) for side in self.routing.deal(request)]
        except RequestError as error:
            return detached(error)

    def _predictor(self, side: Side, request: Request) -> Predictor:
        return self._predictors[side]


class BackgroundDataPlane(DataPlane):
    """For one request, with scratch space that fits it."""

    is_on_loop = False

    def __init__(self, routing: Routing, observer: Observer) -> None:
        self.routing, self._by_name, self._observer = routing, {}, observer

    def _predictor(self, side: Side, request: Request) -> Predictor:
        return Predictor(side, capacity_for(request.json_bytes(), side.deployment.model.vocabulary), 1, self._observer)


def one_by_one(
    requests: Sequence[Asked | RequestError], answer: Callable[[Asked], Answer | Generator[None, None, Answer]]
) -> Steps[Answer]:
    """`answer` may raise a request's fault. If it is a generator, each of its pauses ends a step."""
    for index, request in enumerate(requests):
        try:
            found = request if isinstance(request, RequestError) else answer(request)
            while isinstance(found, Generator):
                next(found)
                yield []
        except StopIteration as stop:
            found = stop.value
        except RequestError as error:
            found = detached(error)
        yield [(index, found)]


def warm(deployment: Deployment) -> None:
    """Numba takes milliseconds over the first call of each kernel. These calls are counted nowhere."""
    predictor = Predictor(Side(deployment, None), CAPACITY, 1, Counters.unshared())
    for request in (PredictRequest(Raw(b"{}")), PredictRequest(ads=Raw(b"[0]"))):
        predictor.predict([request])
    with suppress(RequestError):  # As when there is no catalog.
        next(predictor.rank(RankRequest(Raw(b"{}"))), None)


def _rows_within(work: int, deployment: Deployment) -> int:
    return max(work // max(deployment.model.family.row_work, 1), 1)
