"""The routes of fmserve's own JSON protocol that take rows."""

from collections.abc import Callable
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Raw

from fmserve.catalog.ad_fields import find_ad
from fmserve.errors import UnavailableError
from fmserve.models.embeddings import Embedding, embed
from fmserve.models.explanation import Explanation, explain_as_json
from fmserve.models.model import Model
from fmserve.models.row_entries import KnownAd
from fmserve.server.http import schemas
from fmserve.server.http.protocols.endpoints import Endpoint, HttpProtocol
from fmserve.server.http.protocols.json_codec import PREDICT, RANK, read_body
from fmserve.server.http.replies import Reply, catalog_headers, encode, refusal
from fmserve.server.http.route_job import RouteJob
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.jobs import Job
from fmserve.serving.requests import PredictRequest, RankRequest, RowRequest
from fmserve.serving.routing import Routing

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


def _documentation(name: str, body: type[msgspec.Struct], reply: object, description: str) -> dict[str, Any]:
    fields = msgspec.structs.fields(body)
    schema = {
        "type": "object",
        "properties": {field.name: msgspec.json.schema(field.type) for field in fields},
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }
    request_body = {"required": True, "content": {"application/json": {"schema": schema}}}
    return {
        "name": name,
        "description": description,
        "tags": ["scoring"],
        "response_model": reply,
        "responses": ERRORS,
        "openapi_extra": {"requestBody": request_body, "parameters": [_DEADLINE_HEADER]},
    }


_PREDICT = _documentation(
    "predict",
    PredictRequest,
    schemas.PredictReply | schemas.ModelsReply,
    "The probability of a click on an impression, on each candidate, or on each of some of the catalog's ads.",
)
_RANK = _documentation(
    "rank",
    RankRequest,
    schemas.RankReply,
    "The exact best ads of the whole catalog, best first. Equal ads keep the catalog's order.",
)
_EXPLAIN = _documentation(
    "explain_score",
    RowRequest,
    Explanation,
    "The bias, each field's weight, each pair's interaction and a network's share, which add up to the margin.",
)
_EMBED = _documentation(
    "embed_row", RowRequest, Embedding, "A vector for each of the model's fields, in the order of `/model`."
)

JSON_PROTOCOL = HttpProtocol(
    prefix="/",
    endpoints=[Endpoint("/predict", PREDICT, _PREDICT), Endpoint("/rank", RANK, _RANK)],
    refusal=refusal,
    probes=["/health/live", "/health/ready"],
)


def inquiry_routes(inquiries: BackgroundThread) -> APIRouter:
    router = APIRouter()

    async def inquire(request: Request, answer: Callable[[Model, Raw, KnownAd | None], object]) -> Response:
        def work(routing: Routing, job: Job) -> Reply:
            row = read_body(job.body, RowRequest)
            (side,) = routing.deal(row)
            model, catalog = side.deployment.model, side.deployment.catalog
            if row.ad is None:
                return Reply(200, encode(answer(model, row.features, None)))
            if catalog is None:
                raise UnavailableError("there is no catalog to take `ad` from")
            found = answer(model, row.features, find_ad(catalog, model, row.ad))
            return Reply(200, encode(found), catalog_headers(catalog.version))

        inquiries.submit(job := RouteJob(request), work)
        return await job.response()

    @router.post("/explain", **_EXPLAIN)
    async def explain_score(request: Request) -> Response:
        return await inquire(request, explain_as_json)

    @router.post("/embed", **_EMBED)
    async def embed_row(request: Request) -> Response:
        return await inquire(request, embed)

    return router
