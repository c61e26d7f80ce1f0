"""From jobs to their replies: decode them, ask the data plane, and encode its answers."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from msgspec import Struct

from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.logger import logger
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import FAILED, Job, Reply
from fmserve.serving.requests import Scores, ScoringRequest, detached
from fmserve.serving.state import RecordPrediction


class Outcome(Struct, gc=False):
    job: Job
    reply: Reply | RequestError
    request: object = None  # These two are for the prediction log.
    answer: object = None


class Batch:
    """Jobs of one codec, on their way through one data plane. It calls no caller, so any one thread may run it."""

    def __init__(self, data_plane: DataPlane, jobs: Sequence[Job]) -> None:
        self.data_plane, self.jobs = data_plane, jobs
        self._steps = _answer(data_plane, jobs)
        self._outcomes: list[Outcome] = []

    @property
    def is_done(self) -> bool:
        return len(self._outcomes) == len(self.jobs)

    def unanswered(self) -> list[Job]:
        answered = {id(outcome.job) for outcome in self._outcomes}
        return [job for job in self.jobs if id(job) not in answered]

    def step(self) -> list[Outcome]:
        """A short piece of work. After an exception the jobs are retried one by one, so that it fails only its own."""
        try:
            outcomes = next(self._steps)
        except Exception:
            if len(self.jobs) == 1:
                logger.exception("a request failed")
                outcomes = [Outcome(self.jobs[0], FAILED)]
            else:
                outcomes = [Batch(self.data_plane, [job]).finish()[0] for job in self.unanswered()]
        self._outcomes += outcomes
        return outcomes

    def finish(self) -> list[Outcome]:
        while not self.is_done:
            self.step()
        return self._outcomes


def _answer(data_plane: DataPlane, jobs: Sequence[Job]) -> Iterator[list[Outcome]]:
    codec, is_on_loop = jobs[0].codec, data_plane.is_on_loop
    requests, encode = codec.decode(jobs, is_on_loop), codec.encode
    for answers in codec.ask(data_plane, requests):
        yield [
            Outcome(jobs[index], answer if answer is requests[index] else _first_fault(jobs[index], answer, is_on_loop))
            if isinstance(answer, RequestError)
            else Outcome(jobs[index], encode(requests[index], answer), requests[index], answer)
            for index, answer in answers
        ]


def _first_fault(job: Job, error: RequestError, is_on_loop: bool) -> RequestError:
    if job.codec.check_syntax is not None and not (is_on_loop and isinstance(error, CapacityError)):
        try:
            job.codec.check_syntax(job)
        except RequestError as earlier:
            return detached(earlier)
    return error


def deliver(
    outcomes: Sequence[Outcome], recorder: RecordPrediction | None, hand_on: Callable[[Job], None] | None = None
) -> None:
    """On the event loop. `hand_on` takes each job that was too much for it."""
    for outcome in outcomes:
        job, reply, request = outcome.job, outcome.reply, outcome.request
        if isinstance(reply, Reply):
            job.caller.respond(reply)
        elif hand_on is not None and isinstance(reply, CapacityError):
            hand_on(job)
        else:
            job.caller.refuse(reply)
        if recorder is not None and isinstance(request, ScoringRequest) and request.id is not None:
            try:
                recorder(request, cast("Sequence[Scores]", outcome.answer))
            except Exception:
                logger.exception("a request could not be recorded")
