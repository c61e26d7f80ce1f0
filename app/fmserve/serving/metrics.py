"""The whole server's metrics, as any one of its workers reports them. docs/operations.md says what each is for.

Label values are constants, versions, and the names of published models' fields. None comes from a caller.
"""

import time
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from fmserve.features.tally import MISSING, SCORE_EDGES, UNSEEN
from fmserve.serving.counters import (
    BATCH_EDGES,
    PREDICT_ROUTE,
    RANK_ROUTE,
    ROUTES,
    SECONDS_EDGES,
    SHED_REASONS,
    STATUSES,
)
from fmserve.serving.state import WorkerState
from fmserve.serving.status import ProblemKind

# Exported from the start, as zeros, so that the first failure shows as an increase.
_ALWAYS = [
    (route, STATUSES.index(status)) for route in (PREDICT_ROUTE, RANK_ROUTE) for status in (200, 413, 422, 500, 503)
]


class Metrics(Collector):
    def __init__(self, state: WorkerState) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._scores()
        yield from self._status()

    def _traffic(self) -> Iterator[Metric]:
        total = self._state.counters.total
        requests, family = (
            total("requests"),
            CounterMetricFamily("fmserve_requests", "Replies.", labels=["route", "status"]),
        )
        for route, status in sorted({*_ALWAYS, *map(tuple, np.argwhere(requests).tolist())}):
            family.add_metric([ROUTES[route], str(STATUSES[status])], requests[route, status])
        yield family
        seconds = HistogramMetricFamily(
            "fmserve_request_seconds", "From first byte to a reply of 200.", labels=["route"]
        )
        for route in (PREDICT_ROUTE, RANK_ROUTE):
            seconds.add_metric([ROUTES[route]], *_buckets(SECONDS_EDGES, total("seconds")[route]))
        yield seconds
        yield _histogram("fmserve_batch_rows", "Rows scored together.", BATCH_EDGES, total("batch_rows"))
        yield _histogram("fmserve_batch_requests", "Requests scored together.", BATCH_EDGES, total("batch_requests"))
        yield _counter("fmserve_shed", "Requests turned away with 503.", "reason", SHED_REASONS, total("shed").tolist())

    def _scores(self) -> Iterator[Metric]:
        total, fields = self._state.counters.total, self._state.status.field_labels
        yield _histogram("fmserve_p_click", "Scores given by /predict.", SCORE_EDGES.tolist(), total("scores"))
        values = total("values")[: len(fields)]
        yield _counter(
            "fmserve_unseen_values", "Values that the model has not seen.", "field", fields, values[:, UNSEEN].tolist()
        )
        yield _counter(
            "fmserve_missing_values", "Rows that lack a field.", "field", fields, values[:, MISSING].tolist()
        )
        yield CounterMetricFamily(
            "fmserve_ignored_requests", "Requests with fields that the model lacks.", total("ignored")[0]
        )
        yield CounterMetricFamily("fmserve_unknown_ads", "Ids that the catalog lacks.", total("unknown_ads")[0])

    def _status(self) -> Iterator[Metric]:
        state = self._state
        status, deployment = state.status, state.deployment
        model, catalog = (deployment.model, deployment.catalog) if deployment else (None, None)
        for name, file, published_at in (
            ("model", model, status.model_published_at),
            ("catalog", catalog, status.catalog_published_at),
        ):
            info = GaugeMetricFamily(f"fmserve_{name}_info", f"The served {name}.", labels=["version"])
            age = GaugeMetricFamily(f"fmserve_{name}_age_seconds", f"Since the served {name} was published.")
            if file is not None and published_at is not None:
                info.add_metric([file.version], 1)
                age.add_metric([], max(time.time() - published_at, 0))
            yield from (info, age)
        yield GaugeMetricFamily("fmserve_ready", "1 while /health/ready answers 200.", state.is_ready)
        yield GaugeMetricFamily("fmserve_store_up", "1 while the store answers.", status.reachable)
        yield GaugeMetricFamily(
            "fmserve_store_held", "1 while a rollback holds the models or the catalogs.", status.held
        )
        yield GaugeMetricFamily("fmserve_pinned", "1 if this server is pinned to a version.", status.pinned is not None)
        problems = GaugeMetricFamily("fmserve_problem", "1 while /model lists such a problem.", labels=["kind"])
        for kind in get_args(ProblemKind):
            problems.add_metric([kind], any(problem.kind == kind for problem in status.problems))
        yield problems
        results = {"loaded": status.loaded, "refused": status.refused}
        yield _counter("fmserve_reloads", "Swaps, and files refused.", "result", [*results], [*results.values()])
        yield GaugeMetricFamily("fmserve_workers", "Workers that this server keeps running.", state.settings.workers)
        restarts = max(state.counters.total("starts")[0] - state.settings.workers, 0)
        yield CounterMetricFamily("fmserve_worker_restarts", "Workers that were replaced.", restarts)


def _counter(name: str, meaning: str, label: str, keys: Sequence[str], counts: Sequence[float]) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=[label])
    for key, count in zip(keys, counts, strict=True):
        family.add_metric([key], count)
    return family


def _histogram(name: str, meaning: str, edges: Sequence[float], counts: NDArray[np.float64]) -> Metric:
    return HistogramMetricFamily(name, meaning, *_buckets(edges, counts))


def _buckets(edges: Sequence[float], counts: NDArray[np.float64]) -> tuple[list[tuple[str, float]], float]:
    labels = [*(str(float(edge)) for edge in edges), "+Inf"]
    return list(zip(labels, counts[:-1].cumsum().tolist(), strict=True)), float(counts[-1])
