"""What is served and how it is going: /model, the probes and the metrics."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fmserve.errors import UnavailableError
from fmserve.server.http import schemas
from fmserve.server.http.protocols.json_routes import ERRORS
from fmserve.server.http.replies import error_reply
from fmserve.server.http.route_job import to_response
from fmserve.server.http.routes.model_reply import ServedInfo, served_info, server_info
from fmserve.server.http.routes.trial_queries import UnitQuery, asked_for
from fmserve.serving.monitoring.metrics import Metrics
from fmserve.serving.monitoring.server_info import ServerInfo
from fmserve.serving.state import WorkerState


def status_routes(state: WorkerState) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/model", response_model=ServedInfo | ServerInfo, responses={503: ERRORS[503]})
    async def model(
        model: Annotated[str | None, Query(description="The model to describe in full. Without it, `default`.")] = None,
        unit: UnitQuery = None,
    ) -> ServerInfo | Response:
        """What is served under each name, the store, the workers, and anything that is wrong with them."""
        if state.data_plane is None:
            return to_response(error_reply(503, {"detail": str(state.no_model()), **server_info(state).model_dump()}))
        if not model and state.deployment is None:
            return server_info(state)
        return served_info(state, asked_for(state.data_plane.routing.route(model), unit))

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
        text = await asyncio.to_thread(generate_latest, Metrics(state))  # Many models have thousands of series.
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
