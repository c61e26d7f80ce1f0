"""The routes of fmserve's own JSON protocol that take rows."""

from typing import Any

import msgspec

from fmserve.models.embeddings import Embedding
from fmserve.models.explanation import Explanation
from fmserve.server.http import schemas
from fmserve.server.http.protocols.endpoints import Endpoint, HttpProtocol
from fmserve.server.http.protocols.predict_codec import PREDICT
from fmserve.server.http.protocols.rank_codec import RANK
from fmserve.server.http.protocols.row_codecs import EMBED, EXPLAIN
from fmserve.server.http.replies import refusal
from fmserve.serving.requests import PredictBody, RankRequest, RowRequest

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


PREDICT_DOCUMENTATION = _documentation(
    "predict",
    PredictBody,
    schemas.PredictReply | schemas.ModelsReply,
    "The probability of a click on an impression, on each candidate, or on each of some of the catalog's ads.",
)
_RANK = _documentation(
    "rank",
    RankRequest,
    schemas.RankReply | schemas.ModelsRankReply,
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
    endpoints=[
        Endpoint("/predict", PREDICT, PREDICT_DOCUMENTATION),
        Endpoint("/rank", RANK, _RANK),
        Endpoint("/explain", EXPLAIN, _EXPLAIN),
        Endpoint("/embed", EMBED, _EMBED),
    ],
    refusal=refusal,
    probes=["/health/live", "/health/ready"],
)
