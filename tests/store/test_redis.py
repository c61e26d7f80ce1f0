import subprocess
import time

import pytest

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import State, open_store
from fmserve.store import redis as redis_backend
from fmserve.store.backend import CHUNK_SIZE
from tests.redis_server import RedisServer
from tests.store.places import THREE_CHUNKS, RedisPlace, content, fetch, publish, versions
from tests.support import free_port, need_program, wait_until

MIB = 2**20


@pytest.fixture
def server():
    with RedisServer() as running:
        yield running


@pytest.fixture
def store(server):
    with open_store(server.url) as opened:
        yield opened


def test_a_stopped_redis_is_unreachable_until_it_is_back(server, store):
    publish(store, "a")
    server.stop()
    with pytest.raises(StoreUnreachableError, match=f"127.0.0.1:{server.port}/0 is unreachable"):
        store.state()
    server.start()
    assert store.state() == State()
    assert publish(store, "b").live


def test_a_frozen_redis_times_out_and_its_late_reply_is_not_taken_for_the_next(server):
    with open_store(f"{server.url}?socket_timeout=0.5") as store:
        publish(store, "a")
        live = store.state().live
        server.freeze()
        with pytest.raises(StoreUnreachableError, match="Timeout"):
            store.fingerprint(live)
        server.thaw()
        assert store.state().live == live


def test_a_password_is_needed_and_never_shown():
    with RedisServer(password="secret") as server:
        with open_store(server.url) as store:
            assert publish(store, "a").live
        for url in server.url.replace("secret", "secret2"), server.url.replace(":secret@", ""):
            with open_store(url) as store, pytest.raises(StoreUnreachableError, match="did not let us in") as caught:
                store.state()
            assert "secret" not in str(caught.value)


def test_the_documented_permissions_are_enough(server):
    reads = ["+get", "+strlen", "+select"]
    writes = ["+eval", "+wait", "+set", "+expire", "+exists", "+rename", "+persist", "+unlink", "+scan", "+info"]
    for user, commands in ("server", reads), ("publisher", reads + writes):
        server.client.execute_command("ACL", "SETUSER", user, "on", ">pw", "~fmserve:*", *commands)
    url = f"redis://%s:pw@127.0.0.1:{server.port}/1"
    with open_store(url % "publisher") as publisher, open_store(url % "server") as reader:
        for version in "abc":
            publish(publisher, version, keep=1)
        assert reader.fingerprint(publisher.rollback())
        with pytest.raises(StoreError):
            reader.activate("c")
        assert fetch(reader, reader.state().live.version) == content("b")


def test_tls_checks_the_certificate_and_the_host_name(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_program("openssl", "openssl"), *request.split(), *names], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with RedisServer(*tls, password="pw") as server:
        server.client.ping()  # It answers only once it listens on both ports.
        with open_store(f"rediss://:pw@127.0.0.1:{port}?ssl_ca_certs={certificate}") as store:
            publish(store, "a", THREE_CHUNKS)
            assert fetch(store, "a") == content("a", THREE_CHUNKS)
        for url in f"rediss://:pw@127.0.0.1:{port}", f"rediss://:pw@localhost:{port}?ssl_ca_certs={certificate}":
            with open_store(url) as store, pytest.raises(StoreUnreachableError, match="certificate verify failed"):
                store.state()


def test_a_unix_socket(tmp_path):
    with RedisServer("--unixsocket", tmp_path / "s") as server, open_store(f"unix://{tmp_path}/s") as store:
        server.client.ping()
        publish(store, "a")
        assert fetch(store, "a") == content("a")


def test_prefixes_keep_stores_apart_even_when_one_extends_the_other(server, store):
    server.client.set("session:1", "another service's")
    with open_store(f"{server.url}?prefix=fmserve:models:version") as other:
        publish(other, "a")
        publish(store, "b")
        assert (versions(other), versions(store)) == (["a"], ["b"])
        assert fetch(other, "a") == content("a")
    assert server.client.exists("session:1")


def test_a_missing_chunk_is_named(server, store):
    publish(store, "a", THREE_CHUNKS)
    assert [server.client.ttl(key) for key in server.client.scan_iter()] == [-1] * 8
    RedisPlace(server).remove("a")
    with pytest.raises(StoreError, match="chunk 2 of 3 is missing"):
        store.fingerprint(store.state().live)


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru", "volatile-lru"])
def test_a_model_that_does_not_fit_costs_no_stored_one(server, store, policy):
    server.client.config_set("maxmemory", 12 * MIB, "maxmemory-policy", policy)
    publish(store, "a", 4 * MIB)
    with pytest.raises(StoreError, match=r"(out|short) of memory.*Nothing was changed"):
        publish(store, "b", 10 * MIB)
    assert versions(store) == ["a"]
    assert fetch(store, "a") == content("a", 4 * MIB)
    assert not RedisPlace(server).uploads()


def test_a_full_redis_can_still_be_cleared_and_rolled_back(server, store):
    for version in "abc":
        publish(store, version, THREE_CHUNKS)
    server.client.config_set("maxmemory", 1)
    publish(store, "c", THREE_CHUNKS, keep=2)
    assert RedisPlace(server).stored_versions() == {"b", "c"}
    assert store.rollback().version == "b"


def test_an_upload_that_is_flushed_part_way_does_not_go_live(server, store):
    with pytest.raises(StoreError, match="lost part of the upload"):
        publish(store, "a", THREE_CHUNKS, progress=lambda done, _: done == CHUNK_SIZE and server.client.flushall())
    assert server.client.dbsize() == 0


def test_a_slow_upload_outlives_its_lease_and_a_stalled_one_does_not(server, store, monkeypatch):
    monkeypatch.setattr(redis_backend, "UPLOAD_LEASE_SECONDS", 2)
    assert publish(store, "a", 8 * CHUNK_SIZE, progress=lambda *_: time.sleep(0.3)).live
    monkeypatch.setattr(redis_backend, "UPLOAD_LEASE_SECONDS", 1)
    with pytest.raises(StoreError, match="stalled"):
        publish(store, "b", progress=lambda *_: wait_until(lambda: not RedisPlace(server).uploads(), "it expires"))


def test_a_replica_serves_readers_and_sends_writers_to_its_primary(server, store):
    server.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer("--replicaof", "127.0.0.1", server.port) as replica, open_store(replica.url) as copy:
        wait_until(lambda: replica.client.info()["master_link_status"] == "up", "the replica follows")
        publish(store, "a", THREE_CHUNKS)
        wait_until(lambda: versions(copy), "the replica has the version")
        assert copy.fingerprint(copy.state().live) == store.fingerprint(store.state().live)
        with pytest.raises(StoreError, match="read-only replica"):
            publish(copy, "b")


def test_a_cluster_node_is_named_as_one():
    node = RedisServer("--cluster-enabled", "yes", "--cluster-port", free_port())
    with node, open_store(node.url) as store, pytest.raises(StoreError, match="Redis Cluster"):
        store.state()
