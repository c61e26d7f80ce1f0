"""What is particular to S3. test_store.py holds it to the contract."""

import http.client
import io
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from fmserve.errors import InputError, ModelError, StoreError, StoreUnreachableError
from fmserve.models.model import Model
from fmserve.registry.publishing import load_model
from fmserve.registry.publishing import publish as publish_model
from fmserve.store import open_store, s3, s3_files
from fmserve.store.s3_bucket import PART_BYTES
from tests.minio_server import SECRET, MinioServer
from tests.store.places import content, publish, versions


@pytest.fixture(scope="module")
def service():
    with MinioServer() as running:
        yield running


@contextmanager
def proxied(minio, monkeypatch, answer):
    """Stores opened meanwhile reach MinIO through `answer(request, forward)`, which gives a status or hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            sent, reply = self.rfile.read(int(self.headers.get("Content-Length", 0))), {"ETag": '"0"', "body": b""}

            def forward():
                connection = http.client.HTTPConnection("127.0.0.1", minio.port, timeout=60)
                connection.request(self.command, self.path, sent, dict(self.headers))
                with connection.getresponse() as response:
                    reply.update(response.getheaders(), body=response.read())
                connection.close()
                return response.status

            if status := answer(self, forward):
                body = reply.pop("body")
                reply["Connection"] = "close"
                self.send_response_only(status)
                for name, value in reply.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        try:
            yield
        finally:
            proxy.shutdown()


def is_commit(request):
    return request.command == "PUT" and request.path.endswith("/index.json")


def test_a_poll_is_one_conditional_request_however_many_models_there_are(service, store, place, monkeypatch):
    for series in store, store.of("models", "cvr"), store.of("catalogs"):
        publish(series, "a")
    statuses = []

    def count(request, forward):
        statuses.append(forward())
        return statuses[-1]

    with proxied(service, monkeypatch, count), open_store(place.location) as server:
        for _ in range(3):
            for file in server.snapshot().files():
                server.of(*file.series).fingerprint(file.release)
    assert (statuses, server.poll_seconds) == ([200] * 4 + [304] * 2, 1)


def test_a_large_file_goes_up_and_down_in_parts_with_progress(service, place, monkeypatch):
    size, parts, up, down = 2 * PART_BYTES + 5, [], [], []

    def note_parts(request, forward):
        if "partNumber" in request.path or "Range" in request.headers:
            parts.append(request.command)
        return forward()

    with proxied(service, monkeypatch, note_parts), open_store(place.location) as store:
        publish(store, "a", size, progress=lambda done, _: up.append(done))
        store.fetch(store.state().live, out := io.BytesIO(), lambda done, _: down.append(done))
    assert out.getvalue() == content("a", size)
    assert parts == ["PUT"] * 3 + ["GET"] * 3
    assert (up[-1], down) == (size, [PART_BYTES, 2 * PART_BYTES, size])


def test_a_large_file_that_shrinks_is_not_published(store, place):
    file = io.BytesIO(bytes(2 * PART_BYTES))
    with pytest.raises(StoreError, match="shrank"):
        store.publish(file, "a", progress=lambda done, _: done > PART_BYTES and file.truncate(5))
    assert not place.stored_versions()


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
@pytest.mark.parametrize("status", [200, 501])
def test_a_service_that_ignores_or_lacks_a_condition_is_refused(service, place, monkeypatch, header, status):
    def ignore(request, forward):
        return status if request.command == "PUT" and header in request.headers else forward()

    with proxied(service, monkeypatch, ignore), open_store(place.location) as store:
        with pytest.raises(StoreError, match="needs conditional writes"):
            publish(store, "a")
        assert not store.snapshot().generation
    assert not place.stored_versions()


def test_a_commit_whose_reply_is_lost_is_not_made_twice(service, store, place, monkeypatch):
    for version in "abc":
        publish(store, version)

    def lose_reply(request, forward):
        status = forward()
        return None if is_commit(request) else status

    with proxied(service, monkeypatch, lose_reply), open_store(place.location) as cut_off:
        assert cut_off.rollback().version == "b"
    assert store.state().live.version == "b"


@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("key", ["index.json", "index.probe"])
def test_a_write_that_gets_a_servers_error_is_sent_again(service, store, place, monkeypatch, key, arrives):
    for version in "abc":
        publish(store, version)
    errors = [500, 503]

    def fail(request, forward):
        if not (errors and request.command == "PUT" and request.path.endswith(key)):
            return forward()
        if arrives:
            forward()
        return errors.pop()

    with proxied(service, monkeypatch, fail), open_store(place.location) as flaky:
        assert flaky.rollback().version == "b"
    assert (store.state().live.version, errors) == ("b", [])


def test_a_rollback_that_a_rival_built_on_before_its_retry_is_not_made_twice(service, store, place, monkeypatch):
    for version in "abc":
        publish(store, version)

    def fail(request, forward):
        if (status := forward()) == 200 and is_commit(request):
            publish(store, "d")
            return 500
        return status

    with proxied(service, monkeypatch, fail), pytest.raises(StoreUnreachableError, match="may have been made"):
        open_store(place.location).rollback()
    assert store.state().live.version == "b"


def test_a_delete_that_fails_is_told(service, store, place, monkeypatch, caplog):
    for version in "ab":
        publish(store, version)

    def deny(request, forward):
        return 403 if request.command == "DELETE" or request.path.endswith("?delete") else forward()

    with proxied(service, monkeypatch, deny):
        assert publish(open_store(place.location), "c", keep=2).live
    assert "could not delete the versions that it no longer keeps" in caplog.text


@pytest.mark.parametrize(
    "name", ["AWS_SESSION_TOKEN", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"]
)
def test_half_of_some_credentials_is_refused(service, place, monkeypatch, name):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv(name, service.endpoint)
    with pytest.raises(StoreUnreachableError, match=f"{name} is set without AWS_"):
        open_store(place.location).snapshot()


def test_a_commit_that_may_yet_arrive_keeps_its_file_for_a_day(service, store, place, monkeypatch):
    publish(store, "a")
    monkeypatch.setattr(s3, "_RETRY_PAUSES", (0, 0))
    with proxied(service, monkeypatch, lambda request, forward: None if is_commit(request) else forward()):
        cut_off = open_store(place.location)
        with pytest.raises(StoreUnreachableError, match="may have been made"):
            publish(cut_off, "b")
    publish(store, "c")
    assert place.stored_versions() == set("abc")
    monkeypatch.setattr(s3, "ABANDONED_AFTER", timedelta(0))
    publish(store, "d")
    assert place.stored_versions() == set("acd")


def test_a_race_that_is_answered_with_409_is_run_again(service, store, place, monkeypatch):
    conflicts = [409, None, 409, None]

    def conflict(request, forward):
        return (is_commit(request) and conflicts.pop(0)) or forward()

    with proxied(service, monkeypatch, conflict), open_store(place.location) as racer:
        assert all(publish(racer, version).live for version in "ab")
    assert (versions(store), conflicts) == (["b", "a"], [])


def test_wrong_keys_no_keys_and_a_missing_bucket_are_not_an_empty_store(place, monkeypatch):
    with pytest.raises(StoreUnreachableError, match="there is no bucket absent"):
        open_store("s3://absent/store").snapshot()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}!")
    with pytest.raises(StoreUnreachableError, match="denied access: SignatureDoesNotMatch") as caught:
        open_store(place.location).snapshot()
    assert SECRET not in str(caught.value)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(StoreUnreachableError, match="needs credentials"):
        open_store(place.location).snapshot()


def test_a_model_may_be_an_object_or_a_store(service, place):
    model = Model.build(0, [1], [[1]])
    model.write(file := io.BytesIO())
    service.client(place.location).put("m.fm", file.getvalue())
    service.client(place.location).put("cut.fm", file.getvalue()[:-1])
    assert publish_model(f"{place.location}/m.fm", place.location, name="cvr") == model.version
    assert load_model(place.location, "cvr").version == model.version
    with pytest.raises(ModelError, match=r"s3://.*/cut\.fm: the file is truncated"):
        load_model(f"{place.location}/cut.fm")
    with pytest.raises(StoreError, match="neither a model file nor a store"):
        load_model(f"{place.location}/absent.fm")


def test_a_log_may_be_an_object_a_folder_or_a_pattern(service, place, tmp_path):
    parts = ["logs/day=1/a b.csv", "logs/day=1/b.tsv", "logs/day=2/late/c.csv"]
    for key in [*parts, "logs/_SUCCESS", "logs/day=1/_temporary/d.csv", "logs2/e.csv"]:
        service.client(place.location).put(key, key.encode())

    def found(ending):
        paths = s3_files.download(f"{place.location}/{ending}", tmp_path)
        assert all(str(path).endswith(path.read_text()) for path in paths)
        return [path.read_text() for path in paths]

    assert found("logs") == found("logs/") == found("logs/day=?") == parts
    assert found(parts[0]) == found("logs/*/*.csv") == parts[:1]
    assert found("logs/**/*.csv") == parts[::2]
    with pytest.raises(InputError, match="no such object"):
        found("log")


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_no_part_of_a_table_with_a_history_is_read(service, place, tmp_path, marker):
    for key in f"table/{marker}", "table/day=1/hour=2/a.parquet", "plain/b.csv":
        service.client(place.location).put(key, b"x")
    for ending in "table", "table/day=1/hour=2", "table/day=1/hour=*", "*/day=1":
        with pytest.raises(InputError, match=f"{place.location}/table holds a .* deleted rows"):
            s3_files.download(f"{place.location}/{ending}", tmp_path)
    assert len(s3_files.download(f"{place.location}/p*", tmp_path)) == 1


def test_a_policy_for_one_prefix_is_enough_to_read_it(service, place, monkeypatch, tmp_path):
    service.client(place.location).put("logs/a.csv", b"x")

    def allow_logs(request, forward):
        return forward() if "/logs/" in unquote(request.path) else 403

    with proxied(service, monkeypatch, allow_logs):
        for ending in "logs", "logs/":
            assert len(s3_files.download(f"{place.location}/{ending}", tmp_path)) == 1
        with pytest.raises(StoreUnreachableError, match="denied access"):
            s3_files.download(f"{place.location}/other.csv", tmp_path)
