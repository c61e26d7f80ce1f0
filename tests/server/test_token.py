import re

import pytest

from tests import plain
from tests.server.wire import exchange, request
from tests.servers import ADMIN, Server

TOKEN = "a-callers-tokén"
CALLER = {b"Authorization": f"Bearer {TOKEN}".encode()}
GOOD = {"features": {"city": "上海"}}
PROBES = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plain.make_model().save(path := tmp_path_factory.mktemp("model") / "m.fm")
    with Server(path, token=TOKEN) as running:
        yield running
        assert TOKEN not in running.log


def test_every_route_but_the_probes_needs_the_token(server):
    paths = server.get("/openapi.json", headers=CALLER).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path not in PROBES]
    assert len(routes) >= 8
    for method, path in [*routes, ("get", "/openapi.json"), ("post", "/predict?a=b"), ("get", "/nowhere")]:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}):
            reply = server.client.request(method, re.sub("{.*?}", "default", path), json=GOOD, headers=headers)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path


def test_an_open_folder_leads_to_nothing_else(server):
    for path in ("/console/../model", "/docs/%2e%2e/model", "/docs/../openapi.json", "/docs%2f../metrics"):
        with server.connect() as connection:
            assert exchange(connection, f"GET {path} HTTP/1.1\r\n\r\n".encode())[0] in (401, 404)


def test_either_token_lets_a_caller_in_but_only_one_makes_an_admin(server):
    for headers in (CALLER, ADMIN, {b"authorization": f"bearer  {TOKEN}".encode()}):
        assert server.post("/predict", json=GOOD, headers=headers).status_code == 200
    assert server.get("/similar?feature=price", headers=CALLER).status_code == 401
    assert server.get("/similar?feature=price", headers=ADMIN).status_code == 200


def test_a_token_is_needed_for_each_request_of_a_connection(server):
    with server.connect() as connection:
        with_token = request(GOOD, headers=f"Authorization: Bearer {TOKEN}\r\n")
        assert [exchange(connection, data)[0] for data in (with_token, request(GOOD), with_token)] == [200, 401, 200]


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_the_pages_and_their_files_are_open_and_on_this_server(server, page):
    assert server.answers("/health/live")
    files = re.findall(r'<(?:script|link)[^>]* (?:src|href)="(.*?)"', server.get(page).text)
    assert len(files) >= 3
    for file in files:
        assert not re.match(r"/|\w+:", file), "it must be relative, to work under a proxy's prefix"
        assert server.answers(f"/{file}")
