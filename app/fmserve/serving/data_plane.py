"""Requests in, answers out: it deals each request to its deployment's Predictor. A protocol is a Codec around this."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from types import GeneratorType
from typing import Any, NamedTuple, TypeVar

from msgspec import Raw, Struct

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
    PredictAnswer,
    PredictBatch,
    PredictRequest,
    RankAnswer,
    RankRequest,
    Request,
    RowAnswer,
    RowRequest,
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


class _Plan(NamedTuple):
    """The predictors that score a request, one after another. Requests are batched if all of this is the same."""

    predictors: tuple[Predictor, ...]
    has_ads: bool
    has_models: bool


class _Group(Struct, gc=False):
    """Requests that have one plan, and the answers that they have had from its first predictors."""

    plan: _Plan
    indices: list[int]
    found: list[PredictAnswer]

    def some(self, places: Sequence[int]) -> "_Group":
        found = [PredictAnswer(answer.source, answer.scored.some(places)) for answer in self.found]
        return _Group(self.plan, [self.indices[place] for place in places], found)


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
        # The plans that need no unit, by the name that a request gives.
        self._with_rows: dict[str | None, _Plan] = {}
        for name, route in routing.routes.items():
            if route.trial is None:
                plan = _Plan((self._predictors[route.sides[0]],), has_ads=False, has_models=False)
                self._with_rows |= dict.fromkeys([name, None, ""] if name == DEFAULT_NAME else [name], plan)
        self._with_ads = {name: plan._replace(has_ads=True) for name, plan in self._with_rows.items()}

    def predict(self, batch: PredictBatch) -> Steps[Sequence[PredictAnswer]]:
        """Requests get an answer from each model that they name. A step is one predictor's batch."""
        waiting, answers = self._deal(batch)
        for group in waiting:
            predictors = group.plan.predictors
            answer = predictors[len(group.found)].predict(batch, group.indices)
            taken, faults = len(answer.scored.rows), answer.scored.faults
            if taken > 1 and isinstance(faults.get(taken - 1), CapacityError):  # It may fit at the head of a batch.
                taken -= 1
            if taken < len(group.indices):
                waiting.append(group.some(range(taken, len(group.indices))))
                group = group.some(range(taken))
            group.found.append(answer)
            if faults:
                for place in faults.keys() & range(taken):
                    fault = faults[place].of_model(answer.source.name) if len(predictors) > 1 else faults[place]
                    answers.append(([group.indices[place]], fault))
                group = group.some([place for place in range(taken) if place not in faults])
            if group.indices and len(group.found) < len(predictors):
                waiting.append(group)
            elif group.indices:
                answers.append((group.indices, group.found))
            yield answers
            answers = []
        yield answers

    def _deal(self, batch: PredictBatch) -> tuple[list[_Group], Answers[Sequence[PredictAnswer]]]:
        """Also gives the faults of the requests that nothing here can score."""
        with_rows, with_ads = (self._with_rows, self._with_ads) if batch.version is None else ({}, {})
        plans = [
            None if request.models else (with_ads if request.ads else with_rows).get(request.model)
            for request in batch.requests
        ]
        if (first := plans[0]) and plans.count(first) == len(plans):
            return [_Group(first, [*range(len(plans))], [])], []
        by_plan: dict[_Plan, list[int]] = defaultdict(list)
        faults: Answers[Sequence[PredictAnswer]] = []
        for index, request in enumerate(batch.requests):
            try:
                by_plan[plans[index] or self._plan_for(request, batch)].append(index)
            except RequestError as error:
                faults.append(([index], detached(error)))
        return [_Group(plan, indices, []) for plan, indices in by_plan.items()], faults

    def _plan_for(self, request: PredictRequest, batch: PredictBatch) -> _Plan:
        predictors = [self._predictor(side, request, batch.rows) for side in self.routing.deal(request, batch.version)]
        return _Plan(tuple(predictors), bool(request.ads), bool(request.models))

    def rank(self, requests: Sequence[RankRequest]) -> Steps[Sequence[RankAnswer]]:
        return one_by_one(requests, self._search)

    def _search(self, request: RankRequest) -> Generator[None, None, Sequence[RankAnswer]]:
        if not request.models and (named := self._with_rows.get(request.model)):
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


def _rows_within(work: int, deployment: Deployment) -> int:
    return max(work // max(deployment.model.family.row_work, 1), 1)
