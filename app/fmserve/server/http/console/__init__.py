"""The console at `/`: static files that get all they show from the routes that any caller can use."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Trusted types make the browser refuse to parse any string as HTML, so a model's names cannot become markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
# Not cached, so that an upgraded server's page never runs with its predecessor's modules.
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


def console_routes() -> APIRouter:
    """Reads the files now, so that no request waits for the disk."""
    router = APIRouter(include_in_schema=False)
    for file in files(__name__).joinpath("static").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            _serve(router, "/" if file.name == "index.html" else f"/console/{file.name}", file.read_bytes(), media_type)
    return router


def _serve(router: APIRouter, path: str, content: bytes, media_type: str) -> None:
    @router.api_route(path, methods=["GET", "HEAD"])
    async def static_file() -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)
