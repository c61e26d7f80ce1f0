import asyncio
import json
import os
import time
from contextlib import ExitStack

import pytest

from fmserve.server.http.json_protocol import PREDICT
from fmserve.server.http.replies import HttpJob, refusal
from fmserve.serving.batcher import CAPACITY, Batcher
from fmserve.serving.counters import SharedCounters, create_shared_file
from fmserve.serving.data_plane import DataPlane, Predictor
from fmserve.serving.deployment import MappedFiles
from fmserve.serving.routing import Route, Routing
from fmserve.serving.settings import Settings
from fmserve.serving.state import WorkerState
from fmserve.serving.status import Status
from tests import plain

MODEL = plain.make_model()


class Caller(HttpJob):
    reply = None

    def __init__(self, body=None):
        super().__init__()
        self.body = json.dumps(body).encode()

    def respond(self, reply):
        assert self.reply is None
        self.reply = reply

    def refuse(self, error):
        self.respond(refusal(error))


@pytest.fixture
def state(tmp_path):
    MODEL.save(tmp_path / "m.fm")
    with ExitStack() as stack:
        stack.callback(os.close, descriptor := create_shared_file(1))
        state = WorkerState(Settings(batch_rows=10), SharedCounters(descriptor, 0), Status(store="test"))
        deployment = MappedFiles().map([stack.enter_context((tmp_path / "m.fm").open("rb"))], [])
        state.data_plane = DataPlane(Routing({"default": Route(deployment)}), CAPACITY, state.counters.on_loop)
        yield state


def run(state, callers):
    """Returns how many turns of the event loop it took. No turn sleeps, so a timer would show as thousands."""

    async def submit_all():
        batcher = Batcher(state)
        for caller in callers:
            batcher.submit(caller, PREDICT)
        for turns in range(1, 1000):
            await asyncio.sleep(0)
            if all(caller.reply or caller.disconnected for caller in callers):
                return turns
        return None

    return asyncio.run(submit_all())


def batches(state):
    counts = state.counters.total("batch_rows")
    return counts[:-1].sum(), counts[-1]


def test_a_lone_request_is_scored_in_the_next_turn(state):
    assert run(state, [Caller({"features": {}})]) == 1


def test_requests_that_arrive_together_share_batches_capped_in_rows(state):
    callers = [Caller({"candidates": [{"price": index}] * 2}) for index in range(15)]
    run(state, callers)
    assert batches(state) == (3, 30)
    assert [json.loads(caller.reply.content)["p_click"] for caller in callers] == [
        MODEL.predict({"price": index}).tolist() * 2 for index in range(15)
    ]


def test_a_bad_or_abandoned_request_costs_the_others_nothing(state):
    callers = [
        Caller(body)
        for body in ({"features": {}}, {"features": {"price": "x"}}, {"features": {}}, "x", {"features": {}})
    ]
    callers[2].disconnected = True
    run(state, callers)
    assert [caller.reply and caller.reply.status for caller in callers] == [200, 422, None, 422, 200]
    assert batches(state) == (1, 2)


def test_an_exception_fails_one_request_and_not_the_batcher(state, monkeypatch, caplog):
    predict = Predictor.predict

    def predict_or_break(predictor, requests, most_rows):
        if any(b"poison" in bytes(request.features) for request in requests):
            raise MemoryError
        return predict(predictor, requests, most_rows)

    monkeypatch.setattr(Predictor, "predict", predict_or_break)
    callers = [Caller({"features": {"city": city}}) for city in ["a", "poison", *"bcdefghijklmnop"]]
    run(state, callers)
    assert [caller.reply.status for caller in callers] == [200, 500, *[200] * 15]
    assert "MemoryError" in caplog.text


def test_work_past_its_deadline_is_not_done(state):
    late, patient = Caller({"features": {}}), Caller({"features": {}})
    late.deadline, patient.deadline = time.monotonic(), time.monotonic() + 600
    run(state, [late, patient])
    assert (late.reply.status, patient.reply.status, batches(state)) == (503, 200, (1, 1))
