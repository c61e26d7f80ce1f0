"""The FastAPI application."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fmserve.errors import RequestError
from fmserve.server.http.console import console_routes
from fmserve.server.http.model_info import example_request
from fmserve.server.http.protocols.endpoints import HttpProtocol
from fmserve.server.http.protocols.inference.routes import INFER_PATH, example_inference
from fmserve.server.http.protocols.registry import PROTOCOLS, protocol_of
from fmserve.server.http.replies import HttpError
from fmserve.server.http.route_job import answer_as_job, to_response
from fmserve.server.http.routes.admin import admin_routes
from fmserve.server.http.routes.api_page import api_page_routes
from fmserve.server.http.routes.dry_run import dry_run_routes
from fmserve.server.http.routes.status import status_routes
from fmserve.serving.background_thread import BackgroundThread
from fmserve.serving.batcher import Batcher
from fmserve.serving.jobs import Codec
from fmserve.serving.monitoring.counters import OTHER_ROUTE, ROUTES
from fmserve.serving.state import WorkerState
from fmserve.version import __version__


def create_app(
    state: WorkerState, batcher: Batcher, inquiries: BackgroundThread, ask_reload: Callable[[], Awaitable[None]]
) -> ASGIApp:
    app = FastAPI(
        title="fmserve",
        summary="Click probabilities from a factorization machine.",
        version=__version__,
        openapi_tags=[{"name": "scoring"}],  # So that /docs opens with /predict.
        docs_url=None,
        redoc_url=None,
    )
    for protocol in PROTOCOLS:
        for endpoint in protocol.endpoints:
            app.post(endpoint.path, **endpoint.documentation)(_through_batcher(batcher, endpoint.codec, protocol))
        if protocol.routes is not None:
            app.include_router(protocol.routes(state))
    app.include_router(dry_run_routes(inquiries))
    app.include_router(admin_routes(state, inquiries, ask_reload))
    app.include_router(status_routes(state))
    app.include_router(console_routes())
    app.include_router(api_page_routes())

    @app.exception_handler(RequestError)
    async def refuse(request: Request, error: RequestError) -> Response:
        return to_response(protocol_of(request.scope["path"]).refusal(error))

    @app.exception_handler(HTTPException)
    async def refuse_likewise(request: Request, error: HTTPException) -> Response:
        response = await refuse(request, HttpError(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response

    schema = app.openapi()  # Made now, as making it would stall the event loop.
    app.openapi = lambda: _with_examples(schema, state)  # type: ignore[method-assign]
    return _counted(app, state)


def _through_batcher(
    batcher: Batcher, codec: Codec[Any, Any], protocol: HttpProtocol
) -> Callable[[Request], Awaitable[Response]]:
    """For an endpoint's URLs that a connection does not know, such as those with a query."""

    async def answer(request: Request) -> Response:
        return await answer_as_job(request, codec, lambda job: batcher.submit([job]), protocol.refusal)

    return answer


def _with_examples(schema: dict[str, Any], state: WorkerState) -> dict[str, Any]:
    if (deployment := state.deployment) is None:
        return schema
    example = example_request(deployment.model)
    context = row = example.get("features", {})
    if isinstance(context, dict):
        row = context | next(iter(example.get("candidates", ())), {})
        of_ads = deployment.catalog.columns() if deployment.catalog else []
        context = {name: value for name, value in context.items() if name not in of_ads}
    bodies = {
        "/predict": example,
        "/predict/dry-run": example,
        "/rank": {"features": context, "top": 10},
        "/explain": {"features": row},
        "/embed": {"features": row},
        INFER_PATH: example_inference(row if isinstance(row, dict) else {}),
    }
    for path, body in bodies.items():
        schema["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"] = body
    return schema


def _counted(app: ASGIApp, state: WorkerState) -> ASGIApp:
    async def counted_app(scope: Scope, receive: Receive, send: Send) -> None:
        began_at = monotonic()

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                path = getattr(scope.get("route"), "path", None)
                route = ROUTES.index(path) if path in ROUTES else OTHER_ROUTE
                state.count_request(route, message["status"], monotonic() - began_at)
            await send(message)

        await app(scope, receive, count_and_send)

    return counted_app
