"""A job that a FastAPI route hands to the batcher or to a background thread, and waits for."""

import asyncio

from fastapi import Request, Response

from fmserve.errors import RequestError
from fmserve.server.http.replies import HttpJob, Reply

# A caller who sent one of these would otherwise be answered by another model than the one that they meant.
_NOT_IN_A_URL = {
    "model": "name the model in the body, as `model`",
    "models": "name the models in the body of /predict, as `models`",
    "version": "a request cannot choose a version. Use `fmserve trial`, or publish it under a name of its own",
    "unit": "give the unit in the body, as `unit`",
}


class RouteJob(HttpJob):
    def __init__(self, request: Request) -> None:
        for key, cause in _NOT_IN_A_URL.items():
            is_allowed = key in ("model", "unit") and request.method == "GET"  # Such a request has no body.
            if key in request.query_params and not is_allowed:
                raise RequestError(cause, ["query", key], "query")
        super().__init__()
        exchange: HttpJob = request.state.exchange  # The connection has read all of it.
        self.body, self.headers, self.deadline = exchange.body, exchange.headers, exchange.deadline
        self.model, self.version = request.path_params.get("model"), request.path_params.get("version")
        self._refusal = request.state.exchange.refusal
        self._reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def respond(self, reply: Reply) -> None:
        if not self._reply.cancelled():
            self._reply.set_result(reply)

    def refuse(self, error: RequestError) -> None:
        self.respond(self._refusal(error))

    async def response(self) -> Response:
        return to_response(await self._reply)


def to_response(reply: Reply) -> Response:
    headers = dict(line.split(": ", 1) for line in reply.headers.decode().splitlines())
    return Response(reply.content, reply.status, headers)
