"""What `join` needs for ten million impressions."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from fmserve.prediction_files import FINISHED, zstd
from loadtest.bench.report import Target, figure, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.processes import FMSERVE_COMMAND, LoadTestError

IMPRESSIONS, FILES = 10_000_000, 20
CLICK_EVERY = 25


def measure_join(rig: Rig) -> Iterator[str]:
    folder = rig.folder / "join"
    _write_log_and_outcomes(rig, folder)
    command = [*FMSERVE_COMMAND, "join", "log", "shown.parquet", "clicks.parquet", "-o", "joined.parquet"]
    started = time.monotonic()
    process = subprocess.Popen(command, cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.monotonic() - started
    if process.returncode or pyarrow.parquet.read_metadata(folder / "joined.parquet").num_rows != IMPRESSIONS:
        raise LoadTestError(f"join did not write {IMPRESSIONS:,} rows")
    yield table(
        ["Impressions", "Seconds", "CPU seconds"],
        [[f"{IMPRESSIONS:,}", figure(seconds), figure(usage.ru_utime + usage.ru_stime)]],
    )
    yield verdicts([Target("the peak memory of join", [usage.ru_maxrss * 1024 / 1e9], "<", 2, " GB")])


def _write_log_and_outcomes(rig: Rig, folder: Path) -> None:
    """Single impressions of 39 fields, from two workers at a time. Outcomes come in random order, and clicks apart."""
    (folder / "log").mkdir(parents=True)
    features = [bytes(msgspec.json.decode(body, type=dict[str, msgspec.Raw])["features"]) for body in rig.single.bodies]
    scores = b'[{"model":"default","version":"0123456789ab","p_click":[0.04]}]'
    line = b'{"type":"prediction","id":"auction-%d","time":%d,"scores":' + scores + b',"features":%s}\n'
    for number, pair in enumerate(np.arange(IMPRESSIONS).reshape(FILES // 2, -1, 2)):
        for worker, ids in enumerate(pair.T):
            with (folder / "log" / FINISHED.replace("*", f"{number:03}-{worker}")).open("wb") as file:
                for some in np.array_split(ids, len(ids) // 300):
                    lines = b"".join([line % (at, at // 1000, features[at % len(features)]) for at in some.tolist()])
                    file.write(zstd.compress(lines, -10))
    shown = np.random.default_rng(0).permutation(IMPRESSIONS)
    for name, numbers, click in (("shown", shown, 0), ("clicks", shown[::CLICK_EVERY], 1)):
        ids = pa.compute.binary_join_element_wise("auction", pa.array(numbers).cast(pa.string()), "-")
        outcomes = pa.table({"id": ids, "click": np.full(len(ids), click, np.int8)})
        pyarrow.parquet.write_table(outcomes, folder / f"{name}.parquet")
