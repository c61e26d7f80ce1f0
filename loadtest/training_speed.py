"""How fast an epoch is beside xLearn's, and what `fmserve train` costs from scratch and warm. The clicks are made up.

python loadtest/training_speed.py epoch --xlearn PATH/TO/xlearn_train
python loadtest/training_speed.py warm
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fmserve.training.fit.data import Sample
from fmserve.training.fit.descent_run import DescentRun
from fmserve.training.options import TrainOptions
from fmserve.training.prepared_log import prepare_log

# As in Criteo's log: 39 fields, from a handful of values to millions, of which a few are common and most are rare.
FIELD_SIZES = np.geomspace(4, 10_000_000, 39).astype(int)
PLANTED_ROWS, PLANTED_K = 1 << 16, 4
CHUNK_ROWS = 100_000
EPOCHS = 5


def draw_chunks(row_count, seed=1):
    """Yield clicks [n] and values [39, n] from a planted factorization machine, which is the same for any seed."""
    random = np.random.default_rng(0)
    w, V = random.normal(0, 0.15, PLANTED_ROWS), random.normal(0, 0.1, (PLANTED_ROWS, PLANTED_K))
    random = np.random.default_rng(seed)
    for start in range(0, row_count, CHUNK_ROWS):
        count = min(CHUNK_ROWS, row_count - start)
        values = ((FIELD_SIZES[:, None] + 1) ** random.random((len(FIELD_SIZES), count))).astype(np.int64) - 1
        planted = (values * len(FIELD_SIZES) + np.arange(len(FIELD_SIZES))[:, None]) % PLANTED_ROWS
        vectors = V[planted]
        pairs = (np.square(vectors.sum(axis=0)) - np.square(vectors).sum(axis=0)).sum(axis=1) / 2
        yield random.random(count) < 1 / (1 + np.exp(2 - w[planted].sum(axis=0) - pairs)), values


def write_csv(path, row_count, seed):
    """Each value is written as nine digits, about as long as Criteo's hashes."""
    names = ["click", *(f"f{field}" for field in range(len(FIELD_SIZES)))]
    with pyarrow.csv.CSVWriter(path, pa.schema((name, pa.int64()) for name in names)) as writer:
        for clicks, values in draw_chunks(row_count, seed):
            writer.write(pa.table([clicks.astype(np.int64), *(values + 100_000_000)], names))


def write_libsvm(path, row_count):
    """Values are hashed into 2²⁰ features, and both trainers read this same file."""
    with path.open("w") as file:
        for clicks, values in draw_chunks(row_count):
            features = (values + 1_000_003 * np.arange(len(FIELD_SIZES))[:, None]) % (1 << 20)
            np.savetxt(file, np.vstack([clicks, features]).T, "%d" + " %d:1" * len(FIELD_SIZES))


def usage_of(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return usage


def xlearn_epoch_seconds(program, log, k):
    """The difference between a long run and a short one, which leaves out reading and starting."""

    def seconds(epochs):
        options = ["-s", 1, "-k", k, "-e", epochs, "-nthread", 1, "-m", "none", "-l", "log", "--dis-es", "--quiet"]
        environment = {"USER": "benchmark", **os.environ}  # xLearn aborts without that variable.
        usage = usage_of([program, log, *options], stdout=subprocess.DEVNULL, cwd=log.parent, env=environment)
        return usage.ru_utime + usage.ru_stime

    if not Path(f"{log}.bin").exists():
        seconds(1)  # Its first run also writes that cache.
    return (seconds(1 + EPOCHS) - seconds(1)) / EPOCHS


def our_epoch_seconds(dataset, k):
    """Shuffling and averaging the weights are included."""
    whole = Sample(np.arange(len(dataset.outcomes.clicks)), dataset.outcomes)
    fit = DescentRun(dataset.fit_data(whole), k, dataset.settings)
    fit.epoch()
    start = time.process_time()
    for _ in range(EPOCHS):
        fit.epoch()
    return (time.process_time() - start) / EPOCHS


def compare_epochs(folder, program, row_count):
    write_libsvm(log := folder / "clicks.libsvm", row_count)
    dataset = prepare_log(log, TrainOptions()).dataset
    print(f"CPU seconds an epoch on one thread, median of 3: {row_count:,} rows, {dataset.feature_count:,} features")
    for k in (4, 8, 16, 32):
        runs = [(our_epoch_seconds(dataset, k), xlearn_epoch_seconds(program, log, k)) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        print(f"k = {k:<2}  fmserve {ours:.2f}  xLearn {theirs:.2f}  {theirs / ours:.1f}× as fast", flush=True)


def cost_of_training(folder, name, row_count, seed, *options):
    """CPU seconds, and the peak of resident memory in GB."""
    write_csv(log := folder / "clicks.csv", row_count, seed)
    start = time.monotonic()
    usage = usage_of([sys.executable, "-m", "fmserve", "train", log, "-o", folder / f"{name}.fm", *options])
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    size = f"{row_count:,} rows of {len(FIELD_SIZES)} fields, {log.stat().st_size / 1e9:.1f} GB of CSV"
    took = f"{time.monotonic() - start:.0f} seconds, {seconds:.0f} of CPU"
    print(f"{name}: {size}: {took}, peak resident memory {peak:.2f} GB", flush=True)
    return seconds, peak


def compare_warm_start(folder, row_count):
    scratch_seconds, _ = cost_of_training(folder, "scratch", row_count, 1)
    seconds, peak = cost_of_training(folder, "warm", row_count // 10, 2, "--init", folder / "scratch.fm")
    for what, figure, goal in (("share of the CPU", seconds / scratch_seconds, 0.1), ("peak in GB", peak, 1.5)):
        print(f"the warm start's {what}: {figure:.3f}, goal at most {goal}: {'met' if figure <= goal else 'MISSED'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    epoch = commands.add_parser("epoch")
    epoch.add_argument("--xlearn", type=Path, required=True, help="xLearn's xlearn_train program")
    epoch.add_argument("--rows", type=int, default=1_000_000)
    warm = commands.add_parser("warm")
    warm.add_argument("--rows", type=int, default=10_000_000, help="from scratch; the warm start gets a tenth as many")
    warm.add_argument("--keep", type=Path, help="a folder in which to leave the two models and the last log")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.command == "epoch":
            compare_epochs(Path(folder), arguments.xlearn.resolve(), arguments.rows)
        else:
            compare_warm_start(arguments.keep or Path(folder), arguments.rows)


if __name__ == "__main__":
    main()
