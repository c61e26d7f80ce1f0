"""A real `fmserve serve` process on a free loopback port."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support import FMSERVE, free_port, wait_until

TOKEN = "a-token-for-tests"
ADMIN = {"Authorization": f"Bearer {TOKEN}"}


class Server:
    """Use it in a `with`, which waits until it is ready, or only live. `settings` become FMSERVE_* variables."""

    def __init__(self, store, *flags, ready=True, command=FMSERVE, **settings):
        self._folder = tempfile.TemporaryDirectory()
        self._probe = "/health/ready" if ready else "/health/live"
        self._log = Path(self._folder.name, "log")
        self.port = settings.pop("port", None) or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.cache_dir = Path(settings.pop("cache_dir", None) or Path(self._folder.name, "cache"))
        settings = {"admin_token": TOKEN, "drain_seconds": 0, "cache_dir": self.cache_dir, **settings}
        environment = os.environ | {f"FMSERVE_{name.upper()}": str(value) for name, value in settings.items()}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "serve", "--store", str(store), "--port", str(self.port), *map(str, flags)],
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self.get, self.post = self.client.get, self.client.post

    @property
    def log(self):
        return self._log.read_text()

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def answers(self, path):
        assert self.process.poll() is None, self.log
        try:
            return self.get(path).status_code == 200
        except httpx.TransportError:
            return False

    def predict(self, **body):
        reply = self.post("/predict", json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def reload(self):
        """The version that every worker now serves."""
        reply = self.post("/admin/reload", headers=ADMIN)
        assert reply.status_code == 200, reply.text
        return reply.json()["version"]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        lines = [line for line in self.get("/metrics").text.split("\n") if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def client_of_each_worker(self):
        return WorkerClients(self)

    def __enter__(self):
        try:
            wait_until(lambda: self.answers(self._probe), f"{self._probe} answers", seconds=180)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            print(self.log)
            self._folder.cleanup()


class WorkerClients(dict):
    """For each worker's process, a client whose one connection reaches that worker. Use it in a `with`."""

    def __init__(self, server):
        self._server = server
        self._count = server.get("/model").json()["workers"]["count"]

    def refresh(self):
        """Wait until there is one for every worker, replacements included."""
        wait_until(lambda: self._try_a_connection() or len(self) == self._count, "every worker is reached")

    def _try_a_connection(self):
        limits = httpx.Limits(keepalive_expiry=None)
        client = httpx.Client(base_url=self._server.url, timeout=60, limits=limits, trust_env=False, verify=False)
        with suppress(httpx.TransportError, psutil.Error):
            address = client.get("/health/live", timeout=1).extensions["network_stream"].get_extra_info("client_addr")
            for worker in self._server.workers:
                if worker not in self and address in [held.raddr for held in worker.net_connections("tcp")]:
                    self[worker] = client
                    return
        client.close()

    def __enter__(self):
        self.refresh()
        return self

    def __exit__(self, *_):
        for client in self.values():
            client.close()
