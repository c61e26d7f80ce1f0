"""Requests in, answers out: it deals each request to its deployment's Predictor. A protocol is a Codec around this."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from types import GeneratorType
from typing import Any, NamedTuple, TypeVar

from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.features.json.encoder import JsonRows, capacity_for
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.workspace import Capacity
from fmserve.models.embeddings import embed_as_json
from fmserve.models.explanation import explain_as_json
from fmserve.models.row_entries import is_quick_to_inspect
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.counters import Counters
from fmserve.serving.predictor import Inspect, Observer, Predictor
from fmserve.serving.requests import (
    PredictBatch,
    PredictRequest,
    RankAnswer,
    RankRequest,
    Request,
    RowAnswer,
    RowRequest,
    Scores,
    detached,
)
from fmserve.serving.routing import Routing, Side
from fmserve.store import DEFAULT_NAME

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")
# The indices of some requests, rising, and what answers them all. A fault answers one.
Answers = list[tuple[Sequence[int], Answer | RequestError]]
# Work in short steps, each of which may finish some requests.
Steps = Iterator[Answers[Answer]]

LARGE_BYTES = 256 << 10  # Past this, a request takes more than about a millisecond, and is answered in a thread.
BATCH_BYTES, BATCH_REQUESTS = 128 << 10, 256
CAPACITY = Capacity(BATCH_REQUESTS, 2 * MAX_CANDIDATES + 2 * BATCH_REQUESTS, 1 << 16, LARGE_BYTES + BATCH_BYTES)
# For one deployment, and for all of a worker's. A trial or a second model therefore takes no room from the first.
RECENT_AD_BYTES, ALL_RECENT_AD_BYTES = 64 << 20, 192 << 20
# In a family's `row_work`, of which 20 million take a millisecond at most. An auction's rows need under half of theirs.
_BATCH_WORK = 50_000_000
_MOST_WORK_ON_LOOP = 100_000_000


_NO_SCORES: Sequence[Scores] = ()


class _Course(NamedTuple):
    """The predictors that score a request, one after another. Requests are batched if all of this is the same."""

    predictors: tuple[Predictor, ...]
    has_ads: bool
    has_models: bool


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
        # Where a request goes that names a model like this, and is not dealt by its unit.
        self._with_rows: dict[str | None, _Course] = {}
        self._with_ads: dict[str | None, _Course] = {}
        for name, route in routing.routes.items():
            for spelling in () if route.trial else (name, None, "") if name == DEFAULT_NAME else (name,):
                self._with_rows[spelling] = _Course((self._predictors[route.sides[0]],), False, False)
                self._with_ads[spelling] = self._with_rows[spelling]._replace(has_ads=True)

    def predict(self, batch: PredictBatch) -> Steps[Sequence[Scores]]:
        """Requests get the Scores of each model that they name. A step is one predictor's batch."""
        answers: Answers[Sequence[Scores]] = []
        # Each has a course, the requests that take it, and the Scores that they have from its first predictors.
        waiting = [(course, indices, _NO_SCORES) for course, indices in self._deal(batch, answers).items()]
        for course, indices, found in waiting:
            scores = course.predictors[len(found)].predict(batch, indices)
            taken, faults = len(scores.scored.rows), scores.scored.faults
            if taken > 1 and isinstance(faults.get(taken - 1), CapacityError):  # It may fit at the head of a batch.
                taken -= 1
            if taken < len(indices):
                waiting.append((course, indices[taken:], _some(found, range(taken, len(indices)))))
                indices, found = indices[:taken], _some(found, range(taken))
            found = [*found, scores]
            if faults:
                for place in faults.keys() & range(taken):
                    fault = faults[place].of_model(scores.source.name) if course.predictors[1:] else faults[place]
                    answers.append(([indices[place]], fault))
                places = [place for place in range(taken) if place not in faults]
                indices, found = [indices[place] for place in places], _some(found, places)
            if indices and len(found) < len(course.predictors):
                waiting.append((course, indices, found))
            elif indices:
                answers.append((indices, found))
            yield answers
            answers = []
        yield answers

    def _deal(self, batch: PredictBatch, answers: Answers[Any]) -> dict[_Course, list[int]]:
        """The requests that take each course. One that has none gets its fault among the answers."""
        with_rows, with_ads = (self._with_rows, self._with_ads) if batch.version is None else ({}, {})
        courses = [
            None if request.models else (with_ads if request.ads else with_rows).get(request.model)
            for request in batch.requests
        ]
        if (first := courses[0]) and courses.count(first) == len(courses):
            return {first: [*range(len(courses))]}
        dealt = defaultdict(list)
        for index, (course, request) in enumerate(zip(courses, batch.requests, strict=True)):
            try:
                if course is None:
                    sides = self.routing.deal(request, batch.version)
                    predictors = [self._predictor(side, request, batch.rows) for side in sides]
                    course = _Course(tuple(predictors), bool(request.ads), bool(request.models))
                dealt[course].append(index)
            except RequestError as error:
                answers.append(([index], detached(error)))
        return dealt

    def rank(self, requests: Sequence[RankRequest]) -> Steps[Sequence[RankAnswer]]:
        return one_by_one(requests, self._search)

    def _search(self, request: RankRequest) -> Generator[None, None, Sequence[RankAnswer]]:
        if not request.models and (named := self._with_ads.get(request.model)):
            return named.predictors[0].rank(request)
        first, *others = (self._predictor(side, request) for side in self.routing.deal(request))
        return Predictor.rank_together([first, *others], request) if others else first.rank(request)

    def explain(self, requests: Sequence[RowRequest]) -> Steps[RowAnswer]:
        return one_by_one(requests, lambda request: self._inspect(request, explain_as_json))

    def embed(self, requests: Sequence[RowRequest]) -> Steps[RowAnswer]:
        return one_by_one(requests, lambda request: self._inspect(request, embed_as_json))

    def _inspect(self, request: RowRequest, inspect: Inspect) -> RowAnswer:
        (side,) = self.routing.deal(request)
        if self.is_on_loop and not is_quick_to_inspect(side.deployment.model, request.features):
            raise CapacityError("too much work for the event loop")
        return self._predictor(side, request).inspect(request, inspect)

    def _predictor(self, side: Side, request: Request, rows: JsonRows | None = None) -> Predictor:
        return self._predictors[side]


class BackgroundDataPlane(DataPlane):
    """For one request, with scratch space that fits it."""

    is_on_loop = False

    def __init__(self, routing: Routing, observer: Observer) -> None:
        self.routing, self._with_rows, self._with_ads, self._observer = routing, {}, {}, observer

    def _predictor(self, side: Side, request: Request, rows: JsonRows | None = None) -> Predictor:
        json_bytes = request.json_bytes() + (0 if rows is None else sum(map(len, rows.pieces(0))))
        return Predictor(side, capacity_for(json_bytes, side.deployment.model.vocabulary), 1, self._observer)


def one_by_one(
    requests: Sequence[Asked], answer: Callable[[Asked], Answer | Generator[None, None, Answer]]
) -> Steps[Answer]:
    """`answer` may raise a request's fault. If it is a generator, each of its pauses ends a step."""
    for index, request in enumerate(requests):
        try:
            found: Any = answer(request)
            while isinstance(found, GeneratorType):
                next(found)
                yield []
        except StopIteration as stop:
            found = stop.value
        except RequestError as error:
            found = detached(error)
        yield [([index], found)]


def warm(deployment: Deployment) -> None:
    """Numba takes milliseconds over the first call of each kernel. These calls are counted nowhere."""
    predictor = Predictor(Side(deployment, None), CAPACITY, 1, Counters.unshared())
    for request in (PredictRequest(), PredictRequest(ads=Raw(b"[0]"))):
        predictor.predict(PredictBatch([request], JsonRows.of(b"{}", b"")), [0])
    with suppress(RequestError):  # As when there is no catalog.
        next(predictor.rank(RankRequest(Raw(b"{}"))), None)


def _some(found: Sequence[Scores], places: Sequence[int]) -> list[Scores]:
    return [Scores(scores.source, scores.scored.some(places)) for scores in found]


def _rows_within(work: int, deployment: Deployment) -> int:
    return max(work // max(deployment.model.family.row_work, 1), 1)
