"""Real groups of Redis servers on loopback, with passwords. Use each in a `with`; `client` is that of the primary."""

from contextlib import ExitStack

from redis.crc import key_slot

from tests.redis_server import RedisServer
from tests.support import free_port, wait_until

PASSWORD = "hunter2"
_REPLICATING = ["--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0]


def wait_for_replica(primary, replica):
    wait_until(lambda: replica.client.info().get("master_link_status") == "up", "the replica follows")
    wait_until(lambda: primary.client.info().get("slave0", {}).get("state") == "online", "the primary lists it")


class _Group:
    def __init__(self, tls=None):
        self._tls = tls
        self._scheme, self._tls_option = ("rediss", f"ssl_ca_certs={tls[0]}") if tls else ("redis", "")

    def _start(self, *options, password=PASSWORD, **more):
        return self._running.enter_context(RedisServer(*options, password=password, tls=self._tls, **more))

    @property
    def client(self):
        return self.primary.client

    def __enter__(self):
        with ExitStack() as self._running:
            self._form()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()


class SentinelGroup(_Group):
    """A primary, a replica and a sentinel with a password of its own. The URL first names a sentinel that is down."""

    def _form(self):
        self.primary = self._start(*_REPLICATING)
        self.replica = self._start(*_REPLICATING, "--replicaof", "127.0.0.1", self.primary.port)
        wait_for_replica(self.primary, self.replica)
        watch = f"sentinel monitor ads 127.0.0.1 {self.primary.port} 1\nsentinel auth-pass ads {PASSWORD}\n"
        self.sentinel = self._start(password=f"{PASSWORD}s", sentinel_of=watch)
        hosts = f"127.0.0.1:{free_port()},{self.sentinel.address}"
        self.url = f"{self._scheme}+sentinel://:{PASSWORD}@{hosts}/ads?sentinel_password={PASSWORD}s&{self._tls_option}"

    def kill_primary(self):
        """The failover follows by itself."""
        sentinel = self.sentinel.client
        wait_until(
            lambda: any(r.get("master-link-status") == "ok" for r in sentinel.sentinel_slaves("ads")), "it is known"
        )
        self.primary.stop()
        sentinel.execute_command("SENTINEL", "SET", "ads", "down-after-milliseconds", 1000, "failover-timeout", 5000)


class Cluster(_Group):
    """Three primaries, and a replica of the one that has the store. The URL names only one of the others."""

    def _form(self):
        bus_ports = [free_port() for _ in range(4)]
        self.nodes = [self._start(*_REPLICATING, "--cluster-enabled", "yes", "--cluster-port", p) for p in bus_ports]
        slots = [range(5461), range(5461, 10922), range(10922, 16384)]
        for epoch, (node, owned) in enumerate(zip(self.nodes, slots, strict=False), 1):
            node.client.execute_command("CLUSTER", "ADDSLOTS", *owned)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
            if key_slot(b"fmserve") in owned:
                self.primary = node
        for node in self.nodes:
            for other, bus_port in zip(self.nodes, bus_ports, strict=True):
                if other.port < node.port:
                    node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, bus_port)
        wait_until(lambda: all(b"cluster_state:ok" in self._ask(node, "INFO") for node in self.nodes), "it has formed")
        self.replica = self.nodes[3]
        self._ask(self.replica, "REPLICATE", self._ask(self.primary, "MYID"))
        wait_for_replica(self.primary, self.replica)
        self.seed = next(node for node in self.nodes if node is not self.primary)
        self.url = f"{self._scheme}+cluster://:{PASSWORD}@{self.seed.address}?{self._tls_option}"

    def kill_primary(self):
        """The failover follows by itself."""
        wait_until(lambda: all(b"slave" in self._ask(node, "NODES") for node in self.nodes), "all know the replica")
        self.primary.stop()
        for node in self.nodes:
            if node is not self.primary:
                node.client.config_set("cluster-node-timeout", 1000)

    def _ask(self, node, *words):
        return node.client.execute_command("CLUSTER", *words)
