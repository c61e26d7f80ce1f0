import asyncio
import time
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest

from fmserve.server.http.transport.worker_resources import MAX_HELD_BYTES
from tests import plain
from tests.server.wire import exchange, request
from tests.servers import Server
from tests.support import wait_until

SMALL = {"features": {"city": "a"}}
# Few bytes and much work, so that a client in Python can overload the server.
HEAVY = request({"candidates": [{}] * 300})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plain.make_model(k=4096, scale=0.01).save(path := tmp_path_factory.mktemp("model") / "m.fm")
    with Server(path, request_seconds=60) as running:
        yield running
        assert "ERROR" not in running.log


def flood(server, connections, seconds):
    """Each connection sends again at once, whatever the answer. Counts the statuses, and those of probes."""
    statuses, end = Counter(), time.monotonic() + seconds

    async def call(data, label):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        while time.monotonic() < end:
            writer.write(data)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            statuses[label, int(head.split()[1]), b"retry-after" in head] += 1
        writer.close()

    async def call_all():
        probe = call(b"GET /health/ready HTTP/1.1\r\n\r\n", "probe")
        await asyncio.gather(probe, *(call(HEAVY, "predict") for _ in range(connections)))

    asyncio.run(call_all())
    return statuses


def test_32_busy_connections_are_never_shed(server):
    assert flood(server, 32, 1).keys() == {("predict", 200, False), ("probe", 200, False)}


def test_the_excess_gets_503_and_scoring_goes_on(server):
    statuses = flood(server, 400, 2)
    assert statuses.keys() == {("predict", 200, False), ("predict", 503, True), ("probe", 200, False)}
    assert server.metric("fmserve_shed_total", reason="overload") == statuses["predict", 503, True]
    assert flood(server, 8, 0.2)["predict", 503, True] == 0


def test_time_in_the_socket_counts_against_a_deadline(server):
    (worker,) = server.workers
    with server.connect() as hurried, server.connect() as patient:
        worker.suspend()
        try:
            wait_until(lambda: worker.status() == psutil.STATUS_STOPPED, "the worker stops")
            hurried.sendall(request(SMALL, headers="X-Deadline-Ms: 100\r\n"))
            patient.sendall(request(SMALL, headers="X-Deadline-Ms: 60000\r\n"))
            time.sleep(0.2)
        finally:
            worker.resume()
        assert (exchange(hurried, b"")[0], exchange(patient, b"")[0]) == (503, 200)


def test_stalled_senders_of_large_bodies_hold_bounded_memory(server):
    (worker,) = server.workers
    before, almost = worker.memory_info().rss, request(b" " * (8 << 20))[:-1]
    with ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(server.connect()).sendall(almost)
        assert server.metric("fmserve_shed_total", reason="memory") >= 40
        assert worker.memory_info().rss - before < MAX_HELD_BYTES
        server.predict(**SMALL)
    large = {"features": {"city": "x" * (7 << 20)}}
    wait_until(lambda: server.post("/predict", json=large).status_code == 200, "the memory is given back")


def test_replies_that_nobody_takes_count_against_the_same_bound(server):
    echoed, before = (
        request({"features": {"city": "a", "x" * 8_000_000: 1}}),
        server.metric("fmserve_shed_total", reason="memory"),
    )
    with ExitStack() as stack:
        for _ in range(60):
            connection = stack.enter_context(server.connect())
            connection.sendall(echoed)
            connection.recv(1)
        assert server.metric("fmserve_shed_total", reason="memory") > before
