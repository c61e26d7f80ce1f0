import asyncio
import math
from types import SimpleNamespace

from fmserve.server.http.protocols.predict_codec import PREDICT
from fmserve.server.http.replies import http_reply, refusal
from fmserve.server.http.route_job import answer_as_job
from fmserve.server.http.transport.head import Exchange, Head


def test_requests_that_come_through_fastapi_to_one_model_can_share_a_batch():
    targets = []

    def submit(job):
        targets.append(job.target)
        job.caller.respond(http_reply(b"{}"))

    for model in ("a", "a", "b"):
        state = SimpleNamespace(exchange=Exchange(Head(b"POST", b"/", {}, True), 0, True, 0, math.inf))
        request = SimpleNamespace(method="POST", query_params={}, path_params={"model": model}, state=state)
        assert asyncio.run(answer_as_job(request, PREDICT, submit, refusal)).body == b"{}"
    assert targets[0] is targets[1] is not targets[2]
