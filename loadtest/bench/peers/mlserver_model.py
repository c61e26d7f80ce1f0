"""MLServer by its fastest way in: a custom handler, which skips pydantic."""

import orjson
from fastapi import Request, Response
from mlserver import MLModel
from mlserver.handlers import custom_handler

from loadtest.bench.peers.scorer import Scorer, spare_the_collector


class Clicks(MLModel):
    async def load(self) -> bool:
        self.scorer = Scorer()
        spare_the_collector()
        return True

    @custom_handler(rest_path="/predict")
    async def score(self, request: Request) -> Response:
        body = orjson.loads(await request.body())
        p_click = self.scorer.score(body["features"], body.get("candidates"))
        reply = orjson.dumps({"p_click": p_click}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(reply, media_type="application/json")
