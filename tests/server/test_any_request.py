"""Generated requests in every form, valid and not, split and pipelined, against the plain scorer of the tests.

The server runs in this process, over pairs of sockets, so these tests also run with bounds checks on.
"""

import asyncio
import json
import socket
from functools import partial

import numpy as np
import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.server import ServerState

from fmserve.server.http.transport.connection import Connection
from fmserve.server.http.transport.worker_resources import WorkerResources
from fmserve.serving.batcher import Batcher
from tests import plain
from tests.features.test_tensors import WRITERS, request_of
from tests.models.test_scorer import ROWS, make_model, spell
from tests.server.wire import request
from tests.serving.workers import deploy, serving

MODEL = make_model()
STATE = serving(deploy(MODEL), max_wait_ms=60_000)
FORMS = ["single", "rows", "columns", "JSON tensors", "binary tensors"]
HEADERS = ["", "X-Deadline-Ms: 60000.5\r\n", "traceparent: 00-1\r\n", "Content-Encoding: identity\r\n"]


def as_tensors(features, rows, is_binary, chance):
    def texts(row, field):
        values = [value for name, value in plain.flatten(row) if name == field]
        return [plain.category(value) if field in plain.CATEGORIES else str(value) for value in values]

    tensors = []
    for field in {name: None for row in [features, *rows] for name in row}:
        lists = [texts(row, field) for row in ([features] if field in features else rows)]
        width = max(map(len, lists)) + len(tensors) + 1  # No two are alike, as those with a batch dimension would be.
        tensors.append((field, np.array([own + [""] * (width - len(own)) for own in lists], object), is_binary))
    body, length = request_of(tensors, chance.choice(WRITERS))
    return body, "/v2/models/default/infer", f"Inference-Header-Content-Length: {length}\r\n"


def asked(form, ads, chance):
    """A request's bytes, and its right scores or None if it must be refused."""
    shared = chance.sample(["city", "slot", "标签", "age"], chance.randrange(4))
    features = {field: chance.choice(ads).get(field) for field in shared} | {"mobile": True}
    rows = [{key: ad[key] for key in ad if key not in features} for ad in chance.choices(ads, k=chance.randrange(2, 6))]
    rows = [{"price": None, **row} for row in rows[: 1 if form == "single" else None]]
    scores = [plain.score(MODEL, features | row) for row in rows]
    fault = chance.choice(["value", "syntax", *[None] * 6])
    if fault == "value":
        rows[-1]["price"] = "dear"
    if "tensors" in form:
        body, path, headers = as_tensors(features, rows, "binary" in form, chance)
    else:
        columns = {key: [row.get(key) for row in rows] for key in {key: None for row in rows for key in row}}
        whole = {"features": features | {"unused": {"a": [1]}}, "candidates": columns if form == "columns" else rows}
        whole = {"features": features | rows[0]} if form == "single" else whole
        body, path, headers = (
            (json.dumps(whole) if chance.random() < 0.6 else spell(whole, chance)).encode(),
            "/predict",
            "",
        )
    if fault == "syntax":
        body = body.replace(b"]", b",", 1) if b"]" in body and "tensors" in form else body.rstrip()[:-1]
    return request(body, path, headers + chance.choice(HEADERS)), None if fault else scores


async def call(shared, requests, chance):
    """Sends runs of them at once, in pieces of any size. Returns each reply's scores, or None if it is a refusal."""
    ours, theirs = socket.socketpair()
    await shared.loop.connect_accepted_socket(partial(Connection, shared, theirs), theirs)
    (reader, writer), found = await asyncio.open_connection(sock=ours), []
    while run := requests[len(found) : len(found) + chance.choice([1, 1, 3])]:
        data = b"".join(run)
        while data:
            size = chance.choice([len(data), len(data), chance.randrange(len(data)) + 1])
            writer.write(data[:size])
            data = data[size:]
            for _ in range(chance.randrange(4)):
                await asyncio.sleep(0)
        for _ in run:
            head = await reader.readuntil(b"\r\n\r\n")
            reply = json.loads(await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0])))
            assert head.split()[1] in (b"200", b"400", b"422"), reply
            found.append(reply["outputs"][0]["data"] if "outputs" in reply else reply.get("p_click"))
    writer.close()
    await writer.wait_closed()
    return found


@settings(max_examples=40)
@given(st.lists(ROWS, min_size=1, max_size=4), st.randoms(use_true_random=True))
def test_every_form_gets_the_plain_scorer_s_scores_or_is_refused(ads, chance):
    callers = [[asked(chance.choice(FORMS), ads, chance) for _ in range(8)] for _ in range(3)]

    async def call_all():
        shared = WorkerResources(STATE, Batcher(STATE), None, ServerState())
        calls = [call(shared, [data for data, _ in own], chance) for own in callers]
        found = await asyncio.wait_for(asyncio.gather(*calls), 60)
        while shared.connections:
            await asyncio.sleep(0)
        assert shared.held_bytes == 0
        return found

    expected = [[scores and pytest.approx(scores, abs=1e-12) for _, scores in own] for own in callers]
    before = STATE.counters.total("requests").sum(axis=0)
    assert uvloop.run(call_all()) == expected
    scored = sum(scores is not None for own in expected for scores in own)
    counted = STATE.counters.total("requests").sum(axis=0) - before
    assert (counted[0], counted.sum()) == (scored, sum(map(len, callers)))
