import os
import signal
import time

from fmserve.server.supervisor import pool
from fmserve.serving.monitoring.counters import create_shared_file
from fmserve.serving.monitoring.status import Status
from fmserve.serving.settings import Settings
from tests.support import wait_until


def test_a_worker_that_is_starting_may_be_silent_until_its_time_to_start_is_up(monkeypatch):
    monkeypatch.setattr(pool, "_SILENT_SECONDS", 0.01)
    monkeypatch.setattr(pool, "_RESTART_PAUSE_SECONDS", 1000)
    counters = create_shared_file(1)
    workers = pool.Pool(Settings(), Status(store=""), counters, None, lambda _: None)
    (worker,) = workers._workers.values()
    try:
        worker.process.send_signal(signal.SIGSTOP)
        until = time.monotonic() + 0.3
        while time.monotonic() < until:
            workers.watch(0.02)
        assert worker.process.poll() is None
        monkeypatch.setattr(pool, "_START_SECONDS", 0.01)
        wait_until(lambda: workers.watch(0.02) and not workers._workers, "it is killed")
    finally:
        workers.stop(drain=False)
        os.close(counters)
