"""`join` beside one plain DuckDB query over the same files, and its memory for ten million impressions."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from fmserve.prediction_files import FINISHED, zstd
from loadtest.bench.forms import AUCTION, FORMS, SINGLE
from loadtest.bench.report import Target, figure, ratios, spread, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.processes import FMSERVE_COMMAND, LoadTestError

FILES, CLICK_EVERY, FRAME_BYTES = 20, 25, 256 << 10
JOIN = "join log --shown shown.parquet --clicks clicks.parquet --wait 0 -o joined.parquet"
# It neither sorts its rows, nor looks for retries, nor gives figures, and it guesses each field's type from a sample.
PLAIN_QUERY = """
SET enable_progress_bar = false;
COPY (
    SELECT id AS _id, to_timestamp(time) AS _time, scores[1].version AS _version,
        scores[1].p_click[candidate + 1] AS _p_click, id IN (SELECT id FROM 'clicks.parquet') AS click, {fields}
    FROM read_json('log/*.jsonl.zst', format = 'newline_delimited', map_inference_threshold = -1)
    JOIN 'shown.parquet' USING (id)
) TO 'joined.parquet' (COMPRESSION zstd)
"""


class Log(NamedTuple):
    form: str
    request: str
    requests: int  # Each shows one ad.

    @property
    def title(self) -> str:
        return f"{self.requests:,} {self.form} {'auctions' if self.request == AUCTION else 'single impressions'}"


TIMED = (Log("typical", SINGLE, 1_000_000), Log("nested", SINGLE, 300_000), Log("typical", AUCTION, 50_000))
LARGE = Log("plain", SINGLE, 10_000_000)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def measure_join(rig: Rig) -> Iterator[str]:
    rows, targets = [], []
    for log in TIMED:
        runs = _compare(rig, log)
        rows += [
            [log.title, name, *(spread(column) for column in zip(*rounds, strict=True))]
            for name, rounds in runs.items()
        ]
        ours, theirs = ([run.seconds for run in rounds] for rounds in runs.values())
        targets.append(Target(f"the time of join against the query's, on {log.title}", ratios(ours, theirs), "≤", 2))
    large = _run(rig, LARGE, write_files(rig, LARGE), [*FMSERVE_COMMAND, *JOIN.split()])
    rows.append([LARGE.title, "join", *map(figure, large)])
    targets.append(Target(f"the peak memory of join, on {LARGE.title}", [large.gigabytes], "<", 2, " GB"))
    yield table(["Log", "Program", "Seconds", "CPU seconds", "GB"], rows)
    yield verdicts(targets)


def _compare(rig: Rig, log: Log) -> dict[str, list[Run]]:
    parts = ["features", "candidates[candidate + 1]"][: 1 + (log.request == AUCTION)]
    query = PLAIN_QUERY.format(fields=", ".join(f"unnest({part}, max_depth := 16)" for part in parts))
    folder = write_files(rig, log)
    commands = {
        "join": [*FMSERVE_COMMAND, *JOIN.split()],
        "DuckDB": [sys.executable, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", query],
    }
    return rig.interleaved(commands, lambda name: _run(rig, log, folder, commands[name]))


def _run(rig: Rig, log: Log, folder: Path, command: Sequence[str]) -> Run:
    started = time.monotonic()
    process = subprocess.Popen([*rig.on_all_cores, *command], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode or pyarrow.parquet.read_metadata(folder / "joined.parquet").num_rows != log.requests:
        raise LoadTestError(f"{command[:4]} did not write {log.requests:,} rows")
    (folder / "joined.parquet").unlink()
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def write_files(rig: Rig, log: Log) -> Path:
    """A log from two workers at a time, with one field that never repeats. The events come in random order."""
    folder = rig.folder / log.title
    (folder / "log").mkdir(parents=True)
    bodies = [
        msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        for body in rig.workload(FORMS[log.form], log.request).bodies
    ]
    rows = len(msgspec.json.decode(bodies[0].get("candidates", b"[0]")))
    scores = msgspec.json.encode(np.random.default_rng(0).uniform(0.01, 0.1, rows).tolist())
    line = b'{"type":"prediction","id":"auction-%d","time":%.6f,"unit":"user-%d","scores":[{"model":"default",'
    line += b'"version":"0123456789ab","p_click":' + scores + b'}],"features":{"session":"%x",%s,"candidates":%s}\n'
    sent = [(bytes(body["features"])[1:], bytes(body.get("candidates", b"null"))) for body in bodies]
    lines_a_frame = FRAME_BYTES // (len(line) + sum(map(len, sent[0]))) + 1
    for number, pair in enumerate(np.arange(log.requests).reshape(FILES // 2, -1, 2)):
        for worker, ids in enumerate(pair.T):
            with (folder / "log" / FINISHED.replace("*", f"{number:03}-{worker}")).open("wb") as file:
                for some in np.array_split(ids, len(ids) // lines_a_frame):
                    lines = (
                        line % (n, 1.8e9 + n / 1000, n // 7, n * 0x9E3779B1, *sent[n % len(sent)])
                        for n in some.tolist()
                    )
                    file.write(zstd.compress(b"".join(lines), -10))
    shown = np.random.default_rng(0).permutation(log.requests)
    # A click on the last request closes them all.
    for name, numbers in (("shown", shown), ("clicks", np.append(shown[::CLICK_EVERY], log.requests - 1))):
        ids = pa.compute.binary_join_element_wise("auction", pa.array(numbers).cast(pa.string()), "-")
        pyarrow.parquet.write_table(pa.table({"id": ids, "candidate": numbers % rows}), folder / f"{name}.parquet")
    return folder
