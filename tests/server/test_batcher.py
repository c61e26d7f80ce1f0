import asyncio
import json
import os
import time
from contextlib import ExitStack

import pytest

from fmserve.server.batcher import ROOM, Batcher
from fmserve.server.counters import PREDICT, SharedCounters, create_shared_file
from fmserve.server.jobs import Backlog, Job
from fmserve.server.messages import Status
from fmserve.server.served import Desk, Served
from fmserve.server.service import Service
from fmserve.server.settings import Settings
from tests import plain

MODEL = plain.make_model()


class Caller(Job):
    reply = None

    def __init__(self, body=None, queued_at=0.0):
        self.body, self.queued_at = json.dumps(body).encode(), queued_at

    def respond(self, reply):
        assert self.reply is None
        self.reply = reply


@pytest.fixture
def service(tmp_path):
    MODEL.save(tmp_path / "m.fm")
    with ExitStack() as stack:
        stack.callback(os.close, descriptor := create_shared_file(1))
        service = Service(Settings(batch_rows=10), SharedCounters(descriptor, 0), Status(store="test"))
        served = Served([stack.enter_context((tmp_path / "m.fm").open("rb"))], [])
        service.desk = Desk(served, ROOM, service.counters.on_loop)
        yield service


def run(service, callers):
    """Returns how many turns of the event loop it took. No turn sleeps, so a timer would show as thousands."""

    async def submit_all():
        batcher = Batcher(service)
        for caller in callers:
            batcher.submit(caller, PREDICT)
        for turns in range(1, 1000):
            await asyncio.sleep(0)
            if all(caller.reply or caller.disconnected for caller in callers):
                return turns
        return None

    return asyncio.run(submit_all())


def batches(service):
    counts = service.counters.total("batch_rows")
    return counts[:-1].sum(), counts[-1]


def test_a_lone_request_is_scored_in_the_next_turn(service):
    assert run(service, [Caller({"features": {}})]) == 1


def test_requests_that_arrive_together_share_batches_capped_in_rows(service):
    callers = [Caller({"candidates": [{"price": index}] * 2}) for index in range(15)]
    run(service, callers)
    assert batches(service) == (3, 30)
    assert [json.loads(caller.reply.content)["p_click"] for caller in callers] == [
        MODEL.predict({"price": index}).tolist() * 2 for index in range(15)
    ]


def test_a_bad_or_abandoned_request_costs_the_others_nothing(service):
    callers = [
        Caller(body)
        for body in ({"features": {}}, {"features": {"price": "x"}}, {"features": {}}, "x", {"features": {}})
    ]
    callers[2].disconnected = True
    run(service, callers)
    assert [caller.reply and caller.reply.status for caller in callers] == [200, 422, None, 422, 200]
    assert batches(service) == (1, 2)


def test_an_exception_fails_one_request_and_not_the_batcher(service, monkeypatch, caplog):
    predict = service.desk.predict

    def predict_or_break(requests, most_rows):
        if any(b"poison" in bytes(request.features) for request in requests):
            raise MemoryError
        return predict(requests, most_rows)

    monkeypatch.setattr(service.desk, "predict", predict_or_break)
    callers = [Caller({"features": {"city": city}}) for city in ["a", "poison", *"bcdefghijklmnop"]]
    run(service, callers)
    assert [caller.reply.status for caller in callers] == [200, 500, *[200] * 15]
    assert "MemoryError" in caplog.text


def test_work_past_its_deadline_is_not_done(service):
    late, patient = Caller({"features": {}}), Caller({"features": {}})
    late.deadline, patient.deadline = time.monotonic(), time.monotonic() + 600
    run(service, [late, patient])
    assert (late.reply.status, patient.reply.status, batches(service)) == (503, 200, (1, 1))


def shed_from(backlog, waiting, waited, now):
    backlog.clear()
    backlog.extend(callers := [Caller(queued_at=now - waited) for _ in range(waiting)])
    backlog.shed(now)
    return sum(caller.reply is not None for caller in callers)


def test_only_a_long_queue_that_stays_late_is_shed(service):
    def shed_over_time(waiting, waited, every):
        backlog = Backlog(0.01, service.counters.on_loop)
        return [shed_from(backlog, waiting, waited, turn * every) for turn in range(6)]

    assert shed_over_time(500, 0.02, every=0.015) == [0, 0, 436, 436, 436, 436]
    assert shed_over_time(64, 5, every=0.015) == [0] * 6, "a few busy connections"
    assert shed_over_time(500, 0.005, every=0.015) == [0] * 6, "a long queue that moves"
    assert shed_over_time(500, 0.3, every=1) == [0] * 6, "separate pauses of the machine"
