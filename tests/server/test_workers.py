import os
import re
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest

import fmserve
from tests import plain
from tests.server.wire import exchange, request
from tests.servers import ADMIN, Server
from tests.support import run_fmserve, wait_until

BODY = {"features": {"city": "unseen", "new": 1}, "candidates": [{"slot": 7}, {}]}


@pytest.fixture
def model_file(tmp_path):
    plain.make_model().save(tmp_path / "m.fm")
    return tmp_path / "m.fm"


def have_ended(processes):
    return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)


def ask_on_new_connections(server, count):
    for _ in range(count):
        with server.connect() as connection:
            assert exchange(connection, request(BODY))[0] == 200


def test_workers_share_the_weights_the_connections_and_the_metrics(tmp_path):
    fmserve.publish(plain.make_model(), tmp_path)
    with Server(tmp_path, "--workers", 2) as server, ExitStack() as stack:
        for _ in range(100):
            exchange(stack.enter_context(server.connect()), request(BODY))
        assert all(len(worker.net_connections("tcp")) > 25 for worker in server.workers)
        mapped = Counter(
            m.path for worker in server.workers for m in worker.memory_maps() if str(server.cache_dir) in m.path
        )
        assert list(mapped.values()) == [2]
        stack.close()

        dead, survivor = server.workers
        dead.kill()
        wait_until(lambda: "is replaced" in server.log, "the death is noticed")
        ask_on_new_connections(server, 25)
        wait_until(
            lambda: len(server.workers) == 2 and all(w.net_connections("tcp") for w in server.workers), "it is replaced"
        )
        survivor.kill()
        wait_until(lambda: server.log.count("is replaced") == 2, "the second death is noticed")
        ask_on_new_connections(server, 25)
        wait_until(
            lambda: server.answers("/metrics") and server.metric("fmserve_worker_restarts_total") == 2, "both count"
        )

        assert server.metric("fmserve_requests_total", route="/predict", status="200") == 150
        assert server.metric("fmserve_request_seconds_count", route="/predict") == 150
        assert server.metric("fmserve_ignored_requests_total") == 150
        assert server.metric("fmserve_batch_rows_sum") == server.metric("fmserve_p_click_count") == 300
        assert server.metric("fmserve_p_click_sum") == pytest.approx(150 * plain.make_model().predict(**BODY).sum())
        assert server.metric("fmserve_unseen_values_total", field="city") == 300
        assert server.metric("fmserve_missing_values_total", field="slot") == 150

        workers = server.workers
        server.process.kill()
        wait_until(lambda: have_ended(workers), "no orphan is left")


def test_a_frozen_worker_holds_up_no_rollback_and_is_replaced(tmp_path):
    good, bad = (plain.make_model(seed) for seed in range(2))
    fmserve.publish(good, tmp_path)
    with Server(tmp_path, "--workers", 2) as server, server.client_of_each_worker() as clients:
        frozen, working = clients
        frozen.suspend()
        clients.pop(frozen).close()

        def info():
            return clients[working].get("/model").json()

        fmserve.publish(bad, tmp_path)
        wait_until(lambda: info()["version"] == bad.version, "the working one swaps")
        assert info()["workers"] == {"count": 2, "serving": 1, "behind": 1}
        fmserve.rollback(tmp_path)
        wait_until(lambda: info()["version"] == good.version, "the working one rolls back")
        wait_until(lambda: [problem["kind"] for problem in info()["problems"]] == ["worker"], "/model says so")

        # Its replacement freezes too, while it starts.
        (second,) = wait_until(lambda: set(server.workers) - {frozen, working}, "it is replaced")
        wait_until(lambda: "fmserve.server.worker" in second.cmdline(), "the replacement runs")
        second.suspend()
        assert clients[working].post("/admin/reload", headers=ADMIN).json() == {"version": good.version}
        second.resume()
        clients.refresh()
        assert have_ended([frozen])
        assert {client.get("/model").json()["version"] for client in clients.values()} == {good.version}


def test_workers_can_share_one_socket_as_they_do_off_linux(model_file):
    script = "import fmserve.server.ports as p, fmserve.cli.main as m; p.WORKERS_SHARE_A_SOCKET = True; m.main()"
    with Server(model_file, "--workers", 2, command=[sys.executable, "-c", script]) as server:
        for stopped in server.workers:
            stopped.suspend()
            ask_on_new_connections(server, 10)
            stopped.resume()
        assert server.metric("fmserve_worker_restarts_total") == 0


def test_sigterm_drains(model_file):
    with Server(model_file, "--workers", 2, drain_seconds=3) as server, server.connect() as idle:
        exchange(idle, request(BODY))
        workers = server.workers
        server.process.terminate()
        wait_until(lambda: not server.answers("/health/ready"), "readiness fails")
        time.sleep(0.5)  # The other worker may take a moment longer.
        status, headers, _ = exchange(idle, request(BODY))
        assert (status, headers["connection"]) == (200, "close")
        ask_on_new_connections(server, 3)
        assert server.process.wait(30) == 0
        assert have_ended(workers)


def test_one_file_is_served_as_it_was_and_ctrl_c_is_clean(model_file):
    with Server(model_file, "--workers", 2, access_log=1) as server:
        before = server.predict(**BODY)
        model_file.write_bytes(b"")
        assert (server.reload(), server.predict(**BODY)) == (before["version"], before)
        assert server.post("/predict", json={}).status_code == 422

        refusal = run_fmserve("serve", "--port", server.port, "--cache-dir", server.cache_dir, check=False)
        assert (refusal.returncode, "Address already in use" in refusal.stderr) == (1, True)

        workers = server.workers
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(30) == 0
        assert have_ended(workers)
        assert "Traceback" not in server.log
        times = re.findall(r"/predict (\d+) ([\d.]+) ms", server.log)
        assert sorted((status, float(ms) > 0) for status, ms in times) == [("200", True)] * 2 + [("422", True)]
        assert server.log.count("/predict 200") == 2


def test_idle_connections_are_closed_only_after_the_idle_time(model_file):
    with Server(model_file, idle_seconds=3, request_seconds=0.2) as server, server.connect() as connection:
        exchange(connection, request(BODY))
        time.sleep(1)
        assert exchange(connection, request(BODY))[0] == 200
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workers", "0"], "FMSERVE_WORKERS"),
        (["--store", "absent.fm"], "absent.fm: No such file"),
        (["--store", __file__], "not an fmserve model"),
    ],
)
def test_a_server_that_cannot_start_says_why(tmp_path, flags, message):
    result = run_fmserve("serve", "--port", 0, "--cache-dir", tmp_path, *flags, check=False)
    assert (result.returncode, message in result.stderr) == (1, True)
