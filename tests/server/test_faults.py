"""Whatever befalls the store, the old model keeps serving, the server says why, and it catches up unaided."""

import io
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import fmserve
from fmserve.models.container import pack, read_facts
from fmserve.store import open_store
from tests import plain
from tests.server.load import CANDIDATES, FEATURES, Load, ask_auction
from tests.server.stores import bytes_of
from tests.servers import ADMIN, TOKEN, Server
from tests.support import wait_until

KILLED_PUBLISHER = """
import io, os, sys
from fmserve.store import open_store
die_half_way = lambda done, total: done < total / 2 or os._exit(9)
open_store(sys.argv[1]).publish(io.BytesIO(bytes(1 << 24)), "dead", progress=die_half_way)
"""


class Watched:
    """A server of two workers under checked load, and a supply of new models for it."""

    def __init__(self, server, store, models):
        self.server, self.store, self.serving, self.spare = server, store, models[0], iter(models[1:])

    def problems(self):
        return {problem["kind"]: problem["message"] for problem in self.server.get("/model").json()["problems"]}

    def reports(self, kind, words):
        wait_until(lambda: words in self.problems().get(kind, ""), f"/model reports {words!r}")
        assert self.server.metric("fmserve_problem", kind=kind) == 1
        assert self.server.answers("/health/ready")
        assert self.server.predict(features=FEATURES)["version"] == self.serving.version
        refusal = self.server.post("/admin/reload", headers=ADMIN)
        assert refusal.status_code == (409 if kind == "model" else 503)
        assert f"Still serving {self.serving.version}" in refusal.text

    def catches_up(self, model):
        self.serving = model
        wait_until(
            lambda: self.server.get("/model").json()["version"] == model.version and not self.problems(),
            "it catches up",
        )

    def is_mended_by(self, model):
        fmserve.publish(model, self.store)
        self.catches_up(model)


@contextmanager
def watching(store):
    models = [plain.make_model(seed, k=10_000, scale=0.005) for seed in range(8)]  # Three of Redis's chunks each.
    fmserve.publish(models[0], store)
    expected = {model.version: model.predict(FEATURES, CANDIDATES).tolist() for model in models}
    with Server(store, "--workers", 2) as server:
        with Load(server, ask_auction(expected), clients=2):
            yield Watched(server, store, models)
        shown = server.log + server.get("/model").text + server.get("/metrics").text
        assert not any(word in shown for word in ("hunter2", TOKEN, "ERROR"))


def flipped(data):
    return data[:-9000] + bytes([data[-9000] ^ 1]) + data[-8999:]


def with_nan(model):
    arrays = {**model.container.arrays, "w": np.full_like(model.w, np.nan)}
    return bytes_of(pack("model", read_facts(model.container.facts, dict), arrays))


def test_bad_files_a_killed_publisher_and_a_full_disk(store):
    with watching(store) as watched, open_store(store) as section:
        model = next(watched.spare)
        good = bytes_of(model.container)
        bad_files = {"truncated": good[:-100], "checksum": flipped(good), "NaN": with_nan(model), "holds version": good}
        for number, (words, data) in enumerate(bad_files.items()):
            section.publish(io.BytesIO(data), f"bad{number}", negative_rate=1.0)
            watched.reports("model", words)
        assert watched.server.metric("fmserve_reloads_total", result="refused") == 4
        watched.is_mended_by(model)

        assert subprocess.run([sys.executable, "-c", KILLED_PUBLISHER, store], timeout=60).returncode == 9
        assert watched.server.reload() == model.version

        # To a writer, a limit on the size of its files is a full disk.
        supervisor = psutil.Process(watched.server.process.pid)
        limits = supervisor.rlimit(psutil.RLIMIT_FSIZE)
        supervisor.rlimit(psutil.RLIMIT_FSIZE, (500_000, limits[1]))
        fmserve.publish(model := next(watched.spare), store)
        watched.reports("model", f"cannot copy model {model.version}")
        supervisor.rlimit(psutil.RLIMIT_FSIZE, limits)
        watched.catches_up(model)
        assert not list(watched.server.cache_dir.rglob("*.partial"))


def test_the_live_file_is_overwritten_or_deleted_in_place(tmp_path):
    def overwrite(path):
        with path.open("r+b") as file:
            file.write(flipped(path.read_bytes()))

    with watching(str(tmp_path)) as watched:
        for damage, words in (
            (overwrite, "digest"),
            (lambda path: path.write_bytes(b"x"), "bytes"),
            (Path.unlink, "missing"),
        ):
            (live,) = tmp_path.rglob(f"*{watched.serving.version}*")
            live.chmod(0o644)
            damage(live)
            watched.reports("model", words)
            watched.is_mended_by(watched.serving)


def test_redis_evicts_freezes_is_flushed_and_restarts_empty(redis_server):
    with watching(redis_server.url) as watched:
        supervisor = psutil.Process(watched.server.process.pid)
        before = set(redis_server.client.keys())
        supervisor.suspend()
        try:
            fmserve.publish(model := next(watched.spare), redis_server.url)
            redis_server.client.delete(
                max(set(redis_server.client.keys()) - before, key=redis_server.client.memory_usage)
            )
        finally:
            supervisor.resume()
        watched.reports("model", "chunk")
        watched.is_mended_by(model)

        redis_server.freeze()
        watched.reports("unreachable", "127.0.0.1")
        assert watched.server.metric("fmserve_store_up") == 0
        redis_server.thaw()
        watched.catches_up(model)

        redis_server.client.flushall()
        watched.reports("empty", "no live model")
        watched.is_mended_by(next(watched.spare))

        redis_server.stop()
        watched.reports("unreachable", "127.0.0.1")
        redis_server.start()
        watched.reports("empty", "no live model")
        watched.is_mended_by(next(watched.spare))


def test_a_start_while_redis_is_down(redis_server, tmp_path):
    model, catalog = plain.make_model(), fmserve.Catalog.of_records([{"id": "a", "slot": 7}], "id")
    redis_server.stop()
    with Server(redis_server.url, ready=False, cache_dir=tmp_path) as server:
        for reply in (
            server.get("/health/ready"),
            server.get("/model"),
            server.post("/predict", json={"features": {}}),
        ):
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        redis_server.start()
        fmserve.publish_catalog(catalog, redis_server.url)
        fmserve.publish(model, redis_server.url)
        wait_until(lambda: server.answers("/health/ready"), "it becomes ready")
    redis_server.stop()

    with Server(redis_server.url, cache_dir=tmp_path) as server:
        assert server.predict(ads=["a"]) == {
            "version": model.version,
            "p_click": [pytest.approx(plain.score(model, {"slot": 7}))],
        }
        assert not server.get("/model").json()["store"]["reachable"]
        assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))
    with Server(redis_server.url + "?prefix=another", ready=False, cache_dir=tmp_path) as server:
        wait_until(lambda: "127.0.0.1" in server.get("/health/ready").text, "another store's server has nothing")
        assert server.get("/health/ready").status_code == 503
