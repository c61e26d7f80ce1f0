"""What the prediction log costs a server, and what `join` needs for ten million impressions."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from fmserve.prediction_files import FINISHED, zstd
from loadtest.bench.report import Target, figure, ratios, spread, table, verdicts
from loadtest.bench.rig import Rig
from loadtest.bench.workloads import Workload
from loadtest.processes import FMSERVE_COMMAND, LoadTestError

SHARES = {"no log": 0.0, "a tenth": 0.1, "every auction": 1.0}
IMPRESSIONS, FILES = 10_000_000, 20
CLICK_EVERY = 25


def measure_logging(rig: Rig) -> Iterator[str]:
    bodies = [b'{"id":"auction-%d",%s' % (number, body[1:]) for number, body in enumerate(rig.auction.bodies)]
    workload = Workload("auction with an id", "/predict", bodies, rig.auction.answers)
    with ExitStack() as stack:
        servers = {}
        for name, share in SHARES.items():
            settings = {"FMSERVE_LOG_DIR": str(rig.folder / f"log-{share}"), "FMSERVE_LOG_SHARE": str(share)}
            servers[name] = stack.enter_context(rig.fmserve(**(settings if share else {})))
            rig.warm_up(servers[name], workload)
        rounds = rig.interleaved(servers, lambda name: rig.generators.flat_out(servers[name], workload, rig.seconds))
        dropped = sum(server.get("/model")["log"]["dropped"] for name, server in servers.items() if SHARES[name])
    rates = {name: [run.rate for run in runs] for name, runs in rounds.items()}
    rows = [[name, spread(rates[name]), spread(run.cpu_microseconds for run in rounds[name])] for name in rounds]
    yield table(["Logging", "Auctions a second", "CPU µs an auction"], rows)
    yield verdicts(
        [
            Target("logging every auction against none", ratios(rates["every auction"], rates["no log"]), "≥", 0.7),
            Target("logging a tenth against none", ratios(rates["a tenth"], rates["no log"]), "≥", 0.95),
            Target("records dropped", [dropped], "≤", 0, ""),
        ]
    )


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
