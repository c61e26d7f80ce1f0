"""How a FastAPI route hands a job to the batcher or to a background thread, and waits for its reply."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from typing import Any

from fastapi import Request, Response

from fmserve.errors import RequestError
from fmserve.server.http.replies import JSON_LENGTH_HEADER, read_reply
from fmserve.serving.jobs import Codec, Job, Reply, Target

# A caller who sent one of these would otherwise be answered by another model than the one that they meant.
_NOT_IN_A_URL = {
    "model": "name the model in the body, as `model`",
    "models": "name the models in the body of /predict, as `models`",
    "version": "a request cannot choose a version. Use `fmserve trial`, or publish it under a name of its own",
    "unit": "give the unit in the body, as `unit`",
}
_shared_target = lru_cache(256)(Target)  # Only jobs that share one are batched together.


class _WaitingRoute:
    is_gone = False

    def __init__(self) -> None:
        self.outcome: asyncio.Future[Reply | RequestError] = asyncio.get_running_loop().create_future()

    def respond(self, reply: Reply | RequestError) -> bool:
        if is_awaited := not self.outcome.cancelled():
            self.outcome.set_result(reply)
        return is_awaited

    def refuse(self, error: RequestError) -> None:
        self.respond(error)


async def answer_as_job(
    request: Request, codec: Codec[Any, Any], submit: Callable[[Job], None], refusal: Callable[[RequestError], Reply]
) -> Response:
    for key, cause in _NOT_IN_A_URL.items():
        is_allowed = key in ("model", "unit") and request.method == "GET"  # Such a request has no body.
        if key in request.query_params and not is_allowed:
            raise RequestError(cause, ["query", key], "query")
    exchange, caller = request.state.exchange, _WaitingRoute()  # The connection has read all of it.
    new_target = _shared_target if codec.is_batched else Target
    target = new_target(codec, None, request.path_params.get("model"), request.path_params.get("version"))
    json_length = exchange.head.headers.get(JSON_LENGTH_HEADER)
    submit(Job(caller, target, exchange.body, 0, exchange.began_at, monotonic(), exchange.deadline, json_length))
    outcome = await caller.outcome
    return to_response(outcome if isinstance(outcome, Reply) else refusal(outcome))


def to_response(reply: Reply) -> Response:
    status, headers, content = read_reply(reply)
    return Response(content, status, headers)
