"""Part of the section on the other paths: `score`, `evaluate`, `publish` and the first compile, on all cores."""

import compileall
import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import fmserve
from loadtest.bench.fields import hex_digits
from loadtest.bench.report import Comparison, Target, comparisons, verdicts
from loadtest.bench.rig import OUR_TOLERANCE, Result, Rig
from loadtest.bench.workloads import Floats, Market, Shape
from loadtest.processes import COMPILE_COMMAND, FMSERVE_COMMAND, ROOT, LoadTestError, output_of

LOG_ROWS = (10_000, 1_000_000)
CHECKED_ROWS = 10_000
SCORE_GOAL = 0.5  # Of release 0.2.0's time, for the larger log.
_RELEASE_COMMIT = "be47d54"
# A factorization machine is laid out alike in its format and in today's, so both read the one file.
_RUN_RELEASE = "import fmserve.models.container as files; files.NEWEST_FORMAT = 3; import fmserve.__main__"
PUBLISHED_FEATURES = {100_000: None, 2_670_000: 2.5}  # With the goal. The larger model has 320 MB.
COMPILE_GOAL_SECONDS = 25


def score_and_evaluate(rig: Rig) -> str:
    """Release 0.2.0 is taken from this repository's history, and runs on today's libraries."""
    archive = output_of(["git", "-C", ROOT, "archive", _RELEASE_COMMIT, "app"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(rig.folder / "release", filter="data")
    compileall.compile_dir(source := rig.folder / "release/app", quiet=1)
    programs = FMSERVE_COMMAND, ("env", f"PYTHONPATH={source}", sys.executable, "-c", _RUN_RELEASE)
    found = []
    for count in LOG_ROWS:
        logs, answers = _write_logs(rig, count)
        for kind, log in logs.items():
            once = partial(_score_once, rig, log, count, answers)
            if not found:  # Each compiles its kernels.
                list(map(once, programs))
            ours, theirs = (zip(*rounds, strict=True) for rounds in rig.interleaved(programs, once).values())
            goal = SCORE_GOAL if count == LOG_ROWS[-1] else None
            for name, *seconds in zip(("score", "evaluate"), ours, theirs, strict=True):
                found.append(Comparison(f"`{name}`, {count:,} rows of {kind}", seconds[0], seconds[1], goal))
    return comparisons("The whole command, s", "release 0.2.0", found)


def _write_logs(rig: Rig, count: int) -> tuple[dict[str, Path], Floats]:
    """The plain form's impressions in each format, and the right scores for the last rows."""
    market, rows = rig.market, rig.market.draw(slice(None), count)
    columns = {
        name: pa.array(hex_digits(own)).cast(pa.string()) for name, own in zip(market.fields, rows.T, strict=True)
    }
    log = pa.table({**columns, "click": np.random.default_rng(0).binomial(1, 0.04, count)})
    paths = {kind: rig.folder / f"log.{kind}" for kind in ("csv", "parquet")}
    pyarrow.csv.write_csv(log, paths["csv"], pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none"))
    pyarrow.parquet.write_table(log, paths["parquet"], row_group_size=2**17)
    return paths, 1 / (1 + np.exp(-market.w0 - market.side(rows[-CHECKED_ROWS:])[1]))


def _score_once(rig: Rig, log: Path, count: int, answers: Floats, program: Sequence[str]) -> tuple[float, float]:
    """The seconds of `score` and of `evaluate`."""
    command, files = [*rig.on_all_cores, *program], (rig.model_file(rig.market), log)
    score_seconds, lines = _timed(partial(output_of, [*command, "score", *files]))
    evaluate_seconds, report = _timed(partial(output_of, [*command, "evaluate", *files, "--json"]))
    p = np.loadtxt(io.BytesIO(lines))
    if len(p) != count or not np.allclose(p[-len(answers) :], answers, rtol=0, atol=OUR_TOLERANCE):
        raise LoadTestError(f"`score` gave wrong scores for {log.name}")
    if not np.isclose(json.loads(report)["predicted_rate"], p.mean()):
        raise LoadTestError(f"`evaluate` and `score` disagree on {log.name}")
    return score_seconds, evaluate_seconds


def publish(rig: Rig) -> str:
    found = []
    for features, goal in PUBLISHED_FEATURES.items():
        with tempfile.TemporaryDirectory(dir=rig.folder) as folder, rig.using_all_cores():
            store, copy = Path(folder, "store"), Path(folder, "copy")
            files = _new_versions(Market(Shape(features)), Path(folder, "new.fm"))
            fmserve.publish(next(files), store)
            rounds = []
            for _, path in zip(range(rig.rounds), files, strict=False):
                works = partial(fmserve.publish, path, store, keep=2), partial(_hash_and_copy, path, copy)
                rounds.append([_timed(work)[0] for work in works])
                copy.unlink()
            found.append(Comparison(f"{path.stat().st_size / 1e6:.0f} MB", *zip(*rounds, strict=True), goal))
    return comparisons("`publish` over a live model, from Python, s", "hashing and copying it", found)


def _new_versions(market: Market, path: Path) -> Iterator[Path]:
    """Each time, the file holds a model that no store has."""
    vocabulary, w0 = market.vocabulary(), market.w0
    while True:
        fmserve.Model.build(w0 := w0 + 0.001, market.w, market.V, vocabulary, copy=False).save(path)
        yield path


def _hash_and_copy(source: Path, target: Path) -> None:
    """To disk, as a store does."""
    with source.open("rb") as file, target.open("wb") as copy:
        hashlib.file_digest(file, "sha256")
        file.seek(0)
        shutil.copyfileobj(file, copy, 1 << 20)
        copy.flush()
        os.fsync(copy.fileno())


def first_compile(rig: Rig) -> str:
    """One run of each, since they are slow."""
    commands = {
        "every kernel is compiled": COMPILE_COMMAND,
        "a first `fmserve demo` has ended": (*FMSERVE_COMMAND, "demo", "--store", rig.folder / "demo-store"),
    }
    targets = []
    for what, command in commands.items():
        with tempfile.TemporaryDirectory(dir=rig.folder) as empty:
            seconds, _ = _timed(partial(output_of, [*rig.on_all_cores, *command], NUMBA_CACHE_DIR=empty))
        targets.append(Target(f"from an empty cache until {what}", [seconds], "≤", COMPILE_GOAL_SECONDS, " s"))
    return verdicts(targets)


def _timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.monotonic()
    result = work()
    return time.monotonic() - started, result
