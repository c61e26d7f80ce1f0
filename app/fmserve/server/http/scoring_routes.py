"""The routes that take rows. /predict and /rank come this way only when the fast path cannot take them."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from fmserve.errors import RequestError
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.models.embeddings import Embedding, embed
from fmserve.models.explanation import Explanation, explain
from fmserve.server.http import schemas
from fmserve.server.http.json_protocol import PREDICT, RANK, read_body
from fmserve.server.http.replies import HttpJob, Reply, body_too_large, encode, read_budget
from fmserve.serving.batcher import Batcher
from fmserve.serving.jobs import Job
from fmserve.serving.requests import PredictRequest, RankRequest, RowRequest
from fmserve.serving.routing import Routing
from fmserve.serving.side_thread import SideThread

ERRORS: dict[int | str, dict[str, Any]] = {
    404: {"model": schemas.Refusal, "description": "No model has that name"},
    413: {"model": schemas.Refusal, "description": "Past a limit"},
    422: {"model": schemas.Invalid, "description": "Not valid"},
    503: {"model": schemas.Refusal, "description": "Overloaded, past its deadline, or no model yet"},
}
_DEADLINE_HEADER = {
    "name": "X-Deadline-Ms",
    "in": "header",
    "description": "The caller's remaining budget. Work that cannot meet it gets 503.",
    "schema": {"type": "number"},
}


class AwaitedJob(HttpJob):
    def __init__(self) -> None:
        self._reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def respond(self, reply: Reply) -> None:
        if not self._reply.cancelled():
            self._reply.set_result(reply)

    async def response(self) -> Response:
        return to_response(await self._reply)


def to_response(reply: Reply) -> Response:
    return Response(reply.content, reply.status, dict(line.split(": ") for line in reply.headers.decode().splitlines()))


def scoring_routes(batcher: Batcher, inquiries: SideThread) -> APIRouter:
    router = APIRouter(tags=["scoring"], responses=ERRORS)

    def post(path: str, body: type[msgspec.Struct], reply: object) -> Callable[[Any], Any]:
        content = {"application/json": {"schema": _schema_of(body)}}
        extra = {"requestBody": {"required": True, "content": content}, "parameters": [_DEADLINE_HEADER]}
        return router.post(path, response_model=reply, openapi_extra=extra)

    @post("/predict", PredictRequest, schemas.PredictReply | schemas.ModelsReply)
    async def predict(request: Request) -> Response:
        """The probability of a click on an impression, on each candidate, or on each of some of the catalog's ads."""
        batcher.submit(job := await _read_job(request), PREDICT)
        return await job.response()

    @post("/rank", RankRequest, schemas.RankReply)
    async def rank(request: Request) -> Response:
        """The exact best ads of the whole catalog, best first. Equal ads keep the catalog's order."""
        batcher.submit(job := await _read_job(request), RANK)
        return await job.response()

    @post("/explain", RowRequest, Explanation)
    async def explain_score(request: Request) -> Response:
        """The bias, each field's weight and each pair of fields' interaction, which add up to the margin."""
        inquiries.submit(job := await _read_job(request), _explain)
        return await job.response()

    @post("/embed", RowRequest, Embedding)
    async def embed_row(request: Request) -> Response:
        """A vector for each of the model's fields, in the order of `/model`."""
        inquiries.submit(job := await _read_job(request), _embed)
        return await job.response()

    return router


def _schema_of(body: type[msgspec.Struct]) -> dict[str, Any]:
    fields = msgspec.structs.fields(body)
    return {
        "type": "object",
        "properties": {field.name: msgspec.json.schema(field.type) for field in fields},
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }


async def _read_job(request: Request) -> AwaitedJob:
    if misplaced := {"model", "models", "version"}.intersection(request.query_params):
        raise RequestError("name the model in the body, as `model`", ["query", min(misplaced)], "query")
    job, body = AwaitedJob(), bytearray()
    if (budget := request.headers.get("x-deadline-ms")) is not None:
        job.deadline = monotonic() + read_budget(budget.encode())
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise body_too_large()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise body_too_large()
    job.body = bytes(body)
    return job


def _explain(routing: Routing, job: Job) -> Reply:
    request = read_body(job.body, RowRequest)
    return Reply(200, encode(explain(routing.deal(request)[0].deployment.model, request.features)))


def _embed(routing: Routing, job: Job) -> Reply:
    request = read_body(job.body, RowRequest)
    return Reply(200, encode(embed(routing.deal(request)[0].deployment.model, request.features)))
