"""The console at `/`: static files that get all they show from the routes that any caller can use."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter

from fmserve.server.http.static_files import MEDIA_TYPES, serve_file

# Trusted types make the browser refuse to parse any string as HTML, so a model's names cannot become markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    for file in files(__name__).joinpath("static").iterdir():
        if PurePath(file.name).suffix in MEDIA_TYPES:
            serve_file(router, "/" if file.name == "index.html" else f"/console/{file.name}", file, _POLICY)
    return router
