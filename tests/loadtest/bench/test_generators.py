import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import psutil
import pytest

from loadtest.bench.generators import RECORD, UNANSWERED, UNSENT, Generators, Phase, Trace
from loadtest.bench.sections.overload import recovery_seconds
from loadtest.bench.workloads import Workload
from loadtest.processes import LoadTestError, Server
from tests.support import need_program

BODIES = [b"1" * 5, b"2" * 3_000_000, b"3"]
WORKLOAD = Workload("test", "/predict", BODIES, [])


@pytest.fixture(scope="module")
def generators(tmp_path_factory):
    need_program("cc", "gcc")
    return Generators(tmp_path_factory.mktemp("generators"))


@contextmanager
def scripted(status_of):
    """A server whose n-th request gets `status_of(n)`, or a closed connection for None."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            length = int(self.headers["Content-Length"])
            bodies.append(self.rfile.read(length))
            status = status_of(len(bodies) - 1)
            self.close_connection = status is None
            if status:
                self.send_response_only(status)
                self.send_header("Content-Length", "17")
                self.end_headers()
                self.wfile.write(b'{"p_click":[0.5]}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # wrk ends by dropping its connections.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Server("scripted", server.server_port, psutil.Process()), bodies
        finally:
            server.shutdown()


def stall_the_first(number):
    time.sleep(0.3 if number == 0 else 0)
    return 200


def test_requests_that_wait_behind_a_stall_are_timed_from_when_they_were_due(generators):
    with scripted(stall_the_first) as (server, bodies):
        trace = generators.paced(server, WORKLOAD, [Phase(50, 0.1), Phase(10, 0.1)], connections=1)
    assert bodies == BODIES * 2
    assert ((trace.records["due"] - trace.start) / 1e6).tolist() == [0, 20, 40, 60, 80, 100]
    assert trace.unscored == 0
    assert trace.latency_ms(0) >= 200


def test_requests_with_no_free_connection_can_be_counted_as_unsent(generators):
    with scripted(stall_the_first) as (server, _):
        trace = generators.paced(server, WORKLOAD, [Phase(50, 0.1)], connections=1, busy="drop")
    assert (trace.count(200), trace.count(UNSENT)) == (1, 4)


@pytest.mark.parametrize(("busy", "statuses"), [("drop", [503]), ("retry", [503, 503, 200])])
def test_only_retrying_clients_send_a_refused_request_again(generators, busy, statuses):
    with scripted(lambda number: 503 if number < 2 else 200) as (server, bodies):
        # The second phase's one request keeps the run open while the first is retried.
        trace = generators.paced(server, WORKLOAD, [Phase(1, 0.5), Phase(1, 0.1)], connections=1, busy=busy)
    assert trace.records["status"].tolist()[:-1] == statuses
    assert bodies[:-1] == BODIES[:1] * len(statuses)


def test_a_closed_connection_is_counted_and_opened_again(generators):
    with scripted(lambda number: 200 if number else None) as (server, _):
        trace = generators.paced(server, WORKLOAD, [Phase(30, 0.1)], connections=1)
    assert trace.records["status"].tolist() == [UNANSWERED, 200, 200]


def test_wrk_counts_only_scored_requests_as_throughput(generators):
    need_program("wrk", "wrk")
    with scripted(lambda number: 200 if number < 5 else 503) as (server, bodies):
        throughput = generators.flat_out(server, WORKLOAD, 1, connections=1)
    assert set(bodies[:3]) == set(BODIES)
    assert 0 < throughput.rate <= 5
    assert len(bodies) - 6 <= throughput.failed <= len(bodies) - 5


def test_a_wrong_score_stops_the_benchmark():
    with scripted(lambda _: 200) as (server, _):
        Workload("test", "/predict", BODIES, [np.array([0.5])]).check(server, 1e-6)
        with pytest.raises(LoadTestError, match="scripted scored test 0"):
            Workload("test", "/predict", BODIES, [np.array([0.50001])]).check(server, 1e-6)


@pytest.mark.parametrize(
    ("slow_until", "refused_until", "seconds"), [(0, 0, 0), (250, 0, 0.3), (0, 610, 0.7), (0, 1200, np.inf)]
)
def test_recovery_needs_every_request_scored_and_soon(slow_until, refused_until, seconds):
    records = [
        (ms * 10**6, ms * 10**6, (ms + (30 if ms < slow_until else 1)) * 10**6, 503 if ms < refused_until else 200)
        for ms in range(1500)
    ]
    assert recovery_seconds(Trace(np.array(records, RECORD)), 0) == pytest.approx(seconds)
