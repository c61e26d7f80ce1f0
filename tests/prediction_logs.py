"""The prediction log as another tool would read and write it."""

import json

from fmserve.prediction_files import zstd


def logged(folder, kind="prediction"):
    """The lines of the finished files."""
    texts = [zstd.decompress(path.read_bytes()) for path in sorted(folder.glob("predictions-*"))]
    return [line for text in texts for line in map(json.loads, text.splitlines()) if line["type"] == kind]


def prediction(request_id, p_click=(0.5,), time=1.0, version="v1", model="default", trial=None, **keys):
    scores = {"model": model, "version": version, "p_click": p_click, **(trial or {})}
    return {"type": "prediction", "id": request_id, "time": time, "scores": [scores], **keys}


def write_log(folder, lines, name="predictions-1.jsonl.zst"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(zstd.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))
    return folder / name
