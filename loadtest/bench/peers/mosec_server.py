"""mosec with one worker, orjson at both ends, batches of up to PEER_BATCH requests, and the class PEER_SCORER."""

import os
import pkgutil

import numpy as np
import orjson
from mosec import Server, Worker

from loadtest.bench.peers.scorer import spare_the_collector


class Predict(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.scorer = pkgutil.resolve_name(os.environ["PEER_SCORER"])()
        spare_the_collector()

    def deserialize(self, data: bytes) -> dict:
        return orjson.loads(data)

    def forward(self, data: dict | list[dict]) -> np.ndarray | list[np.ndarray]:
        if isinstance(data, list):
            return self.scorer.score_batch(data)
        return self.scorer.score(data["features"], data.get("candidates"))

    def serialize(self, data: np.ndarray) -> bytes:
        return orjson.dumps({"p_click": data}, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    server = Server()
    # One millisecond is the shortest wait that mosec allows.
    server.append_worker(Predict, max_batch_size=int(os.environ["PEER_BATCH"]), max_wait_time=1, route="/predict")
    server.run()
