"""Imports a model with millions of names, then serves it: python -m loadtest.large_model [--entries N] [--libfm]

Runs on Linux, and exits with 1 if the server misses a target. The default size needs about 3 GB in TMPDIR.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from loadtest.processes import FMSERVE_COMMAND, LoadTestError, Server, exit_with, positive, running_fmserve

K = 16
W0 = -2.0
FIELDS = 20
READY_SECONDS = 15
MB = 1e6
_ROWS_AT_ONCE = 100_000


def weights_from(start: int, entries: int) -> NDArray[np.float32]:
    """One block of rows, each w and then the factors. A block can be drawn again alone, to check a score."""
    shape = (min(_ROWS_AT_ONCE, entries - start), 1 + K)
    return 0.1 * np.random.default_rng(start).standard_normal(shape, np.float32)


def name_of(row: int) -> str:
    """A field and a distinct value of eight hex digits, as in public click logs."""
    return f"field{row % FIELDS}={row * 2654435761 % (1 << 32):08x}"


def write_inputs(weights: Path, vocabulary: Path, entries: int, as_libfm: bool) -> None:
    with vocabulary.open("w") as file:
        file.writelines(f"{name_of(row)}\t{row}\n" for row in range(entries))
    table = np.concatenate([weights_from(start, entries) for start in range(0, entries, _ROWS_AT_ONCE)])
    if not as_libfm:
        np.savez(weights, w0=W0, w=table[:, 0], V=table[:, 1:])
        return
    with weights.open("w") as file:
        np.savetxt(file, table[:, 0], "%g", header=f"#global bias W0\n{W0}\n#unary interactions Wj", comments="")
        np.savetxt(file, table[:, 1:], "%g", header="#pairwise interactions Vj,f", comments="")


def measure_import(arguments: list[str | Path]) -> None:
    began = time.monotonic()
    with subprocess.Popen([*FMSERVE_COMMAND, "import", *arguments]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise LoadTestError("the import failed")
    print(
        f"import: {time.monotonic() - began:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"peak RSS {usage.ru_maxrss * 1024 / MB:,.0f} MB"
    )


def check_a_score(server: Server, entries: int) -> None:
    rows = np.random.default_rng(0).integers(entries, size=FIELDS).tolist()
    table = np.array([weights_from(row - row % _ROWS_AT_ONCE, entries)[row % _ROWS_AT_ONCE] for row in rows], float)
    w, V = table[:, 0], table[:, 1:]
    expected = 1 / (1 + np.exp(-(W0 + w.sum() + np.triu(V @ V.T, 1).sum())))
    (served,) = server.post("/predict", json.dumps({"features": [[name_of(row), 1] for row in rows]}).encode())[
        "p_click"
    ]
    if abs(served - expected) > 1e-5:
        raise LoadTestError(f"the server scored {served}, and the weights give {expected}")


def measure_serving(model: Path, entries: int) -> bool:
    began = time.monotonic()
    with running_fmserve(model) as server:
        seconds = time.monotonic() - began
        check_a_score(server, entries)
        memory = [process.memory_full_info() for process in (server.process, *server.process.children(recursive=True))]
    rss, pss = sum(used.rss for used in memory), sum(used.pss for used in memory)
    limit = 1.3 * model.stat().st_size + 300 * MB
    print(f"ready:  {seconds:.1f} s (target {READY_SECONDS} s)")
    print(f"memory: RSS {rss / MB:,.0f} MB, PSS {pss / MB:,.0f} MB, workers included (target {limit / MB:,.0f} MB)")
    return bool(seconds <= READY_SECONDS and rss <= limit)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=positive, default=10_000_000, help="names, and rows of V")
    parser.add_argument("--libfm", action="store_true", help="import libFM's text in place of an npz")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fmserve-large-") as folder:
        weights = Path(folder, "weights.txt" if options.libfm else "weights.npz")
        vocabulary, model = Path(folder, "vocabulary.tsv"), Path(folder, "large.fm")
        print(f"Making {options.entries:,} entries with k = {K}", flush=True)
        # In a process of its own, because a child's peak RSS starts from that of its parent.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs, weights, vocabulary, options.entries, options.libfm).result()
        source = ["libfm" if options.libfm else "npz", str(weights), "--link", "logistic"]
        measure_import([*source, "--vocabulary", vocabulary, "-o", model])
        print(
            "files: ",
            ", ".join(f"{path.name} {path.stat().st_size / MB:,.0f} MB" for path in (weights, vocabulary, model)),
        )
        return measure_serving(model, options.entries)


if __name__ == "__main__":
    exit_with(main)
