"""What the real servers that tests run have in common."""

import signal
import subprocess
import tempfile

from tests.support import free_port, wait_until


class ServerProcess:
    """A server with a folder and a free loopback port, which a test can stop, start again, freeze and thaw.

    A subclass has `start`, which calls `_run`, and `_is_ready`.
    """

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._process = None
        self.port = free_port()

    def _run(self, command, **options):
        self._process = subprocess.Popen(command, cwd=self._folder.name, stdout=subprocess.DEVNULL, **options)

        def is_ready():
            assert self._process.poll() is None, f"the server ended at once: {command}"
            return self._is_ready()

        wait_until(is_ready, f"{command[0]} is ready")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()
