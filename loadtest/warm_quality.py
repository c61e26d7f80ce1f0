"""How close four chained trainings, each with one more quarter of a real log, come to one training on it all.

python loadtest/warm_quality.py FOLDER

FOLDER holds avazu/, criteo/ and frappe/, each with a train.* and a test.* file.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

import fmserve
from fmserve.tables import open_table

CRITEO_COLUMNS = ["label", *(f"I{index}" for index in range(1, 14)), *(f"C{index}" for index in range(1, 27))]
NEW, GROWING = "each new quarter alone", "a growing window"
GOALS = {("avazu", NEW): 0.005, ("criteo", NEW): 0.01, ("frappe", GROWING): 0.02}


def read(folder, part):
    (path,) = folder.glob(f"{part}.*")
    table = open_table(path, CRITEO_COLUMNS if folder.name == "criteo" else None)
    return pa.concat_tables(pa.table({name: batch.column(name) for name in table.columns}) for batch in table.batches())


def compare(folder):
    log, test = read(folder, "train"), read(folder, "test")
    numeric = ["I*"] if folder.name == "criteo" else []
    once = fmserve.evaluate(fmserve.train(log, numeric=numeric), test)["log_loss"]
    print(f"{folder.name}: test log loss {once:.4f} after one training")
    for way in (NEW, GROWING):
        model = None
        for start, end in pairwise(len(log) * quarter // 4 for quarter in range(5)):
            model = fmserve.train(log[start if way == NEW else 0 : end], init=model, numeric=numeric)
        loss = fmserve.evaluate(model, test)["log_loss"]
        verdict = ""
        if goal := GOALS.get((folder.name, way)):
            verdict = f", goal at most {goal:+.1%}: {'met' if loss / once - 1 <= goal else 'MISSED'}"
        print(f"  {way}: {loss:.4f} ({loss / once - 1:+.2%}){verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name in ("avazu", "criteo", "frappe"):
        compare(folder / name)


if __name__ == "__main__":
    main()
