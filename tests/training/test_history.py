"""What a model records of its ancestors and of the rows that it has learnt."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from fmserve.models.model import Model
from fmserve.registry.selection import FileKey
from fmserve.server.worker.mapped_files import MappedFiles
from fmserve.tables import open_table
from fmserve.training.history import History
from fmserve.training.warm_start import row_ids
from fmserve.training.warm_start.learnt_rows import learnt_rows
from tests.training.clicks import model_of, planted_rows

ROWS = np.arange(1500)
TIMES = 1_800_000_000_000_000 + 700_001 * ROWS
LOG = pa.Table.from_pylist(planted_rows(1500))
JOINED = LOG.append_column("_id", [[f"r{row}" for row in ROWS]])
JOINED = JOINED.append_column("_time", pa.array(TIMES, pa.timestamp("us", "UTC")))


def learnt(model, log):
    return learnt_rows(model, open_table(log)).tolist()


def test_a_model_records_its_ancestors_its_click_rate_and_its_last_time(tmp_path):
    first = model_of(JOINED[:500], 0)
    second = model_of(JOINED[1000:], init=first)
    model_of(JOINED[500:1000], init=second).save(tmp_path / "third.fm")
    history = History.of(Model.load(tmp_path / "third.fm"))
    assert history.ancestors == [second.version, first.version]
    assert history.click_rate == pytest.approx(LOG["click"][500:1000].to_numpy().mean())
    assert history.last_time == TIMES[-1]
    assert History.of(Model.build(0, [1], [[1]], about={"click_rate": "high", "init": "zeros"})) == ([], None, None)


def test_rows_are_known_by_id_and_time_in_any_order_and_format(tmp_path):
    is_learnt = (ROWS % 3 > 0) & (ROWS < 1000)
    model = model_of(JOINED[:500].filter(is_learnt[:500]), 0)
    model = model_of(JOINED[500:].filter(is_learnt[500:]), init=model)
    order = np.random.default_rng(0).permutation(1500)
    pyarrow.csv.write_csv(JOINED.take(order), tmp_path / "log.csv")
    assert learnt(model, tmp_path / "log.csv") == is_learnt[order].tolist()
    assert not any(learnt(model, JOINED.drop_columns("_id").append_column("_id", [ROWS])))


def test_older_rows_are_known_by_their_time_and_a_stretch_that_was_left_out_is_not(monkeypatch):
    monkeypatch.setattr(row_ids, "_MOST_KEYS", 100)
    monkeypatch.setattr(row_ids, "_MOST_STRETCHES", 3)
    is_learnt = (ROWS < 300) | (ROWS >= 350) & (ROWS < 1400)
    model = model_of(JOINED[700:].filter(is_learnt[700:]), init=model_of(JOINED[:700].filter(is_learnt[:700]), 0))
    assert learnt(model, JOINED) == is_learnt.tolist()
    assert (len(model.training_arrays["learnt_keys"]), len(model.training_arrays["learnt_times"])) == (100, 3)


def test_logs_without_ids_are_known_by_their_fingerprints():
    model = model_of(LOG[800:1200], init=model_of(LOG[:500], 0))
    assert learnt(model, LOG[100:]) == ((ROWS < 500) | (ROWS >= 800) & (ROWS < 1200))[100:].tolist()
    assert not any(learnt(Model.build(0, [1], [[1]], ["ad=1"], about={"label": 5}), JOINED))


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux's /proc")
def test_a_worker_reads_a_models_weights_into_memory_and_not_its_training_arrays(tmp_path):
    w, path, mapped = np.ones(1 << 20), tmp_path / "model.fm", MappedFiles()
    Model.build(0, w, w[:, None], training_arrays={"evidence": np.ones(1 << 22)}).save(path)
    with path.open("rb") as file:
        mapped.add(FileKey("version"), file)
    resident = re.search(rf"{re.escape(str(path))}\n.*?Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.DOTALL)
    assert 8 <= int(resident[1]) / 1024 < 16, "8 MiB of weights, and 32 for training"
