"""What is served and how it is going: /model, the probes and the metrics."""

import time
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fmserve.errors import UnavailableError
from fmserve.server import schemas
from fmserve.server.description import describe
from fmserve.server.metrics import Metrics
from fmserve.server.scoring_routes import ERRORS
from fmserve.server.served import Served
from fmserve.server.service import Service


def status_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/model", responses={503: ERRORS[503]})
    async def model() -> schemas.ServedInfo:
        """The served model and catalog, the store, and anything that is wrong with them."""
        served, status = service.require_served(), service.status
        published_at = status.model_published_at or time.time()
        return schemas.ServedInfo(
            **dict(describe(served.model)),
            published_at=f"{datetime.fromtimestamp(published_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            age_seconds=_age(published_at),
            catalog=_catalog_info(served, status.catalog_published_at),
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
        if not service.is_ready:
            raise UnavailableError(f"not ready: {service.why_not_ready()}")
        return schemas.Health(status="ready")

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus. Any worker answers for all."""
        return Response(generate_latest(Metrics(service)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _catalog_info(served: Served, published_at: float | None) -> schemas.CatalogInfo | None:
    if served.catalog is None or served.table is None:
        return None
    fields = [served.model.tables.field_name(field) for field in served.table.fields.tolist()]
    return schemas.CatalogInfo(
        version=served.catalog.version,
        age_seconds=_age(published_at or time.time()),
        ads=len(served.catalog),
        has_bids=len(served.catalog.bids) > 0,
        fields=fields,
        other_columns=[column for column in served.catalog.columns() if column not in fields],
    )


def _age(published_at: float) -> float:
    return round(max(time.time() - published_at, 0), 3)
