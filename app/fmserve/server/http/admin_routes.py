"""The routes that need the admin token."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fmserve.errors import RequestError, UnavailableError
from fmserve.models.embeddings import Closeness, Neighbours, similar
from fmserve.server.http import schemas
from fmserve.server.http.replies import Reply, encode
from fmserve.server.http.scoring_routes import AwaitedJob
from fmserve.server.messages import Reloaded
from fmserve.serving.deployment import DEFAULT_NAME
from fmserve.serving.jobs import Job
from fmserve.serving.routing import Routing
from fmserve.serving.side_thread import SideThread
from fmserve.serving.state import WorkerState

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
ModelName = Annotated[str | None, Query(description="The model to look in. Without it, `default`.")]
_ERRORS: dict[int | str, dict[str, Any]] = {
    401: {"model": schemas.Refusal, "description": "The token is absent or wrong"},
    403: {"model": schemas.Refusal, "description": "FMSERVE_ADMIN_TOKEN is not set"},
    503: {"model": schemas.Refusal, "description": "No model yet, or the store cannot be reached"},
}


def admin_routes(state: WorkerState, inquiries: SideThread, ask_reload: Callable[[], Awaitable[Reloaded]]) -> APIRouter:
    router = APIRouter(tags=["admin"], responses=_ERRORS)

    async def require_admin(credentials: Credentials) -> None:
        if not (token := state.settings.admin_token):
            raise HTTPException(403, "admin routes are off, because FMSERVE_ADMIN_TOKEN is not set")
        # Starlette reads headers as Latin-1, so this gives back the bytes that were sent.
        if not secrets.compare_digest(
            credentials.credentials.encode("latin-1") if credentials else b"", token.encode()
        ):
            raise HTTPException(
                401, "send the admin token as `Authorization: Bearer …`", {"WWW-Authenticate": "Bearer"}
            )

    async def open_model(credentials: Credentials, model: ModelName = None) -> bool:
        """Whether the caller is let in only because the model is the demo."""
        try:
            await require_admin(credentials)
        except HTTPException:
            route = state.data_plane and state.data_plane.routing.routes.get(model or DEFAULT_NAME)
            if not (route and route.live.model.demo):
                raise
            return True
        return False

    @router.post(
        "/admin/reload",
        dependencies=[Depends(require_admin)],
        response_model_exclude_none=True,
        responses={409: {"model": schemas.Refusal, "description": "The live model or catalog was refused"}},
    )
    async def reload() -> schemas.ReloadReply:
        """Read the store now, and answer once every worker of this server serves what is live there."""
        result = await ask_reload()
        if result.version and not result.problems:
            return schemas.ReloadReply(version=result.version, catalog=result.catalog)
        cause = "; ".join(problem.message for problem in result.problems)
        cause += f". Still serving {result.version}" if result.version else ". Serving nothing"
        if any(problem.kind in ("model", "catalog") for problem in result.problems):
            raise HTTPException(409, cause)
        raise UnavailableError(cause)

    @router.get("/similar", response_model=Neighbours)
    async def similar_features(
        demo_only: Annotated[bool, Depends(open_model)],
        feature: Annotated[str, Query(description="A name such as `ad=disney`; a row number without a vocabulary.")],
        field: Annotated[str | None, Query(description="Look only among this field's features.")] = None,
        top: Annotated[int, Query(ge=1, le=1000)] = 10,
        by: Closeness = "angle",
        model: ModelName = None,
    ) -> Response:
        """A feature's nearest neighbours in V. The demo's need no token."""

        def find(routing: Routing, _: Job) -> Reply:
            deployment = routing.route(model).live
            if demo_only and not deployment.model.demo:
                raise UnavailableError("the model changed during this request")
            try:
                return Reply(200, encode(similar(deployment.model, feature, field, top, by)))
            except RequestError as error:
                raise RequestError(error.cause, ["query", *error.place], "query") from None

        inquiries.submit(job := AwaitedJob(), find)
        return await job.response()

    return router
