"""The files of the pages that the server shows."""

from importlib.resources.abc import Traversable
from pathlib import PurePath

from fastapi import APIRouter, Response

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def serve_file(router: APIRouter, path: str, file: Traversable, security_policy: str) -> None:
    """Reads the file now, so that no request waits for the disk."""
    content, media_type = file.read_bytes(), MEDIA_TYPES[PurePath(file.name).suffix]
    # Not cached, so that an upgraded server's page never runs with its predecessor's modules.
    headers = {
        "Content-Security-Policy": security_policy,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }

    @router.api_route(path, methods=["GET", "HEAD"])
    async def static_file() -> Response:
        return Response(content, headers=headers, media_type=media_type)
