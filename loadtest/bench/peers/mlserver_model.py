"""MLServer by the Open Inference Protocol, and by its fastest way in: a custom handler, which skips pydantic."""

from itertools import chain, repeat

import numpy as np
import orjson
from fastapi import Request, Response
from mlserver import MLModel
from mlserver.handlers import custom_handler
from mlserver.types import InferenceRequest, InferenceResponse, RequestInput, ResponseOutput

from loadtest.bench.peers.scorer import Scorer


class Clicks(MLModel):
    async def load(self) -> bool:
        self.scorer = Scorer()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        """Reads each tensor's own list, which is faster than MLServer's codecs."""
        shared = {tensor.name: tensor.data.root[0] for tensor in payload.inputs if tensor.shape == [1]}
        columns = [tensor for tensor in payload.inputs if tensor.shape != [1]]
        p_click = self.scorer.score_indices(shared, self._indices(columns)).tolist()
        output = ResponseOutput(name="p_click", shape=[len(p_click)], datatype="FP64", data=p_click)
        return InferenceResponse(model_name=self.name, outputs=[output])

    def _indices(self, columns: list[RequestInput]) -> np.ndarray:
        rows_by_field, unseen = self.scorer.rows_by_field, repeat(self.scorer.unseen)
        found = chain.from_iterable(map(rows_by_field[tensor.name].get, tensor.data.root, unseen) for tensor in columns)
        return np.fromiter(found, np.intp, len(columns) * columns[0].shape[0]).reshape(len(columns), -1)

    @custom_handler(rest_path="/predict")
    async def score(self, request: Request) -> Response:
        body = orjson.loads(await request.body())
        p_click = self.scorer.score(body["features"], body.get("candidates"))
        reply = orjson.dumps({"p_click": p_click}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(reply, media_type="application/json")
