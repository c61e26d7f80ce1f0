"""The whole server's metrics, as any one of its workers reports them. docs/operations.md says what each is for.

Label values are constants, versions, and the names of published models and their fields. None comes from a caller.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast, get_args

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from fmserve.features.tally import MISSING, SCORE_EDGES, UNSEEN
from fmserve.serving.monitoring.counters import (
    BATCH_EDGES,
    LOG_FILES_DELETED,
    LOG_RESULTS,
    LOG_UPLOAD_FAILURES,
    LOG_YOUNG_FILES_DELETED,
    ROUTES,
    SCORING_ROUTES,
    SECONDS_EDGES,
    SHED_REASONS,
    STATUSES,
)
from fmserve.serving.monitoring.status import ProblemKind, Status
from fmserve.serving.state import WorkerState
from fmserve.version import __version__

Samples = Mapping[Any, float]  # By a tuple of label values.

# Exported from the start, as zeros, so that the first failure shows as an increase.
_ALWAYS = [
    (route, STATUSES.index(status)) for route in range(len(SCORING_ROUTES)) for status in (200, 413, 422, 500, 503)
]


class Metrics(Collector):
    """As of when it is made. Any thread may then collect it."""

    def __init__(self, state: WorkerState) -> None:
        self._counters, self._status, self._is_ready = state.counters, state.status, state.is_ready

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._scores()
        yield from _served(self._status)
        yield from _learning(self._status)
        yield from self._server()
        yield from self._prediction_log()

    def _prediction_log(self) -> Iterator[Metric]:
        counts = self._counters.total("log").tolist()
        records = {(result,): count for result, count in zip(LOG_RESULTS, counts, strict=False)}
        yield _counter("fmserve_log_records", "Records for the prediction log.", ["result"], records)
        meaning = "Files of the prediction log that were deleted to keep within its limit."
        yield CounterMetricFamily("fmserve_log_files_deleted", meaning, counts[LOG_FILES_DELETED])
        meaning = "Those of the deleted files that were younger than a day."
        yield CounterMetricFamily("fmserve_log_young_files_deleted", meaning, counts[LOG_YOUNG_FILES_DELETED])
        meaning = "Attempts to upload the prediction log to S3 that failed."
        yield CounterMetricFamily("fmserve_log_upload_failures", meaning, counts[LOG_UPLOAD_FAILURES])

    def _traffic(self) -> Iterator[Metric]:
        total = self._counters.total
        requests = total("requests")
        shown = sorted({*_ALWAYS, *map(tuple, np.argwhere(requests).tolist())})
        replies = {(ROUTES[route], str(STATUSES[status])): requests[route, status] for route, status in shown}
        yield _counter("fmserve_requests", "Replies.", ["route", "status"], replies)
        seconds = HistogramMetricFamily(
            "fmserve_request_seconds", "From first byte to a reply of 200.", labels=["route"]
        )
        for route in range(len(SCORING_ROUTES)):
            seconds.add_metric([ROUTES[route]], *_buckets(SECONDS_EDGES, total("seconds")[route]))
        yield seconds
        yield _histogram("fmserve_batch_rows", "Rows scored together.", BATCH_EDGES, total("batch_rows"))
        yield _histogram("fmserve_batch_requests", "Requests scored together.", BATCH_EDGES, total("batch_requests"))
        shed = {(reason,): count for reason, count in zip(SHED_REASONS, total("shed").tolist(), strict=True)}
        yield _counter("fmserve_shed", "Requests turned away with 503.", ["reason"], shed)
        meaning = "Times that a worker had to make room for a new connection."
        yield CounterMetricFamily("fmserve_connection_cap_reached", meaning, total("connection_cap_reached")[0])

    def _scores(self) -> Iterator[Metric]:
        total, status = self._counters.total, self._status
        slots = {
            (name, side): served.slot for name, route in status.routes.items() for side, served in route.sides.items()
        }
        scores = total("scores")
        p_click = HistogramMetricFamily("fmserve_p_click", "Scores given by /predict.", labels=["model", "side"])
        for labels, slot in slots.items():
            p_click.add_metric(labels, *_buckets(SCORE_EDGES.tolist(), scores[slot]))
        yield p_click
        for name, meaning, counts in (
            ("fmserve_ignored_requests", "Requests with fields that the model lacks.", total("ignored")),
            ("fmserve_unknown_ads", "Ids that the catalog lacks.", total("unknown_ads")),
        ):
            yield _counter(name, meaning, ["model", "side"], {labels: counts[slot] for labels, slot in slots.items()})
        values = total("values")
        for name, meaning, column in (
            ("fmserve_unseen_values", "Values that the model has not seen.", UNSEEN),
            ("fmserve_missing_values", "Rows that lack a field.", MISSING),
        ):
            by_field = {labels: values[slot, column] for slot, labels in status.field_labels.items()}
            yield _counter(name, meaning, ["model", "side", "field"], by_field)

    def _server(self) -> Iterator[Metric]:
        status, workers = self._status, self._status.workers
        yield _gauge("fmserve_build_info", "The release of fmserve that runs.", ["version"], {(__version__,): 1})
        yield GaugeMetricFamily("fmserve_ready", "1 while /health/ready answers 200.", self._is_ready)
        yield GaugeMetricFamily("fmserve_store_up", "1 while the store answers.", status.reachable)
        held = _gauge(
            "fmserve_store_held",
            "1 while a rollback holds a model, or the catalogs.",
            ["model"],
            {(name,): model.held for name, model in status.models.items()},
        )
        held.add_sample(held.name, {"section": "catalogs"}, int(status.catalog_held))
        yield held
        pinned = {(name,): model.pinned is not None for name, model in status.models.items()}
        yield _gauge("fmserve_pinned", "1 if this server is pinned to a version of the model.", ["model"], pinned)
        problems = GaugeMetricFamily("fmserve_problem", "1 while /model lists such a problem.")
        for kind in get_args(ProblemKind):
            names = dict.fromkeys(problem.model for problem in status.problems if problem.kind == kind)
            for name in names or [None]:
                problems.add_sample(problems.name, {"kind": kind} | ({"model": name} if name else {}), int(bool(names)))
        yield problems
        reloads = {("loaded",): status.loaded, ("refused",): status.refused}
        yield _counter("fmserve_reloads", "Swaps, and files refused.", ["result"], reloads)
        yield GaugeMetricFamily("fmserve_workers", "Workers that this server keeps running.", workers.count)
        restarts = max(self._counters.total("starts")[0] - workers.count, 0)
        yield CounterMetricFamily("fmserve_worker_restarts", "Workers that were replaced.", restarts)


def _served(status: Status) -> Iterator[Metric]:
    live = {name: route.live for name, route in status.routes.items()}
    models = {(name, served.version): served.published_at for name, served in live.items()}
    catalogs = {
        (name, served.catalog): served.catalog_published_at or 0 for name, served in live.items() if served.catalog
    }
    for what, published in (("model", models), ("catalog", catalogs)):
        yield _gauge(f"fmserve_{what}_info", f"The served {what}.", ["model", "version"], dict.fromkeys(published, 1))
        ages = {(name,): max(time.time() - at, 0) for (name, _), at in published.items()}
        yield _gauge(f"fmserve_{what}_age_seconds", f"The time since the served {what} was published.", ["model"], ages)
    trials = {name: route.trial for name, route in status.routes.items() if route.trial}
    shares = {(name, trial.deployment.version): trial.share for name, trial in trials.items()}
    yield _gauge(
        "fmserve_trial_share", "The share of a model's traffic that is on trial.", ["model", "version"], shares
    )


def _learning(status: Status) -> Iterator[Metric]:
    until = {(name,): model.learnt_until for name, model in status.models.items() if model.learnt_until is not None}
    meaning = "The time up to which the live version has learnt the prediction log."
    yield _gauge("fmserve_learnt_until_timestamp_seconds", meaning, ["model"], until)
    runs = {(name,): model.last_run for name, model in status.models.items() if model.last_run}
    ratios = {labels: run.calibration for labels, run in runs.items() if run.calibration is not None}
    yield _gauge("fmserve_retrain_calibration", "Predicted over observed clicks at the last run.", ["model"], ratios)
    pending = {labels: run.pending_since is not None for labels, run in runs.items()}
    yield _gauge("fmserve_retrain_pending", "1 while suspect impressions wait for a person.", ["model"], pending)


def _family(kind: Callable[..., Any], name: str, meaning: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = kind(name, meaning, labels=labels)
    for label_values, value in samples.items():
        family.add_metric(label_values, value)
    return cast(Metric, family)


_counter = partial(_family, CounterMetricFamily)
_gauge = partial(_family, GaugeMetricFamily)


def _histogram(name: str, meaning: str, edges: Sequence[float], counts: NDArray[np.float64]) -> Metric:
    return HistogramMetricFamily(name, meaning, *_buckets(edges, counts))


def _buckets(edges: Sequence[float], counts: NDArray[np.float64]) -> tuple[list[tuple[str, float]], float]:
    labels = [*(str(float(edge)) for edge in edges), "+Inf"]
    return list(zip(labels, counts[:-1].cumsum().tolist(), strict=True)), float(counts[-1])
