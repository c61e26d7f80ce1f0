import asyncio
import json
import os
import resource
import signal
import stat
import threading
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pytest

import fmserve
from fmserve.features.text.pieces import join_pieces
from fmserve.models.scored import Scored
from fmserve.prediction_files import LAST_DELETION, zstd
from fmserve.server.http.protocols.predict_codec import PREDICT
from fmserve.serving.monitoring.counters import (
    LOG_FILES_DELETED,
    LOG_TOO_SLOW,
    LOG_WRITTEN,
    LOG_YOUNG_FILES_DELETED,
    Counters,
)
from fmserve.serving.prediction_log import folder as log_folder
from fmserve.serving.prediction_log import recorder as recording
from fmserve.serving.requests import PredictAnswer, Source, TrialSide
from fmserve.serving.settings import Settings
from tests import plain
from tests.minio_server import MinioServer
from tests.outcomes import job_of
from tests.prediction_logs import logged
from tests.servers import Server
from tests.support import run_fmserve, wait_until


def one_score(name="default", trial=None, catalog=None):
    ad_numbers = None if catalog is None else np.zeros(1, np.int32)
    scored = Scored(np.ones(1, np.int32), join_pieces([b""]), 0, {}, np.array([0.5]), ad_numbers)
    return PredictAnswer(Source(name, "v1", trial, catalog), scored)


def batch_of(body):
    return PREDICT.decode([job_of(json.dumps(body, indent=1).encode())], True)[0]


def record(folder, count, each=lambda recorder: None, **settings):
    """In this process, with 1 KB that does not compress in each record."""
    counters = Counters.unshared()

    async def record_all():
        recorder = recording.Recorder(folder, Settings(**settings), counters)
        for number in range(count):
            recorder(batch_of({"id": number, "features": {"noise": os.urandom(500).hex()}}), [0], [one_score()])
            await asyncio.sleep(each(recorder) or 0)
        recorder.close()

    asyncio.run(record_all())
    return counters.log


def test_a_share_of_the_ids_is_kept_and_a_larger_share_keeps_those_too():
    tenth, half = ({n for n in range(20_000) if recording.is_sampled(f"auction-{n}", share)} for share in (0.1, 0.5))
    assert (len(tenth), len(half)) == pytest.approx((2000, 10_000), abs=200)
    assert tenth < half


def test_files_are_private_rotated_by_size_and_bounded_in_total(tmp_path):
    counts = record(tmp_path / "log", 3000, log_max_mb=1)
    files = list((tmp_path / "log").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "log", *files)} == {0o700, 0o600}
    assert len(files) > 3 and 0.5e6 < sum(path.stat().st_size for path in files) <= 1e6
    assert counts[LOG_WRITTEN] == 3000 and counts[LOG_FILES_DELETED] > 0
    assert counts[LOG_YOUNG_FILES_DELETED] == counts[LOG_FILES_DELETED]
    deletion = json.loads((tmp_path / "log" / LAST_DELETION).read_text())
    assert deletion["until"] == pytest.approx(logged(tmp_path / "log")[0]["time"], abs=5)
    kept = sorted(int(line["id"]) for line in logged(tmp_path / "log"))
    assert kept == list(range(kept[0], 3000)), "the oldest go first"


def test_many_servers_that_share_a_folder_delete_nothing_while_it_has_room(tmp_path):
    record(tmp_path, 1)
    others = [log_folder.OpenFile(tmp_path) for _ in range(30)]
    assert record(tmp_path, 1)[LOG_FILES_DELETED] == 0
    for other in others:
        other.finish()
    assert len(logged(tmp_path)) == 2


def test_files_are_rotated_by_time(tmp_path):
    record(tmp_path, 3, lambda _: 0.5, log_file_seconds=0.1)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_stalled_disk_costs_records_and_never_makes_a_request_wait(tmp_path, monkeypatch):
    disk_is_back, append, seen = threading.Event(), log_folder.OpenFile.append, []
    monkeypatch.setattr(log_folder.OpenFile, "append", lambda *arguments: (disk_is_back.wait(60), append(*arguments)))
    monkeypatch.setattr(recording, "_MOST_WAITING_BYTES", 100_000)

    def mend_the_disk_at_the_end(_):
        seen.append(None)
        if len(seen) == 1000:
            disk_is_back.set()

    counts = record(tmp_path, 1000, mend_the_disk_at_the_end)
    assert counts[LOG_WRITTEN] == len(logged(tmp_path)) == 1000 - counts[LOG_TOO_SLOW] < 500


def test_a_killed_writers_whole_frames_are_kept(tmp_path):
    whole = zstd.compress(b'{"type": "prediction", "id": "1"}\n')
    (path := tmp_path / ".predictions-1.jsonl.zst.open").write_bytes(whole + whole[:-4])
    os.utime(path, (0, 0))
    living = log_folder.OpenFile(tmp_path)
    living.append(whole)
    for unfinished in tmp_path.iterdir():
        os.utime(unfinished, (0, 0))
    log_folder.finish_abandoned(tmp_path)
    assert [line["id"] for line in logged(tmp_path)] == ["1"]
    living.finish()
    assert len(logged(tmp_path)) == len(list(tmp_path.iterdir())) == 2


def test_a_folder_that_cannot_be_written_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    result = run_fmserve("serve", "--port", 0, "--log-dir", tmp_path / "file", check=False, cwd=tmp_path)
    assert (result.returncode, "cannot write the prediction log" in result.stderr) == (1, True)


def test_a_full_disk_a_killed_worker_and_sigterm(tmp_path):
    store, folder = tmp_path / "store", tmp_path / "log"
    fmserve.publish(plain.make_model(), store)
    with Server(store, "--log-dir", folder) as server:

        def count(result):
            return server.metric("fmserve_log_records_total", result=result)

        (worker,) = server.workers
        server.predict(features={"city": "no id"})
        assert server.post("/predict", json={"id": "refused", "features": {"price": "x"}}).status_code == 422
        server.predict(id="first", features={})
        wait_until(lambda: count("written") == 1, "a record is written")

        worker.rlimit(resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))
        server.predict(id="lost", features={"city": os.urandom(10_000).hex()})
        wait_until(lambda: count("failed") == 1, "the loss is counted")
        assert server.get("/model").json()["log"]["dropped"] == 1
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))

        wait_until(lambda: logged(folder), "the file that failed is finished")
        server.predict(id="killed", features={})
        wait_until(lambda: count("written") == 2, "the log goes on")
        worker.kill()
        wait_until(lambda: server.workers != [worker] and server.answers("/health/ready"), "it is replaced")
        server.predict(id="last", features={})
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    assert [line["id"] for line in logged(folder)] == ["first", "killed", "last"]
    assert not list(folder.glob(".*"))


def test_the_log_goes_to_s3_and_is_joined_from_there_and_an_outage_holds_up_no_request(tmp_path):
    fmserve.publish(plain.make_model(), tmp_path / "store")
    with MinioServer() as minio:
        log, events = minio.new_url(), minio.client(tracker := minio.new_url())
        with Server(tmp_path / "store", "--log-dir", log, log_file_seconds=0.1) as server:
            server.predict(id="first", features={})
            wait_until(lambda: minio.client(log).list().collect(), "a file is uploaded")
            minio.stop()
            server.predict(id="in the outage", features={})
            wait_until(lambda: server.metric("fmserve_log_upload_failures_total"), "the failure is counted")
            server.predict(id="still answered", features={})
            minio.start()
            server.predict(id="last", features={})
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(60) == 0
            assert not list(server.cache_dir.glob("log-*/*"))
        events.put("shown/1.csv", b"id\nfirst\nin the outage\nstill answered\nlast\n")
        events.put("clicks/1.csv", b"id\nlast\n")
        files = {"shown": f"{tracker}/shown", "clicks": f"{tracker}/clicks/*.csv", "output": tmp_path / "out.parquet"}
        report = fmserve.join(log, **files, wait=0, start=datetime.now(UTC) - timedelta(hours=1))
    assert (report.impressions, report.clicks) == (4, 1)


def test_models_that_are_served_with_different_catalogs_are_each_logged_with_their_own(tmp_path):
    catalogs = [fmserve.Catalog.of_records([{"ad": "a", "size": size}], "ad") for size in ("big", "small")]
    results = [
        one_score(name, catalog=catalog)
        for name, catalog in zip(("default", "cvr", "third"), [*catalogs, catalogs[0]], strict=True)
    ]

    async def record_one():
        recorder = recording.Recorder(tmp_path, Settings(), Counters.unshared())
        recorder(batch_of({"id": 1, "ads": ["a"]}), [0], results)
        recorder.close()

    asyncio.run(record_one())
    size_in = {line["catalog"]: line["fields"][0]["size"] for line in logged(tmp_path, "ads")}
    sizes = {scores["model"]: size_in[line["catalog"]] for line in logged(tmp_path) for scores in line["scores"]}
    assert sizes == {"default": "big", "cvr": "small", "third": "big"}


def test_a_request_that_chose_its_version_takes_no_part_in_a_trial(tmp_path):
    scores = one_score(trial=TrialSide("salt", True, 0.25))

    async def record_both():
        recorder = recording.Recorder(tmp_path, Settings(log_share=0.999), Counters.unshared())
        for version in (None, "v1"):
            recorder(
                msgspec.structs.replace(batch_of({"id": 1, "unit": "", "features": {}}), version=version), [0], [scores]
            )
        recorder.close()

    asyncio.run(record_both())
    dealt, chosen = logged(tmp_path)
    assert (dealt["scores"][0]["trial"], dealt["scores"][0]["share"]) == ("salt", 0.25)
    assert (dealt["log_share"], dealt["features"], dealt["candidates"], dealt["ads"]) == (0.999, {}, None, None)
    assert "trial" not in chosen["scores"][0] and "unit" not in dealt, "an empty unit is no unit"
