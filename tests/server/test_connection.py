"""HTTP as clients and proxies really send it, to a server that has few descriptors."""

import gzip
import json
import os
import socket
import struct
import zlib
from contextlib import ExitStack

import psutil
import pytest

import fmserve
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.server.ports import listen, reserve_port, shared_descriptor
from tests import plain
from tests.server.wire import exchange, read_reply, request
from tests.servers import Server
from tests.support import FMSERVE, wait_until

MODEL = plain.make_model()
GOOD = {"features": {"city": "上海", "price": 1e4}}
GOOD_P = pytest.approx(plain.score(MODEL, GOOD["features"]), abs=1e-12)
BODY = json.dumps(GOOD).encode()
LARGE = BODY + b" " * 600_000
PROBE = b"GET /health/live HTTP/1.1\r\n\r\n"
EVERY_WAY_IN = pytest.mark.parametrize("path", ["/predict", "/predict?through=fastapi", "/explain"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    fmserve.publish(MODEL, store := tmp_path_factory.mktemp("store"))
    return store


@pytest.fixture(scope="module")
def server(store):
    with Server(store, command=["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *FMSERVE]) as running:
        yield running
        assert "ERROR" not in running.log


def p_click(reply):
    status, _, body = reply
    assert status == 200, body
    return body["p_click"][0] if isinstance(body["p_click"], list) else body["p_click"]


def chunked(body, path, codings):
    head = f"POST {path} HTTP/1.1\r\n{codings}\r\n\r\n".encode()
    return b"%s%x\r\n%s\r\n0\r\n\r\n" % (head, len(body), body)


@EVERY_WAY_IN
@pytest.mark.parametrize(
    ("body", "version", "count"),
    [(BODY, b"1.1", 1), (BODY, b"1.0", 1), (LARGE, b"1.1", 1), (BODY, b"1.1", 5)],
    ids=["small", "HTTP/1.0", "large", "pipelined"],
)
def test_a_caller_that_half_closes_gets_its_replies(server, path, body, version, count):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(request(body, path).replace(b"1.1", version, 1) * count)
        connection.shutdown(socket.SHUT_WR)
        assert [p_click(read_reply(stream)) for _ in range(count)] == [GOOD_P] * count
        assert stream.read() == b""


@EVERY_WAY_IN
def test_compressed_bodies_are_read(server, path):
    with server.connect() as connection:
        for data in (
            request(gzip.compress(BODY), path, "Content-Encoding: gzip\r\n"),
            request(gzip.compress(LARGE), path, "Content-Encoding: GZIP\r\n"),
            request(gzip.compress(LARGE, 0), path, "Content-Encoding: gzip\r\n"),
            request(b"".join(map(gzip.compress, [BODY[:9], b"", LARGE[9:]])), path, "Content-Encoding: gzip\r\n"),
            request(zlib.compress(BODY), path, "Content-Encoding: deflate\r\n"),
            request(BODY, path, "Content-Encoding: identity\r\n"),
            chunked(gzip.compress(BODY), path, "Transfer-Encoding: gzip, chunked"),
            chunked(gzip.compress(BODY), path, "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked"),
        ):
            assert p_click(exchange(connection, data)) == GOOD_P


@pytest.mark.parametrize(
    ("body", "coding", "status", "cause"),
    [
        (BODY, "br", 415, "cannot read content-encoding 'br'"),
        (gzip.compress(gzip.compress(BODY)), "gzip, gzip", 415, "compressed once"),
        (BODY, "gzip", 400, "not valid gzip"),
        (gzip.compress(BODY)[:-3], "gzip", 400, "cut short"),
        (gzip.compress(BODY) + b"rest", "gzip", 400, "not valid gzip"),
        (zlib.compress(BODY) * 2, "deflate", 400, "more follows"),
        (gzip.compress(b" ") * 1001, "gzip", 413, "1,000 gzip members"),
        (gzip.compress(b" " * (MAX_BODY_BYTES + 1)), "gzip", 413, "limit of 8,388,608 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_compression_that_cannot_be_undone_is_named(server, body, coding, status, cause):
    with server.connect() as connection:
        got, _, reply = exchange(connection, request(body, headers=f"Content-Encoding: {coding}\r\n"))
        assert (got, cause in reply["detail"]) == (status, True), reply
        assert p_click(exchange(connection, request(BODY))) == GOOD_P


def test_http_1_0_is_not_told_to_continue(server):
    with server.connect() as connection:
        data = request(BODY, headers="Expect: 100-continue\r\n").replace(b"1.1", b"1.0", 1)
        assert p_click(exchange(connection, data)) == GOOD_P


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_an_ipv6_port_takes_ipv4_callers_too():
    """As for `::`. This address is its loopback alone."""
    host = "::ffff:127.0.0.1"
    with reserve_port(host, 0) as reserved:
        port = reserved.getsockname()[1]
        with listen(host, port, shared_descriptor(reserved) and os.dup(reserved.fileno())) as listener:
            assert not listener.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
            socket.create_connection(("127.0.0.1", port)).close()


def test_a_client_that_always_says_gzip_may_send_no_body(server):
    assert server.get("/model", headers={"Content-Encoding": "gzip"}).status_code == 200


def test_an_unknown_transfer_coding_is_refused(server):
    with server.connect() as connection:
        assert exchange(connection, chunked(BODY, "/predict", "Transfer-Encoding: br, chunked"))[0] == 501


@pytest.mark.parametrize("path", ["/predict", "/explain", "/nowhere"])
@pytest.mark.parametrize("headers", ["", "Connection: close\r\n"])
def test_a_body_past_the_limit_gets_413_and_no_reset(server, path, headers):
    with server.connect() as connection:
        assert exchange(connection, request(b" " * (9 << 20), path, headers))[0] == 413


def test_a_fault_is_answered_after_the_requests_before_it_and_without_a_reset(server):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(request(BODY) + request(BODY, "/explain") + b"not HTTP\r\n" * 5000)
        assert [read_reply(stream)[0] for _ in range(3)] == [200, 200, 400]
        assert stream.read() == b""


def test_nothing_is_answered_after_a_request_to_close(server):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(request(BODY, headers="Connection: close\r\n") + request(BODY))
        assert read_reply(stream)[1]["connection"] == "close"
        assert stream.read() == b""


@EVERY_WAY_IN
def test_a_caller_that_resets_before_its_reply_is_no_error(server, path):
    for body in (BODY, LARGE) * 10:
        with server.connect() as connection:
            connection.sendall(request(BODY, path) + request(body, path))
            connection.recv(1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with server.connect() as connection:
        assert p_click(exchange(connection, request(LARGE, path))) == GOOD_P
    assert "ERROR" not in server.log


def test_a_key_that_is_null_is_absent(server):
    unused = dict.fromkeys(["features", "candidates", "ads", "model", "models", "unit", "id"])
    assert server.predict(**unused | GOOD)["p_click"] == [GOOD_P]
    assert server.predict(**unused | {"candidates": [GOOD["features"]]})["p_click"] == [GOOD_P]
    assert "give `features`" in server.post("/predict", json=unused).text


@pytest.mark.parametrize("path", ["/predict", "/rank", "/explain", "/embed"])
@pytest.mark.parametrize("key", ["model", "version"])
def test_a_model_or_version_in_the_url_is_refused(server, path, key):
    reply = server.post(path, params={key: "other"}, json=GOOD)
    assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["query", key])


def test_all_waiting_callers_are_accepted_before_any_is_answered(server):
    (worker,) = server.workers
    with ExitStack() as stack:
        worker.suspend()
        try:
            wait_until(lambda: worker.status() == psutil.STATUS_STOPPED, "the worker stops")
            connections = [stack.enter_context(server.connect()) for _ in range(100)]
            connections[0].sendall(PROBE)
        finally:
            worker.resume()
        assert exchange(connections[0], b"")[0] == 200
        assert len(worker.net_connections("tcp")) > 100


def test_more_callers_than_descriptors_stop_neither_a_probe_nor_a_swap(server, store):
    (worker,) = server.workers
    with ExitStack() as stack:
        for number in range(300):
            stack.enter_context(server.connect()).sendall(request(BODY)[:-5] if number % 2 else b"")
        assert exchange(stack.enter_context(server.connect()), PROBE)[0] == 200
        for model in (plain.make_model(1), MODEL):
            fmserve.publish(model, store)
            assert server.reload() == model.version
    assert server.workers == [worker]
    assert server.metric("fmserve_connection_cap_reached_total") > 0
    assert server.metric("fmserve_shed_total") == 0, "it counts 503s alone"
