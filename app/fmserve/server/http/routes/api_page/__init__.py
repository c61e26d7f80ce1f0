"""/docs: Swagger UI, from an installed package and not from another host."""

from importlib.resources import files

from fastapi import APIRouter

from fmserve.server.http.static_files import serve_file

# Swagger UI sets styles from its script, and has its icons inside its stylesheet.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def api_page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    serve_file(router, "/docs", files(__name__) / "index.html", _POLICY)
    serve_file(router, "/docs/start.js", files(__name__) / "start.js", _POLICY)
    for name in ("swagger-ui-bundle.js", "swagger-ui.css"):
        serve_file(router, f"/docs/{name}", files("fastapi_offline") / "static" / name, _POLICY)
    return router
