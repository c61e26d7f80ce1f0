"""The console at `/`: static files that get all they show from the routes that any caller can use."""

from pathlib import Path

from fastapi import APIRouter

from fmserve.server.http.static_files import MEDIA_TYPES, serve_file

# Trusted types make the browser refuse to parse any string as HTML, so a model's names cannot become markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    static = Path(__file__).with_name("static")
    for file in static.rglob("*"):
        if file.suffix in MEDIA_TYPES:
            path = "/" if file.name == "index.html" else f"/console/{file.relative_to(static)}"
            serve_file(router, path, file, _POLICY)
    return router
