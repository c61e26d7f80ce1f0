"""The prediction log as another tool would read and write it."""

import itertools
import json
import os
import secrets
from datetime import UTC, datetime

from fmserve.prediction_files import zstd


def logged(folder, kind="prediction"):
    """The lines of the finished files."""
    texts = [zstd.decompress(path.read_bytes()) for path in sorted(folder.glob("predictions-*"))]
    return [line for text in texts for line in map(json.loads, text.splitlines()) if line["type"] == kind]


def prediction(request_id, p_click=(0.5,), time=1.0, version="v1", model="default", trial=None, **keys):
    scores = {"model": model, "version": version, "p_click": p_click, **(trial or {})}
    return {"type": "prediction", "id": request_id, "time": time, "scores": [scores], **keys}


def write_log(folder, lines, name="predictions-1.jsonl.zst"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(zstd.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))
    return folder / name


def write_predictions(folder, lines, file_seconds=300):
    """Write predictions, which are in order of time, to files that are named as a server names them."""
    for _, group in itertools.groupby(lines, lambda line: line["time"] // file_seconds):
        some = list(group)
        began = datetime.fromtimestamp(some[0]["time"], UTC)
        path = write_log(folder, some, f"predictions-{began:%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(6)}.jsonl.zst")
        os.utime(path, (some[-1]["time"],) * 2)


def write_events(path, events, changed_at=None):
    """Write a tracker's file of (id, candidate) pairs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("id,candidate\n" + "".join(f"{request},{candidate}\n" for request, candidate in events))
    if changed_at is not None:
        os.utime(path, (changed_at, changed_at))
    return path
