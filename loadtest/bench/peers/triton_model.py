"""Triton's Python backend. A request is one tensor of bytes, which holds the JSON that the other servers get."""

import orjson
import triton_python_backend_utils as triton

from loadtest.bench.peers.scorer import Scorer, spare_the_collector


class TritonPythonModel:
    def initialize(self, _: dict) -> None:
        self.scorer = Scorer()
        spare_the_collector()

    def execute(self, requests: list) -> list:
        bodies = [orjson.loads(request.inputs()[0].as_numpy().tobytes()) for request in requests]
        scores = self.scorer.score_batch(bodies)
        return [triton.InferenceResponse([triton.Tensor("p_click", p_click)]) for p_click in scores]
