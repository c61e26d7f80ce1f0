"""A real redis-server on a free loopback port, which a test can stop, start again, freeze and thaw."""

import signal
import socket
import subprocess
import tempfile

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import free_port, need_program, wait_until


class RedisServer:
    """Use it in a `with`. It saves nothing, so it comes back empty from a stop. `options` go to redis-server."""

    def __init__(self, *options, password=None):
        self._program = need_program("redis-server", "redis-server")
        self._options = [*map(str, options), *(["--requirepass", password] if password else [])]
        self._folder = tempfile.TemporaryDirectory()
        self._process = None
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 0))

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._options]
        self._process = subprocess.Popen(command, cwd=self._folder.name, stdout=subprocess.DEVNULL)
        wait_until(self._is_listening, "redis-server listens")

    def stop(self):
        self.client.close()
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _is_listening(self):
        assert self._process.poll() is None, f"redis-server ended at once: {self._process.args}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()
