"""How well `retrain` learns real logs that are replayed as a prediction log and a tracker's hourly files.

python loadtest/replay_quality.py FOLDER [kuairand] [frappe]

FOLDER holds kuairand/ and frappe/, each with a train.* and a test.* file. Each step of a log becomes an hour, and its
clicks come four minutes late on average, so that some land in the next hour's file.
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import fmserve
from fmserve.errors import IgnoredWarning
from fmserve.prediction_files import zstd

HOUR, START = 3600, 1_767_225_600
FILES_AN_HOUR, MEAN_DELAY_SECONDS = 12, 240
KUAIRAND_STEPS, KUAIRAND_GOAL = 14, 0.001
FRAPPE_STEPS, FRAPPE_GOAL = (4, 12), 0.02


class Replay:
    """A folder with what a server and a tracker would have written, and a store."""

    def __init__(self, folder, label, unit):
        self.store, self.log = folder / "store", folder / "log"
        self.events = {kind: folder / kind for kind in ("shown", "clicks")}
        self._label, self._unit, self._hours = label, unit, 0
        self._random, self._clicks_to_come = np.random.default_rng(0), []
        for path in (self.log, *self.events.values()):
            path.mkdir()

    def add_hour(self, table):
        start, self._hours = START + self._hours * HOUR, self._hours + 1
        lines, end = [], start + HOUR
        for number, row in enumerate(table.to_pylist()):
            request = {"id": f"{self._hours}-{number}", "time": round(start + HOUR * number / len(table), 3)}
            if row.pop(self._label):
                arrival = request["time"] + self._random.exponential(MEAN_DELAY_SECONDS)
                self._clicks_to_come.append((arrival, request["id"]))
            scores = [{"model": "default", "version": "replayed", "p_click": [0.5]}]
            lines.append(
                {"type": "prediction", **request, "unit": str(row[self._unit]), "features": row, "scores": scores}
            )
        for some in filter(None, cut(lines, FILES_AN_HOUR)):
            name = f"predictions-{datetime.fromtimestamp(some[0]['time'], UTC):%Y%m%dT%H%M%S.%fZ}-{'0' * 12}.jsonl.zst"
            (self.log / name).write_bytes(zstd.compress("".join(json.dumps(line) + "\n" for line in some).encode()))
        clicked = [request for arrival, request in sorted(self._clicks_to_come) if arrival < end]
        self._clicks_to_come = [click for click in self._clicks_to_come if click[0] >= end]
        for kind, ids in (("shown", [line["id"] for line in lines]), ("clicks", clicked)):
            path = self.events[kind] / f"{self._hours}.csv"
            path.write_text("\n".join(["id", *ids, ""]))
            os.utime(path, (end, end))

    def retrain(self):
        try:
            return fmserve.retrain(self.log, **self.events, store=self.store)
        except fmserve.NeedsPersonError as error:
            print(f"  after hour {self._hours}: {error}")
            return error.report


def cut(rows, count):
    return [rows[start:end] for start, end in pairwise(len(rows) * step // count for step in range(count + 1))]


def log_loss(model, table):
    return fmserve.evaluate(model, table)["log_loss"]


def verdict(is_met):
    return "met" if is_met else "MISSED"


def kuairand(folder, scratch):
    """Each hour is scored by the model that was live when it began. That has had the default wait of an hour."""
    train, test = (
        pyarrow.parquet.read_table(folder / f"{part}.parquet").drop_columns("time_ms") for part in ("train", "test")
    )
    clean = fmserve.train(train, "is_click", numeric=["video_duration"], list={"tag": ","})
    replay, steps, losses, learnt = Replay(scratch, "is_click", "user_id"), cut(test, KUAIRAND_STEPS), [], []
    fmserve.publish(clean, replay.store)
    for number, step in enumerate(steps):
        if number >= 2:
            clean = fmserve.train(steps[number - 2], init=clean, accept_shift=True)
            losses.append((log_loss(replay.store, step), log_loss(clean, step)))
        replay.add_hour(step)
        learnt.append(replay.retrain())
    ours, theirs = np.mean(losses, axis=0)
    impressions, clicks = (sum(report[key] for report in learnt) for key in ("impressions", "clicks"))
    true_clicks = test["is_click"][:impressions].to_numpy().sum()
    print(f"kuairand: retrain learnt {impressions:,} impressions with {clicks:,} clicks, of a true {true_clicks:,}")
    print(
        f"  mean log loss {ours:.4f}, against {theirs:.4f} for a chain on clean labels ({ours - theirs:+.4f}), "
        f"goal at most {KUAIRAND_GOAL:+}: {verdict(ours - theirs <= KUAIRAND_GOAL)}"
    )


def frappe(folder, scratch):
    train, test = (pyarrow.csv.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test"))
    once = log_loss(fmserve.train(train), test)
    print(f"frappe: test log loss {once:.4f} after one training")
    # Later traffic closes the last hour. It is too new to be learnt itself.
    later = pa.concat_tables([train.filter(train["label"].to_numpy() == 1)[:1]] * 60)
    for count in FRAPPE_STEPS:
        (scratch / str(count)).mkdir()
        replay, seconds = Replay(scratch / str(count), "label", "user"), 0.0
        for number, step in enumerate([*cut(train, count), later]):
            replay.add_hour(step)
            if number == 1:
                fmserve.join(replay.log, **replay.events, output=scratch / "first.parquet", label="label")
                fmserve.publish(fmserve.train(scratch / "first.parquet"), replay.store)
            elif number > 1:
                began = time.process_time()
                replay.retrain()
                seconds += time.process_time() - began
        excess = (loss := log_loss(replay.store, test)) / once - 1
        print(
            f"  through retrain in {count} steps: {loss:.4f} ({excess:+.2%}) in {seconds:.0f} CPU seconds, "
            f"goal at most {FRAPPE_GOAL:+.0%}: {verdict(excess <= FRAPPE_GOAL)}",
            flush=True,
        )


def main():
    replays = {"kuairand": kuairand, "frappe": frappe}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("logs", nargs="*", default=list(replays), metavar="LOG")
    arguments = parser.parse_args()
    if unknown := set(arguments.logs) - set(replays):
        parser.error(f"there is no replay of {', '.join(unknown)}")
    warnings.simplefilter("ignore", IgnoredWarning)
    for name in arguments.logs:
        with tempfile.TemporaryDirectory() as scratch:
            replays[name](arguments.folder / name, Path(scratch))


if __name__ == "__main__":
    main()
