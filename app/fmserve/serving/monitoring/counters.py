"""Counters in memory that all of a server's processes share.

Each thread that counts has a row of its own, so counting needs no lock, and a scrape adds the rows up. A worker's
replacement goes on in the same rows, so nothing is lost or counted twice.
"""

import mmap
import os
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.features.tally import SCORE_EDGES, Tally
from fmserve.kernels.compiling import read_only
from fmserve.models.scored import Scored
from fmserve.ranking.ranker import Ranking
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.status import ScoreTotal
from fmserve.store import MAX_MODELS

SCORING_ROUTES = ("/predict", "/rank", "/v2/models/{model}/infer", "/v2/models/{model}/versions/{version}/infer")
ROUTES = (*SCORING_ROUTES, "/explain", "/embed", "/similar", "/admin/reload", "other")
OTHER_ROUTE = len(ROUTES) - 1
STATUSES = (200, 304, 307, 400, 401, 403, 404, 405, 408, 409, 413, 415, 422, 431, 500, 501, 503)
SHED_REASONS = ("overload", "deadline", "memory")
OVERLOAD, DEADLINE, MEMORY = range(3)
# What became of the prediction log's records, and then of its files. No two threads add to the same one.
LOG_RESULTS = ("written", "too_slow", "failed")
LOG_WRITTEN, LOG_TOO_SLOW, LOG_FAILED, LOG_FILES_DELETED, LOG_YOUNG_FILES_DELETED, LOG_UPLOAD_FAILURES = range(6)
_MILLISECONDS_EDGES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2, 3, 5, 10, 20, 50, 100, 250, 1000)
SECONDS_EDGES = tuple(round(edge / 1000, 6) for edge in _MILLISECONDS_EDGES)
BATCH_EDGES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096)
METERED_FIELDS = 256  # Of each model.
DEPLOYMENT_SLOTS = 2 * MAX_MODELS  # Each may be on trial.
FIELD_SLOTS = DEPLOYMENT_SLOTS * METERED_FIELDS

# A histogram is a count for each edge, one for what lies past the last, and the sum.
ROW = np.dtype(
    [
        ("requests", "f8", (len(ROUTES), len(STATUSES))),
        ("seconds", "f8", (len(ROUTES), len(SECONDS_EDGES) + 2)),
        ("batch_rows", "f8", len(BATCH_EDGES) + 2),
        ("batch_requests", "f8", len(BATCH_EDGES) + 2),
        ("scores", "f8", (DEPLOYMENT_SLOTS, len(SCORE_EDGES) + 2)),
        ("values", "f8", (FIELD_SLOTS, 2)),
        ("shed", "f8", len(SHED_REASONS)),
        ("ignored", "f8", DEPLOYMENT_SLOTS),
        ("unknown_ads", "f8", DEPLOYMENT_SLOTS),
        ("starts", "f8", 1),
        ("connection_cap_reached", "f8", 1),
        ("log", "f8", LOG_UPLOAD_FAILURES + 1),
    ]
)
_ROWS_A_WORKER = 2  # Its event loop, and its thread for large requests.
_STATUS_INDEX = {status: index for index, status in enumerate(STATUSES)}


def create_shared_file(workers: int) -> int:
    """A descriptor of zeroed memory for `SharedCounters`."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("fmserve-counters")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, workers * _ROWS_A_WORKER * ROW.itemsize)
    return descriptor


class Counters:
    """One thread's row, and its Observer. Memory views are used because Python adds to one faster than to an array."""

    def __init__(self, row: np.void) -> None:
        self._row = row
        self._requests = [counts.data for counts in row["requests"]]
        self._seconds = [counts.data for counts in row["seconds"]]
        self._batch_rows, self._batch_requests = row["batch_rows"].data, row["batch_requests"].data
        self._ignored, self._unknown_ads = row["ignored"].data, row["unknown_ads"].data
        self.shed, self.starts, self.log = row["shed"].data, row["starts"].data, row["log"].data
        self.connection_cap_reached = row["connection_cap_reached"].data

    @classmethod
    def unshared(cls) -> Self:
        return cls(np.zeros(1, ROW)[0])

    def tally(self, deployment: Deployment) -> Tally:
        field_slots = read_only(np.array(deployment.field_slots), np.int32)
        return Tally(self._row["scores"][deployment.slot], self._row["values"], field_slots)

    def count_request(self, route: int, status: int, seconds: float, count: int = 1) -> None:
        self._requests[route][_STATUS_INDEX[status]] += count
        if status == 200:
            _observe(self._seconds[route], SECONDS_EDGES, seconds, count)

    def predicted(self, deployment: Deployment, scored: Scored) -> None:
        self._ignored[deployment.slot] += scored.ignoring
        self._unknown_ads[deployment.slot] += scored.unknown_ad_count
        _observe(self._batch_requests, BATCH_EDGES, len(scored.rows))
        _observe(self._batch_rows, BATCH_EDGES, len(scored.p))

    def ranked(self, deployment: Deployment, ranking: Ranking) -> None:
        self._ignored[deployment.slot] += bool(ranking.ignored)


def _observe(histogram: "memoryview[Any]", edges: Sequence[float], value: float, times: int = 1) -> None:
    histogram[bisect_left(edges, value)] += times
    histogram[-1] += value * times


class SharedCounters:
    def __init__(self, descriptor: int, slot: int) -> None:
        self._rows = np.frombuffer(mmap.mmap(descriptor, 0), ROW)
        self.on_loop, self.on_background_thread = (
            Counters(self._rows[_ROWS_A_WORKER * slot + row]) for row in range(_ROWS_A_WORKER)
        )

    def total(self, name: str) -> NDArray[np.float64]:
        return np.asarray(self._rows[name].sum(axis=0))

    def score_total(self, slot: int) -> ScoreTotal:
        histogram = self._rows["scores"][:, slot].sum(axis=0)
        return float(histogram[:-1].sum()), float(histogram[-1])
