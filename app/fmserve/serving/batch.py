"""From jobs to their replies: decode them, ask the data plane, and encode its answers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from time import monotonic
from typing import Any

from msgspec import Struct

from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.logger import logger
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import FAILED, Job, Reply
from fmserve.serving.requests import detached
from fmserve.serving.state import WorkerState


class Outcome(Struct, gc=False):
    """A reply for each of some jobs, or one job's fault."""

    jobs: Sequence[Job]
    replies: Sequence[Reply] | RequestError
    encoded: tuple[Any, Sequence[int], Any] | None = None  # What the codec wrote them from, for the prediction log.


class Batch:
    """Jobs of one target, on their way through one data plane. It calls no caller, so any one thread may run it."""

    def __init__(self, data_plane: DataPlane, jobs: Sequence[Job]) -> None:
        self.data_plane, self.jobs = data_plane, jobs
        self.answered: list[Job] = []
        self._steps = _answer(data_plane, jobs)

    def unanswered(self) -> list[Job]:
        answered = set(map(id, self.answered))
        return [job for job in self.jobs if id(job) not in answered]

    def step(self) -> list[Outcome]:
        """A short piece of work. After an exception the jobs are retried one by one, so that it fails only its own."""
        try:
            outcomes = next(self._steps)
        except Exception:
            if len(self.jobs) == 1:
                logger.exception("a request failed")
                outcomes = [Outcome(self.jobs, FAILED)]
            else:
                outcomes = [answer_alone(self.data_plane, job) for job in self.unanswered()]
        for outcome in outcomes:
            self.answered += outcome.jobs
        return outcomes


def answer_alone(data_plane: DataPlane, job: Job) -> Outcome:
    batch = Batch(data_plane, [job])
    while not (outcomes := batch.step()):
        pass
    return outcomes[0]


def _answer(data_plane: DataPlane, jobs: Sequence[Job]) -> Iterator[list[Outcome]]:
    codec, is_on_loop = jobs[0].target.codec, data_plane.is_on_loop
    requests, faults = codec.decode(jobs, is_on_loop)
    outcomes = []
    if faults:
        outcomes = [Outcome([jobs[place]], fault) for place, fault in faults.items()]
        jobs = [job for place, job in enumerate(jobs) if place not in faults]
    for answers in codec.ask(data_plane, requests) if jobs else [[]]:
        for indices, answer in answers:
            own = jobs if len(indices) == len(jobs) else [jobs[index] for index in indices]
            if isinstance(answer, RequestError):
                outcomes.append(Outcome(own, _first_fault(own[0], answer, is_on_loop)))
            else:
                outcomes.append(Outcome(own, codec.encode(requests, indices, answer), (requests, indices, answer)))
        yield outcomes
        outcomes = []


def _first_fault(job: Job, error: RequestError, is_on_loop: bool) -> RequestError:
    check_syntax = job.target.codec.check_syntax
    if check_syntax is not None and not (is_on_loop and isinstance(error, CapacityError)):
        try:
            check_syntax(job)
        except RequestError as earlier:
            return detached(earlier)
    return error


def deliver(outcome: Outcome, state: WorkerState, hand_on: Callable[[Job], None] | None = None) -> None:
    """On the event loop. `hand_on` takes a job that was too much for it."""
    jobs, replies = outcome.jobs, outcome.replies
    if isinstance(replies, RequestError):
        if hand_on is not None and isinstance(replies, CapacityError):
            hand_on(jobs[0])
        else:
            jobs[0].caller.refuse(replies)
        return
    began = [job.began_at for job, reply in zip(jobs, replies, strict=True) if job.caller.respond(reply)]
    if (route := jobs[0].target.route) is not None:
        now = monotonic()
        for began_at, together in groupby(began):
            state.count_request(route, 200, now - began_at, len([*together]))
    if state.recorder is not None and outcome.encoded is not None:
        try:
            state.recorder(*outcome.encoded)
        except Exception:
            logger.exception("a request could not be recorded")
