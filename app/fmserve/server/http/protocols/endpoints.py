"""What a protocol provides. `registry.py` registers each one."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fastapi import APIRouter

from fmserve.errors import RequestError
from fmserve.serving.jobs import Codec, Reply
from fmserve.serving.state import WorkerState


class Endpoint(NamedTuple):
    """A path whose POST requests go to the batcher."""

    path: str  # It may hold `{model}` and `{version}`, which the job is given. The metrics' ROUTES must list it.
    codec: Codec[Any, Any]
    documentation: Mapping[str, Any] = {}  # Options of FastAPI's `add_api_route`, for /docs.

    def url_pattern(self) -> re.Pattern[bytes]:
        """Matches the URLs that need no decoding and have no query."""
        return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[\\w.-]+)", re.escape(self.path)).encode())


class HttpProtocol(NamedTuple):
    prefix: str  # Of all its paths.
    endpoints: Sequence[Endpoint]
    refusal: Callable[[RequestError], Reply]  # The form of every error under the prefix.
    routes: Callable[[WorkerState], APIRouter] | None = None  # Whatever else it answers.
    probes: Sequence[str] = ()  # Paths that need no token.
