import json
import threading
import time

import numpy as np
import pytest

from fmserve import Catalog, Model
from fmserve.server.http.protocols.inference import codec
from fmserve.server.http.protocols.rank_codec import RANK
from fmserve.server.http.protocols.row_codecs import EMBED, EXPLAIN
from fmserve.serving.predictor import Predictor
from tests import plain
from tests.families import random_network
from tests.serving.workers import Caller, deploy, run, serving, swap

MODEL = plain.make_model()


@pytest.fixture
def state():
    return serving(deploy(MODEL), batch_rows=10)


@pytest.fixture
def slow_turns(monkeypatch):
    """So that a pause of the machine makes no batch smaller."""
    monkeypatch.setattr("fmserve.serving.batcher._TURN_SECONDS", 60)


def batches(state):
    counts = state.counters.total("batch_rows")
    return counts[:-1].sum(), counts[-1]


def test_a_lone_request_is_scored_in_the_next_turn(state):
    assert run(state, [Caller({"features": {}})]) == 1


def test_requests_that_arrive_together_share_batches_capped_in_rows(state, slow_turns):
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
    callers[2].is_gone = True
    run(state, callers)
    assert [caller.reply.status for caller in callers] == [200, 422, 503, 422, 200]
    assert batches(state) == (1, 2)


def test_a_fault_in_the_rows_syntax_goes_before_any_other(state):
    padded = {"city": "x"}
    bodies = [
        {"candidates": {"slot": [7, 0]}, "features": padded | {"mobile": [True]}},
        {"features": padded, "candidates": [{"price": 1}, {"price": "x"}]},
        {"features": padded, "candidates": [{"price": "x"}, {"price": float("nan")}]},
        {"features": padded, "candidates": [{}], "model": "other"},
    ]
    run(state, callers := [Caller(body) for body in bodies])
    scored, invalid, malformed, unknown = (json.loads(caller.reply.content) for caller in callers)
    assert scored["p_click"] == MODEL.predict(bodies[0]["features"], bodies[0]["candidates"]).tolist()
    assert invalid["detail"][0]["loc"] == ["body", "candidates", 1, "price"]
    assert malformed["detail"][0]["type"] == "json_invalid"
    assert "no model 'other'" in unknown["detail"]


def test_an_exception_fails_one_request_and_not_the_batcher(state, monkeypatch, caplog):
    predict = Predictor.predict

    def predict_or_break(predictor, batch, indices):
        if any(b"poison" in bytes(batch.rows.pieces(index)[0]) for index in indices):
            raise MemoryError
        return predict(predictor, batch, indices)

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


def test_a_burst_that_overflows_its_batches_is_all_scored_on_the_loop(slow_turns):
    names = [f"f{field}={value}" for field in range(100) for value in ("a", "")]
    model = Model.build(-2, np.linspace(-0.1, 0.1, 200), np.zeros((200, 1)), names)
    state, body = (
        serving(deploy(model), max_wait_ms=60_000),
        {"features": {"f0": "a"}, "candidates": {"f1": ["a"] * 100}},
    )
    run(state, callers := [Caller(body) for _ in range(200)])
    assert [caller.json["p_click"] for caller in callers] == [model.predict(**body).tolist()] * 200
    assert 200 / 7 < batches(state)[0] < 200 / 3


def test_a_burst_for_the_background_thread_waits_its_turn():
    callers = [Caller({"features": {"city": "x" * 270_000}}) for _ in range(100)]
    run(serving(deploy(MODEL), max_wait_ms=60_000), callers)
    assert {caller.reply.status for caller in callers} == {200}


@pytest.mark.parametrize(("key", "row"), [("candidates", {}), ("ads", 1)])
def test_few_bytes_of_much_work_make_small_batches_or_leave_the_loop(monkeypatch, slow_turns, key, row):
    model, calls, predict = random_network(hidden=(700, 700)), [], Predictor.predict

    def watched(*arguments):
        results = predict(*arguments)
        rows = len(results.scored.p)
        calls.append((threading.current_thread() is threading.main_thread(), rows))
        return results

    monkeypatch.setattr(Predictor, "predict", watched)
    state = serving(deploy(model, catalog=Catalog.of_records([{"id": 1, "f2": "v1"}], "id")), max_wait_ms=60_000)
    sizes = [10] * 50 + [1000] + [10] * 20
    run(state, callers := [Caller({"features": {"f0": "v1"}, key: [row] * size}) for size in sizes])
    assert [len(caller.json["p_click"]) for caller in callers] == sizes
    assert [rows for is_on_loop, rows in calls if not is_on_loop] == [1000]
    assert max(rows for is_on_loop, rows in calls if is_on_loop) == pytest.approx(
        50e6 / model.family.row_work + 5, abs=6
    )


def test_a_short_search_does_not_wait_for_a_long_one():
    catalog = Catalog.of_records([{"id": ad, "price": ad} for ad in range(10_000)], "id")
    long, short = (Caller({"features": {}, "top": top}, RANK) for top in (10_000, 1))
    run(serving(deploy(MODEL, catalog=catalog)), [long, short])
    assert (len(long.json["ads"]), short.json["ads"]) == (10_000, long.json["ads"][:1])
    assert short.answered_at < long.answered_at


def test_after_a_swap_no_reply_names_an_old_version(monkeypatch):
    monkeypatch.setattr("fmserve.serving.batcher._LONGEST_TURN_SECONDS", 1e-9)  # One batch a turn.
    state, new = serving(deploy(MODEL, "a"), deploy(MODEL, "b")), plain.make_model(1)

    def swap_after_the_first(turns):
        if turns == 1:
            swap(state, deploy(new, "a"), deploy(new, "b"))

    run(state, [caller := Caller({"features": {}, "models": ["a", "b"]})], after_turn=swap_after_the_first)
    assert [reply["version"] for reply in caller.json["models"].values()] == [new.version] * 2
    assert batches(state)[0] == 3


def test_a_large_body_with_a_fault_gets_the_error_of_a_small_one(state):
    faulty = b'{"candidates": [{"city": "%s"}, {"city": tru}]}'
    small, large = Caller(None), Caller(None)
    small.body, large.body = faulty % b"a", faulty % (b"a" * 300_000)
    run(state, [small, large])
    assert [caller.json["detail"][0]["type"] for caller in (small, large)] == ["json_invalid"] * 2
    assert "byte 3000" in large.json["detail"][0]["msg"]


@pytest.mark.parametrize("codec", [EXPLAIN, EMBED])
def test_only_a_small_explanation_or_embedding_is_made_on_the_loop(state, monkeypatch, codec):
    calls, inspect = [], Predictor.inspect

    def watched(*arguments):
        calls.append(threading.current_thread() is threading.main_thread())
        return inspect(*arguments)

    monkeypatch.setattr(Predictor, "inspect", watched)
    run(state, callers := [Caller({"features": {"city": ["x"] * count}}, codec) for count in (1, 5000)])
    assert ([caller.json["version"] for caller in callers], calls) == ([MODEL.version] * 2, [True, False])


@pytest.mark.parametrize(
    ("inputs", "datatype", "on_loop"), [(2, "FP16", [True]), (3000, "FP16", [False]), (3000, "FP32", [])]
)
def test_many_tensors_that_the_kernel_passes_on_are_read_off_the_loop(state, monkeypatch, inputs, datatype, on_loop):
    calls, read_tensors = [], codec.read_tensors

    def watched(*arguments):
        calls.append(threading.current_thread() is threading.main_thread())
        return read_tensors(*arguments)

    monkeypatch.setattr(codec, "read_tensors", watched)
    tensors = [
        {"name": name, "shape": [1], "datatype": datatype, "data": [0.1]} for name in ["age", *map(str, range(inputs))]
    ]
    run(state, [caller := Caller({"inputs": tensors}, codec.INFER)])
    assert caller.json["outputs"][0]["data"] == MODEL.predict({"age": 0.1}).tolist()
    assert calls == on_loop
