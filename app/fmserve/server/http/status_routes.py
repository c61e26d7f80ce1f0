"""What is served and how it is going: /model, the probes and the metrics."""

import time
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fmserve.errors import UnavailableError
from fmserve.server.http import schemas
from fmserve.server.http.description import describe
from fmserve.server.http.json_routes import ERRORS
from fmserve.serving.deployment import Deployment
from fmserve.serving.metrics import Metrics
from fmserve.serving.state import WorkerState


def status_routes(state: WorkerState) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/model", responses={503: ERRORS[503]})
    async def model() -> schemas.ServedInfo:
        """The served model and catalog, the store, and anything that is wrong with them."""
        deployment, status = state.require_deployment(), state.status
        published_at = status.model_published_at or time.time()
        return schemas.ServedInfo(
            **dict(describe(deployment.model)),
            published_at=f"{datetime.fromtimestamp(published_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            age_seconds=_age(published_at),
            catalog=_catalog_info(deployment, status.catalog_published_at),
            store=schemas.StoreInfo(
                name=status.store, reachable=status.reachable, held=status.held, pinned=status.pinned
            ),
            problems=[schemas.ProblemInfo(kind=problem.kind, message=problem.message) for problem in status.problems],
        )

    @router.get("/health/live")
    async def live() -> schemas.Health:
        """200 while the event loop runs."""
        return schemas.Health(status="live")

    @router.get("/health/ready", responses={503: ERRORS[503]})
    async def ready() -> schemas.Health:
        """200 from when every worker has a warm model until shutdown begins, whatever happens to the store."""
        if not state.is_ready:
            raise UnavailableError(f"not ready: {state.why_not_ready()}")
        return schemas.Health(status="ready")

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus. Any worker answers for all."""
        return Response(generate_latest(Metrics(state)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _catalog_info(deployment: Deployment, published_at: float | None) -> schemas.CatalogInfo | None:
    if deployment.catalog is None or deployment.table is None:
        return None
    fields = [deployment.model.vocabulary.field_name(field) for field in deployment.table.fields.tolist()]
    return schemas.CatalogInfo(
        version=deployment.catalog.version,
        age_seconds=_age(published_at or time.time()),
        ads=len(deployment.catalog),
        has_bids=len(deployment.catalog.bids) > 0,
        fields=fields,
        other_columns=[column for column in deployment.catalog.columns() if column not in fields],
    )


def _age(published_at: float) -> float:
    return round(max(time.time() - published_at, 0), 3)
