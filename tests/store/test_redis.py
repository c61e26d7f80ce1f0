import re
import time
from contextlib import contextmanager

import pytest
import redis

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import State, open_store, transfer
from fmserve.store import redis as redis_backend
from fmserve.store.backend import CHUNK_SIZE
from tests.redis_groups import wait_for_replica
from tests.redis_server import RedisServer, tls_files
from tests.store.places import THREE_CHUNKS, RedisPlace, content, fetch, publish, versions
from tests.support import wait_until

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
            with open_store(url) as store, pytest.raises(StoreUnreachableError, match="denied access") as caught:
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


def test_a_publisher_that_may_not_ask_for_the_replicas_is_told_so(server, caplog):
    server.client.execute_command("ACL", "SETUSER", "usual", "on", ">pw", "~*", "+@all", "-@dangerous")
    with open_store(f"redis://usual:pw@127.0.0.1:{server.port}/2") as store:
        publish(store, "a")
    assert "no replica was waited for" in caplog.text


def test_tls_checks_the_certificate_and_the_host_name(tmp_path):
    certificate, key = tls_files(tmp_path)
    with RedisServer(tls=(certificate, key), password="pw") as server:
        port = server.port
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
    assert [server.client.ttl(key) for key in server.client.scan_iter()] == [-1] * 6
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
    with replica_of(server) as replica, open_store(replica.url) as copy:
        publish(store, "a", THREE_CHUNKS)
        assert copy.fingerprint(copy.state().live) == store.fingerprint(store.state().live)
        with pytest.raises(StoreError, match="read-only replica"):
            publish(copy, "b")


@contextmanager
def replica_of(server):
    server.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer("--replicaof", "127.0.0.1", server.port) as replica:
        wait_for_replica(server, replica)
        yield replica


def test_a_change_that_a_replica_lacks_is_an_error_until_it_has_it(server, store, monkeypatch):
    with replica_of(server) as replica, open_store(replica.url) as copy:
        for version in "ab":
            publish(store, version)
        assert copy.state() == store.state()
        replica.freeze()
        with monkeypatch.context() as patch:
            patch.setattr(redis_backend, "REPLICA_PATIENCE_SECONDS", 0.2)
            for change in store.rollback, lambda: publish(store, "a"):
                with pytest.raises(
                    StoreError, match=r"where a is now live, but only 0 of its 1 .* failover would undo"
                ):
                    change()
        replica.thaw()
        assert publish(store, "a").live
        assert copy.state().held


def test_a_replica_whose_link_is_down_says_so(server, store):
    with replica_of(server) as replica, open_store(replica.url) as copy:
        publish(store, "a")
        assert store.why_stale() is copy.why_stale() is None
        server.stop()
        assert "link to its primary is down" in wait_until(copy.why_stale, "the replica notices")
        assert versions(copy) == ["a"]
        replica.client.config_set("replica-serve-stale-data", "no")
        with pytest.raises(StoreUnreachableError, match="link to its primary is down"):
            copy.state()


def test_what_a_failover_loses_is_known_to_be_older_and_a_new_command_outranks_it(server, store):
    with replica_of(server) as replica, open_store(replica.url) as promoted:
        for version in "ab":
            publish(store, version)
        replica.client.replicaof("no", "one")
        wait_until(lambda: not server.client.info()["connected_slaves"], "the primary is alone")
        store.rollback()
        for version in "cde":
            publish(store, version)
        seen = store.snapshot()
        assert promoted.snapshot().no_older_than(seen) == seen
        publish(promoted.of("catalogs"), "ads")
        merged = promoted.snapshot().no_older_than(seen)
        assert (merged.models["default"].live.version, merged.catalogs.live.version) == ("a", "ads")
        promoted.activate("b")
        assert promoted.snapshot().no_older_than(merged) == promoted.snapshot()


@pytest.mark.parametrize("rights", [["%R~fmserve:*", "+@all"], ["~fmserve:*", "+@read"]])
def test_a_user_who_may_only_read_can_serve(server, store, rights):
    publish(store, "a", THREE_CHUNKS)
    server.client.execute_command("ACL", "SETUSER", "server", "on", ">pw", *rights)
    with open_store(f"valkey://server:pw@{server.address}") as reader:
        assert reader.fingerprint(reader.state().live)
        assert fetch(reader, "a") == content("a", THREE_CHUNKS)
        assert reader.why_stale() is None


def test_the_script_declares_every_key_that_it_touches(server, store):
    with server.client.monitor() as monitor:
        for version in "abc":
            publish(store, version, CHUNK_SIZE + 1 if version == "a" else 1, keep=1)
        store.fingerprint(store.rollback())
        server.client.echo("end")
        declared, touched = set(), 0
        while (seen := monitor.next_command())["command"] != "ECHO end":
            keys = set(re.findall(r"fmserve:(?:models|catalogs):\S+", seen["command"]))
            if seen["client_type"] == "lua":
                touched += len(keys)
                assert keys <= declared
            else:
                declared = keys
    assert touched > 20


def test_a_redis_without_wait_takes_changes_with_a_warning(caplog):
    with RedisServer("--rename-command", "WAIT", "") as server, replica_of(server), open_store(server.url) as store:
        assert publish(store, "a").live
    assert "no replica was waited for" in caplog.text


def test_no_command_has_more_arguments_than_elasticache_serverless_takes(server, store, monkeypatch):
    lengths, execute = [], redis.Redis.execute_command
    monkeypatch.setattr(
        redis.Redis,
        "execute_command",
        lambda client, *words, **options: lengths.append(len(words)) or execute(client, *words, **options),
    )
    for module in redis_backend, transfer:
        monkeypatch.setattr(module, "CHUNK_SIZE", 1)
    for version, size in ("a", 4100), ("b", 1), ("c", 1):
        publish(store, version, size, keep=2)
        assert fetch(store, version) == content(version, size)
    assert 3000 < max(lengths) < 4000
    assert RedisPlace(server).stored_versions() == {"b", "c"}
