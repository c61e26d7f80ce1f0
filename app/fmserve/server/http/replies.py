"""What every route shares: the form of a reply and of an error, the deadline header, and the limit on a body."""

import math
from typing import NamedTuple

import msgspec

from fmserve.errors import RequestError, TooLargeError
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.serving.jobs import Job

encode = msgspec.json.Encoder().encode


class Reply(NamedTuple):
    status: int
    content: bytes
    header: bytes = b""  # One whole line, or none.


class HttpJob(Job):
    def refuse(self, error: RequestError) -> None:
        self.respond(refusal(error))


def read_budget(header: bytes) -> float:
    """X-Deadline-Ms, in seconds."""
    try:
        if math.isfinite(milliseconds := float(header)):
            return milliseconds / 1000
    except ValueError:
        pass
    raise RequestError("expected a number of milliseconds", ["header", "x-deadline-ms"], "header")


def body_too_large() -> TooLargeError:
    return TooLargeError(f"the body is past the limit of {MAX_BODY_BYTES:,} bytes")


def refusal(error: RequestError) -> Reply:
    """An error in FastAPI's shape."""
    if error.status != 422:
        return Reply(error.status, encode({"detail": str(error)}), b"retry-after: 1\r\n" * (error.status == 503))
    place = error.place if error.kind in ("header", "query") else ("body", *error.place)
    return Reply(422, encode({"detail": [{"type": error.kind, "loc": place, "msg": error.cause}]}))
