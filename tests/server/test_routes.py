import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import fmserve
from fmserve.features.limits import MAX_BODY_BYTES
from tests import plain
from tests.server.wire import exchange, read_reply, request
from tests.servers import ADMIN, Server
from tests.support import need_program

MODEL = plain.make_model()
GOOD = {"features": {"city": "上海", "price": 1e4}}
GOOD_P = pytest.approx([plain.score(MODEL, GOOD["features"])], abs=1e-12)
ADS = [{"id": f"ad{index}", "slot": slot, "bid": index} for index, slot in enumerate(plain.CATEGORIES["slot"])]
# With a query, a request goes through FastAPI and not the fast path.
BOTH_PATHS = pytest.mark.parametrize("path", ["/predict", "/predict?through=fastapi"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    fmserve.publish(MODEL, store)
    fmserve.publish_catalog(fmserve.Catalog.of_records(ADS, "id", "bid"), store)
    with Server(store, request_seconds=2) as running:
        yield running
        assert "ERROR" not in running.log


@BOTH_PATHS
def test_every_form_of_request(server, path):
    def ask(**body):
        return server.post(path, json=body).json()

    assert ask(**GOOD) == {"version": MODEL.version, "p_click": GOOD_P}
    assert ask(candidates=[GOOD["features"]])["p_click"] == GOOD_P
    assert ask(features={"city": "上海"}, candidates=[{"price": "1e4"}])["p_click"] == GOOD_P
    assert ask(features=[["city=上海", 1], ["price", 1e4], ["slot=", 1], ["age=", 1]])["p_click"] == GOOD_P
    assert ask(**GOOD, candidates=[]) == {"version": MODEL.version, "p_click": []}
    assert ask(**GOOD, candidates=[{"new": 1}])["ignored"] == ["new"]


@BOTH_PATHS
@pytest.mark.parametrize(
    ("body", "status", "place", "cause"),
    [
        (b"", 422, [], "empty"),
        (b'{"features": {"city": ', 422, [], "not complete at byte 22"),
        (b'{"features": {"city": "\xff"}}', 422, [], "not valid UTF-8 (byte 23)"),
        (b'{"features": {"city": "\\udc00"}}', 422, [], "surrogate"),
        (b'{"features": {"price": NaN}}', 422, [], "invalid character (byte 23)"),
        (b'{"features": {"price": 1e999}}', 422, ["features", "price"], "finite number"),
        (b'{"features": {"slot": 1e999}}', 422, ["features", "slot"], "limit of 400"),
        (b'{"features": ' + b"[" * 100_000, 422, [], "nested past the limit"),
        (b'{"features": {"city": 1, "new": ' + b"[" * 17 + b"]" * 17 + b"}}", 422, ["features"], "limit of 16 levels"),
        ([], 422, [], "Expected `object`"),
        ({}, 422, [], "give `features`"),
        ({"feature": {}}, 422, ["feature"], "unknown field"),
        ({"features": "city"}, 422, ["features"], "expected an object"),
        ({**GOOD, "candidates": 7}, 422, ["candidates"], "expected a list"),
        ({"candidates": [{}, 7]}, 422, ["candidates", 1], "expected an object"),
        ({"candidates": [{"city": {"a": 1}}]}, 422, [], "none of these fields: 'city.a'"),
        ({"features": {"price": True}}, 422, ["features", "price"], "finite number"),
        ({"features": {"age": [1, "x"]}}, 422, ["features", "age"], "finite number"),
        ({"features": {"price": "nan"}}, 422, ["features", "price"], "finite number"),
        ({"features": {"price": -2e9}}, 422, ["features", "price"], "limit of ±1,000,000,000"),
        ({"features": [["city=a", 1], ["city=b"]]}, 422, ["features", 1], "expected a pair"),
        ({"features": [["city=a", 1e20]]}, 422, ["features", 0], "past the limit"),
        ({"features": [[3, 1]]}, 422, ["features", 0], "not a row number"),
        ({**GOOD, "candidates": [{}, {"city": "a"}]}, 422, ["candidates", 1, "city"], "in both"),
        ({"features": {"town": "a"}}, 422, [], "none of these fields: 'town'"),
        ({"candidates": [], "ads": []}, 422, ["ads"], "not both"),
        ({"candidates": [{}] * 10_001}, 413, None, "limit of 10,000 candidates"),
        ({"features": {"city": [1] * 10_001}}, 413, None, "limit of 10,000 entries"),
        ({"features": [["price", 1]] * 10_001}, 413, None, "limit of 10,000 entries"),
        ({"candidates": [{"city": [1] * 9000}] * 250}, 413, None, "limit of 2,000,000 entries"),
        (b" " * (MAX_BODY_BYTES + 1), 413, None, "limit of 8,388,608 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_its_place_and_cause_and_the_next_request_is_served(server, path, body, status, place, cause):
    with server.connect() as connection:
        got, _, reply = exchange(connection, request(body, path))
        assert got == status
        if place is None:
            assert cause in reply["detail"]
        else:
            assert reply["detail"][0]["loc"] == ["body", *place]
            assert cause in reply["detail"][0]["msg"]
        assert exchange(connection, request(GOOD, path))[2]["p_click"] == GOOD_P


@BOTH_PATHS
def test_chunked_bodies_are_read_and_limited(server, path):
    body = json.dumps(GOOD).encode()
    assert server.post(path, content=iter([body[:9], body[9:]])).json()["p_click"] == GOOD_P
    assert server.post(path, content=iter([b" " * (1 << 20)] * 9)).status_code == 413


@BOTH_PATHS
def test_the_most_candidates_work(server, path):
    candidates = [{"slot": index, "age": index / 100, "mobile": "x" * 100} for index in range(10_000)]
    reply = server.post(path, json={**GOOD, "candidates": candidates}).json()
    assert reply["p_click"] == MODEL.predict(GOOD["features"], candidates).tolist()
    assert server.post(path, json={"candidates": [{"city": [1] * 100}] * 700}).status_code == 200


@BOTH_PATHS
def test_a_deadline_that_cannot_be_met_gets_503(server, path):
    def ask(budget):
        return server.post(path, json=GOOD, headers={"X-Deadline-Ms": budget})

    assert ask("30000.5").json()["p_click"] == GOOD_P
    assert (ask("0").status_code, ask("-3").headers["retry-after"]) == (503, "1")
    assert ask("soon").json()["detail"][0]["loc"] == ["header", "x-deadline-ms"]


def test_curl_needs_no_content_type(server):
    for flags in ([], ["--http1.0"], ["--http2"], ["-H", "Expect: 100-continue"]):
        command = [
            need_program("curl", "curl"),
            "-sf",
            "--noproxy",
            "*",
            *flags,
            f"{server.url}/predict",
            "-d",
            json.dumps(GOOD),
        ]
        assert json.loads(subprocess.check_output(command, timeout=60))["p_click"] == GOOD_P


def test_pipelined_requests_are_answered_in_order(server):
    bodies = [{"features": {"price": index}} if index % 7 else {} for index in range(300)]
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(b"".join(map(request, bodies)))
        for body in bodies:
            status, _, reply = read_reply(stream)
            assert reply["p_click"] == MODEL.predict(**body).tolist() if body else status == 422
    assert server.predict(**GOOD)["p_click"] == GOOD_P


def test_a_client_that_hangs_up_fails_alone(server):
    for data in (request(GOOD), request(GOOD)[:-5], request(GOOD, "/explain")[:-5], request(GOOD) * 3):
        with server.connect() as connection:
            connection.sendall(data)
    assert server.predict(**GOOD)["p_click"] == GOOD_P


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (request(GOOD)[:-5], 408),
        (request(GOOD)[:20], 408),
        (b"this is not HTTP\r\n\r\n", 400),
        (b"POST /predict HTTP/1.1\r\nX: " + b"x" * 70_000, 431),
        (request(GOOD, headers=f"X: {'x' * 70_000}\r\n"), 431),
        (b"POST /predict HTTP/1.1\r\n" + b"X: y\r\n" * 300, 431),
        (b"POST /predict HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n", 413),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_stalled_or_senseless_sender_is_told_why_and_dropped(server, data, status):
    with server.connect() as connection:
        assert exchange(connection, data)[0] == status
        assert connection.recv(1) == b""


def test_concurrent_callers_each_get_their_own_scores(server):
    def ask(caller):
        with httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=60) as client:
            for count in range(12):
                body = {
                    "features": {"age": caller},
                    "candidates": [{"price": 1000 * caller + row} for row in range(count * 9)],
                }
                assert client.post("/predict", json=body).json()["p_click"] == MODEL.predict(**body).tolist()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, range(16)))


def test_ads_and_rank(server):
    written_out = server.predict(**GOOD, candidates=ADS)["p_click"]
    reply = server.predict(**GOOD, ads=["ad2", "new", "ad0"])
    assert reply["p_click"] == pytest.approx([written_out[2], None, written_out[0]], abs=1e-12)
    assert reply["unknown_ads"] == ["new"]
    by_value = sorted(range(len(ADS)), key=lambda ad: -written_out[ad] * ADS[ad]["bid"])
    for path, top in (("/rank", 3), ("/rank?through=fastapi", 3), ("/rank", 10**9)):
        reply = server.post(path, json={**GOOD, "top": top, "by": "value"})
        assert reply.json()["ads"] == [f"ad{ad}" for ad in by_value[:top]]
        assert reply.headers["x-catalog-version"] == server.get("/model").json()["catalog"]["version"]
    assert server.post("/rank", json={**GOOD, "by": "luck"}).json()["detail"][0]["loc"] == ["body", "by"]


def test_the_examples_in_the_schema_work(server):
    assert "swagger" in server.get("/docs").text
    for path, operations in server.get("/openapi.json").json()["paths"].items():
        if body := operations.get("post", {}).get("requestBody"):
            reply = server.post(path.format(model="default"), json=body["content"]["application/json"]["example"])
            assert reply.status_code == 200
            assert not reply.json().get("ignored")


def test_only_the_admin_sees_the_vocabulary(server):
    for path in ("/model", "/openapi.json", "/metrics", "/", "/similar?feature=price"):
        assert "longer-than-sixteen" not in server.get(path).text
    for headers in ({}, {"Authorization": "Bearer wrong"}, {b"Authorization": "Bearer é".encode()}):
        assert server.get("/similar?feature=price", headers=headers).status_code == 401
        assert server.post("/admin/reload", headers=headers).status_code == 401
    assert "longer-than-sixteen" in server.get("/similar?feature=price&field=city", headers=ADMIN).text
    assert server.get("/similar?feature=nope", headers=ADMIN).json()["detail"][0]["loc"] == ["query", "feature"]


def test_model_describes_what_is_served(server):
    info = server.get("/model").json()
    assert (info["version"], info["factors"], info["problems"]) == (MODEL.version, 4, [])
    assert [field["name"] for field in info["fields"]] == plain.FIELDS
    assert (info["catalog"]["fields"], info["catalog"]["other_columns"]) == (["slot"], ["id", "bid"])


@pytest.mark.parametrize("features", [{"city": "上海"}, {}, [["city=上海", 2]], {"not a field": 1}])
def test_a_catalogs_ad_is_explained_and_embedded_as_it_is_scored(server, features):
    reply = server.post("/explain", json={"features": features, "ad": "ad1"})
    by_id = server.post("/predict", json={"features": features, "ads": ["ad1"]})
    assert [reply.json()["p_click"]] == pytest.approx(by_id.json()["p_click"], abs=1e-12)
    assert reply.json()["ignored"] == by_id.json().get("ignored", [])
    assert reply.headers["x-catalog-version"] == by_id.headers["x-catalog-version"]
    assert reply.json()["ad"] == {name: str(value) for name, value in ADS[1].items()}
    embedded = server.post("/embed", json={"features": features, "ad": "ad1"}).json()
    slot = embedded["vectors"][embedded["fields"].index("slot")]
    assert (slot, embedded["ad"]) == (MODEL.V[plain.ROW["slot", ADS[1]["slot"]]].tolist(), reply.json()["ad"])


def test_an_ad_to_explain_must_exist_and_be_the_only_source_of_its_fields(server):
    assert "has no ad 'gone'" in server.post("/explain", json={"features": {}, "ad": "gone"}).text
    assert "the catalog's ads" in server.post("/explain", json={"features": {"slot": 7}, "ad": "ad1"}).text


def test_a_dry_run_answers_as_predict_does_and_counts_nothing(server):
    bodies = [GOOD, {"features": {"city": "nowhere"}, "ads": ["ad1", "gone"]}, {"candidates": [{}, {"price": "x"}]}, {}]
    replies = [server.post("/predict", json=body) for body in bodies]
    names = "fmserve_p_click_count", "fmserve_unseen_values_total", "fmserve_unknown_ads_total"
    before = [*map(server.metric, names), server.metric("fmserve_requests_total", route="/predict")]
    for body, reply in zip(bodies, replies, strict=True):
        dry = server.post("/predict/dry-run", json=body)
        assert (dry.status_code, dry.content) == (reply.status_code, reply.content)
    assert [*map(server.metric, names), server.metric("fmserve_requests_total", route="/predict")] == before


def test_explain_and_embed(server):
    assert [server.post("/explain", json=GOOD).json()["p_click"]] == GOOD_P
    assert server.post("/embed", json=GOOD).json()["vectors"][0] == MODEL.V[plain.ROW["city", "上海"]].tolist()
    assert server.post("/embed", json={"features": {"price": "x"}}).status_code == 422


def test_a_caller_cannot_create_label_values(server):
    server.get("/intruder")
    server.predict(features={"city": "intruder", "intruder": 1}, ads=["intruder"])
    assert "intruder" not in server.get("/metrics").text + server.log
    promtool = need_program("promtool", "prometheus")
    subprocess.run([promtool, "check", "metrics"], input=server.get("/metrics").content, check=True)
