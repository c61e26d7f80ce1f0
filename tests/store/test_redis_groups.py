"""What is particular to Sentinel and Cluster. test_store.py holds both to the contract."""

import pytest
from redis.crc import key_slot

from fmserve.errors import StoreError, StoreUnreachableError
from fmserve.store import open_store
from tests.redis_groups import PASSWORD, Cluster, SentinelGroup
from tests.redis_server import RedisServer, tls_files
from tests.store.places import THREE_CHUNKS, content, fetch, publish
from tests.support import free_port, wait_until


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return tls_files(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def sentinels(tls):
    with SentinelGroup(tls) as group:
        yield group


@pytest.fixture(scope="module")
def cluster(tls):
    with Cluster(tls) as group:
        yield group


def failure_of(url, kind=StoreError, change=False):
    with open_store(url) as store, pytest.raises(kind) as caught:
        publish(store, "a") if change else store.state()
    assert PASSWORD not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("kind", ["sentinels", "cluster"])
def test_passwords_and_certificates_are_checked(request, kind):
    url = request.getfixturevalue(kind).url
    with open_store(url) as store:
        publish(store, "a", THREE_CHUNKS)
        assert fetch(store, "a") == content("a", THREE_CHUNKS)
    assert "certificate verify failed" in failure_of(url.partition("ssl_ca_certs")[0], StoreUnreachableError)
    assert "denied access" in failure_of(url.replace(f":{PASSWORD}@", ":wrong@"), StoreUnreachableError)


def test_what_a_sentinel_lacks_is_named(sentinels):
    assert "sentinel_password" in failure_of(sentinels.url.replace(f"sentinel_password={PASSWORD}s", ""))
    assert "watches no service called typo" in failure_of(sentinels.url.replace("/ads?", "/typo?"))


def test_a_sentinel_or_a_node_that_is_taken_for_a_plain_redis_gets_the_right_url(sentinels, cluster, tls):
    address = sentinels.sentinel.address
    message = failure_of(f"rediss://:{PASSWORD}s@{address}?ssl_ca_certs={tls[0]}")
    assert message.endswith(f"rediss+sentinel://{address}/ads")
    for node in cluster.seed, cluster.primary:
        message = failure_of(f"rediss://:{PASSWORD}@{node.address}?ssl_ca_certs={tls[0]}", change=True)
        assert message.endswith(f"rediss+cluster://{node.address}")


def test_the_documented_permissions_are_enough_in_a_cluster(cluster):
    for node in cluster.nodes:
        node.client.execute_command(
            "ACL", "SETUSER", "server", "on", ">pw", "~{fmserve}:*", "+get", "+strlen", "+cluster|slots"
        )
    with open_store(cluster.url) as store, open_store(cluster.url.replace(f":{PASSWORD}@", "server:pw@")) as reader:
        publish(store, "b")
        assert reader.fingerprint(reader.state().live)


@pytest.mark.parametrize("old_primary", ["is gone", "is a replica", "is cut off from the sentinel"])
def test_a_stale_sentinel_is_passed_over(sentinels, tls, old_primary):
    with RedisServer(password=PASSWORD, tls=tls) as old:
        port = free_port() if old_primary == "is gone" else old.port
        watch = f"sentinel monitor ads 127.0.0.1 {port} 2\n"
        if old_primary == "is a replica":
            old.client.replicaof("127.0.0.1", free_port())
        elif old_primary == "is cut off from the sentinel":  # Which lacks its password.
            watch += "sentinel down-after-milliseconds ads 100\n"
        with RedisServer(password=f"{PASSWORD}s", sentinel_of=watch, tls=tls) as stale:
            if "down-after" in watch:
                wait_until(lambda: stale.client.sentinel_masters()["ads"]["is_sdown"], "it marks its primary down")
            with open_store(sentinels.url) as store:
                for version in "xy":
                    publish(store, version)
                with open_store(sentinels.url.replace("@", f"@{stale.address},")) as past_the_stale_one:
                    assert past_the_stale_one.rollback().version == "x"
                store.activate("x")


def test_an_isolated_node_is_passed_over(cluster, tls):
    options = "--cluster-enabled", "yes", "--cluster-port", free_port()
    with RedisServer(*options, password=PASSWORD, tls=tls) as isolated:
        # It claims the store's slot, and knows of no node that serves the others.
        isolated.client.execute_command("CLUSTER", "ADDSLOTS", key_slot(b"fmserve"))
        with open_store(cluster.url.replace("@", f"@{isolated.address},")) as store:
            assert publish(store, "x").live
