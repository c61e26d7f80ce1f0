"""Filling in the reply of /model."""

import time
from functools import lru_cache
from pathlib import Path

from fmserve.server.http.model_info import ModelInfo, describe
from fmserve.serving.deployment import Deployment
from fmserve.serving.monitoring.counters import LOG_FAILED, LOG_TOO_SLOW, LOG_WRITTEN, SharedCounters
from fmserve.serving.monitoring.server_info import (
    CatalogInfo,
    LastRunInfo,
    LogInfo,
    NamedModelInfo,
    ServerInfo,
    SideInfo,
    StoreInfo,
    TrialInfo,
)
from fmserve.serving.monitoring.status import DeploymentStatus, ScoreTotal, TrialStatus
from fmserve.serving.routing import Route, unit_position
from fmserve.serving.state import WorkerState
from fmserve.store import MAX_MODELS, store_option
from fmserve.store.learning import LastRun, format_time
from fmserve.version import __version__

_UNITS_TRIED = 10_000  # A few milliseconds' worth, which only a share below a thousandth needs.


class ServedInfo(ServerInfo, ModelInfo):
    name: str
    published_at: str
    age_seconds: float
    catalog: CatalogInfo | None


def served_info(state: WorkerState, deployment: Deployment) -> ServedInfo:
    sides = state.status.routes[deployment.name].sides.values()
    status = next(side for side in sides if side.version == deployment.model.version)
    server, published_at = server_info(state), status.published_at
    return ServedInfo(
        **dict(describe(deployment.model)),
        **dict(server),
        name=deployment.name,
        published_at=format_time(published_at),
        age_seconds=_age(published_at),
        catalog=_catalog_info(deployment, status),
    )


def server_info(state: WorkerState) -> ServerInfo:
    status, location = state.status, state.settings.store
    return ServerInfo(
        fmserve_version=__version__,
        models={name: _named_model_info(state, name) for name in status.models},
        store=StoreInfo(
            name=status.store,
            option=store_option(location if "://" in location else str(Path(status.store).absolute())),
            reachable=status.reachable,
            generation=status.generation,
            held=status.catalog_held or any(model.held for model in status.models.values()),
            catalog_held=status.catalog_held,
            catalogs=status.stored_catalogs,
            pinned=state.settings.pin,
        ),
        workers=status.workers,
        log=_log_info(state),
        problems=list(status.problems),
    )


def _log_info(state: WorkerState) -> LogInfo | None:
    if state.settings.log_dir is None:
        return None
    counts = state.counters.total("log")
    return LogInfo(
        folder=str(state.settings.log_dir),
        share=state.settings.log_share,
        written=int(counts[LOG_WRITTEN]),
        dropped=int(counts[LOG_TOO_SLOW] + counts[LOG_FAILED]),
    )


def _named_model_info(state: WorkerState, name: str) -> NamedModelInfo:
    problems = [problem for problem in state.status.problems if problem.model == name]
    asked = state.status.models[name]
    info = NamedModelInfo(
        wanted=asked.wanted,
        pinned=asked.pinned,
        held=asked.held,
        loading=asked.loading,
        learnt_until=_time_if_any(asked.learnt_until),
        last_run=_last_run_info(asked.last_run) if asked.last_run else None,
        stored=asked.stored,
        problems=problems,
    )
    if state.data_plane and (route := state.data_plane.routing.routes.get(name)):
        model, status = route.live.model, state.status.routes[name]
        info.version, info.family, info.family_title = model.version, model.family.name, model.family.title
        info.age_seconds = _age(status.live.published_at)
        info.catalog = _catalog_info(route.live, status.live)
        info.trial = _trial_info(route, status.trial, asked.trial_learnt_until, state.counters)
    return info


def _last_run_info(run: LastRun) -> LastRunInfo:
    pending_since = _time_if_any(run.pending_since)
    return LastRunInfo(at=format_time(run.at), calibration=run.calibration, pending_since=pending_since)


def _time_if_any(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)


def _trial_info(
    route: Route, status: TrialStatus | None, learnt_until: float | None, counters: SharedCounters
) -> TrialInfo | None:
    if route.trial is None or status is None:
        return None
    live_before, trial_before = status.counted_before
    live_unit, trial_unit = _unit_of_each_side(route.salt, route.share)
    return TrialInfo(
        version=route.trial.model.version,
        family=route.trial.model.family.name,
        share=route.share,
        live=_side_info(route.live, live_before, counters, live_unit),
        trial=_side_info(route.trial, trial_before, counters, trial_unit),
        first_version=status.first_version,
        counted_since=format_time(status.counted_since),
        learnt_until=_time_if_any(learnt_until),
    )


@lru_cache(maxsize=MAX_MODELS)
def _unit_of_each_side(salt: str, share: float) -> tuple[str | None, str | None]:
    def first(is_on_trial: bool) -> str | None:
        units = (f"unit-{number}" for number in range(_UNITS_TRIED))
        return next((unit for unit in units if (unit_position(unit, salt) < share) == is_on_trial), None)

    return first(False), first(True)


def _side_info(deployment: Deployment, before: ScoreTotal, counters: SharedCounters, unit: str | None) -> SideInfo:
    count, total = (now - then for now, then in zip(counters.score_total(deployment.slot), before, strict=True))
    mean = total / count if count else None
    return SideInfo(version=deployment.model.version, scores=round(count), mean_p_click=mean, unit=unit)


def _catalog_info(deployment: Deployment, status: DeploymentStatus) -> CatalogInfo | None:
    if deployment.catalog is None or deployment.table is None:
        return None
    fields = [deployment.model.vocabulary.field_name(field) for field in deployment.table.fields.tolist()]
    return CatalogInfo(
        version=deployment.catalog.version,
        age_seconds=_age(status.catalog_published_at or time.time()),
        ads=len(deployment.catalog),
        paused=len(deployment.catalog.paused_ads),
        paused_version=status.paused,
        has_bids=len(deployment.catalog.bids) > 0,
        used=bool(fields),
        fields=fields,
        other_columns=[column for column in deployment.catalog.columns() if column not in fields],
    )


def _age(published_at: float) -> float:
    return round(max(time.time() - published_at, 0), 3)
