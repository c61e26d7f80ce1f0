"""A real redis-server on a free loopback port, which a test can stop, start again, freeze and thaw."""

import socket
import subprocess
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.server_process import ServerProcess
from tests.support import need_program


def tls_files(folder):
    """A certificate for 127.0.0.1 that is its own authority, and its key."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_program("openssl", "openssl"), *request.split(), *names], check=True, capture_output=True)
    return certificate, key


class RedisServer(ServerProcess):
    """Use it in a `with`. It saves nothing, so it comes back empty from a stop. `options` go to redis-server.

    With `sentinel_of`, the lines that say what to watch, it is a sentinel. `tls` comes from `tls_files`.
    """

    def __init__(self, *options, password=None, sentinel_of=None, tls=None):
        self._program = need_program("redis-server", "redis-server")
        self._options = [*map(str, options), *(["--requirepass", password] if password else [])]
        super().__init__()
        self._configuration = []
        if sentinel_of:
            Path(self._folder.name, "sentinel.conf").write_text(sentinel_of)
            self._configuration = ["sentinel.conf", "--sentinel"]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{f':{password}@' if password else ''}{self.address}/0"
        self._ports, secure = ["--port", str(self.port)], {}
        if tls:
            certificate, key = map(str, tls)
            self._ports = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            self._ports += ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
            self._ports += ["--tls-replication", "yes", "--tls-cluster", "yes"]
            secure = {"ssl": True, "ssl_ca_certs": certificate}
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 0), **secure
        )

    def start(self):
        command = [self._program, *self._configuration, "--bind", "127.0.0.1", *self._ports]
        command += self._options if self._configuration else ["--save", "", *self._options]
        self._run(command)

    def stop(self):
        self.client.close()
        super().stop()

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
