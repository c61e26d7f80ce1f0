"""The routes that need the admin token."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.security import HTTPBearer

from fmserve.errors import RequestError, UnavailableError
from fmserve.models.embeddings import Closeness, Neighbours, similar
from fmserve.server.http import schemas
from fmserve.server.http.replies import encode, http_reply, refusal
from fmserve.server.http.route_job import answer_as_job
from fmserve.server.http.routes.trial_queries import UnitQuery, asked_for
from fmserve.server.http.transport.tokens import bears_token
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.data_plane import DataPlane, one_by_one
from fmserve.serving.jobs import Codec
from fmserve.serving.state import WorkerState
from fmserve.store import DEFAULT_NAME

ModelName = Annotated[str | None, Query(description="The model to look in. Without it, `default`.")]
_ERRORS: dict[int | str, dict[str, Any]] = {
    401: {"model": schemas.Refusal, "description": "The token is absent or wrong"},
    403: {"model": schemas.Refusal, "description": "FMSERVE_ADMIN_TOKEN is not set"},
    503: {"model": schemas.Refusal, "description": "No model yet, or the store cannot be reached"},
}


def admin_routes(
    state: WorkerState, inquiries: BackgroundThread, ask_reload: Callable[[], Awaitable[None]]
) -> APIRouter:
    # The dependency only gives /docs its field for the token.
    router = APIRouter(tags=["admin"], responses=_ERRORS, dependencies=[Depends(HTTPBearer(auto_error=False))])

    async def require_admin(request: Request) -> None:
        if not (token := state.settings.admin_token):
            raise HTTPException(403, "admin routes are off, because FMSERVE_ADMIN_TOKEN is not set")
        if not bears_token(request.state.exchange.head.headers, token):
            raise HTTPException(401, "send the admin token as `Authorization: Bearer …`")

    async def open_model(request: Request, model: ModelName = None, unit: UnitQuery = None) -> bool:
        """Whether the caller is let in only because the model is the demo."""
        try:
            await require_admin(request)
        except HTTPException:
            route = state.data_plane and state.data_plane.routing.routes.get(model or DEFAULT_NAME)
            if not (route and asked_for(route, unit).model.demo):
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
        await ask_reload()
        routes, problems = state.status.routes, state.status.problems
        cause = "; ".join(problem.message for problem in problems)
        if any(problem.kind in ("model", "catalog", "trial") for problem in problems):
            raise HTTPException(409, cause)
        if problems or not routes:
            raise UnavailableError(cause or state.why_not_ready())
        reply = schemas.ReloadReply()
        if default := routes.get(DEFAULT_NAME):
            reply.version, reply.catalog = default.live.version, default.live.catalog
        if routes.keys() != {DEFAULT_NAME}:
            reply.models = {name: route.live.version for name, route in routes.items()}
        return reply

    @router.get("/similar", response_model=Neighbours)
    async def similar_features(
        request: Request,
        demo_only: Annotated[bool, Depends(open_model)],
        feature: Annotated[str, Query(description="A name such as `ad=disney`; a row number without a vocabulary.")],
        field: Annotated[str | None, Query(description="Look only among this field's features.")] = None,
        top: Annotated[int, Query(ge=1, le=1000)] = 10,
        by: Closeness = "angle",
        model: ModelName = None,
        unit: UnitQuery = None,
    ) -> Response:
        """A feature's nearest neighbours in V. The demo's need no token."""

        def find(data_plane: DataPlane, feature: str) -> Neighbours:
            deployment = asked_for(data_plane.routing.route(model), unit)
            if demo_only and not deployment.model.demo:
                raise UnavailableError("the model changed during this request")
            try:
                return similar(deployment.model, feature, field, top, by)
            except RequestError as error:
                raise RequestError(error.cause, ["query", *error.place], "query") from None

        codec = Codec[list[str], Neighbours](
            decode=lambda *_: ([feature], {}),
            ask=lambda data_plane, features: one_by_one(features, partial(find, data_plane)),
            encode=lambda _, __, found: [http_reply(encode(found))],
        )
        return await answer_as_job(request, codec, inquiries.submit, refusal)

    return router
