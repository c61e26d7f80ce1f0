"""What every route shares: the form of a job, of a reply and of an error."""

from collections.abc import Mapping

import msgspec

from fmserve.errors import RequestError
from fmserve.serving.jobs import Job

encode = msgspec.json.Encoder().encode
JSON = b"content-type: application/json\r\n"
_ERROR_HEADERS = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}


class Reply(msgspec.Struct, gc=False):
    status: int
    content: bytes
    headers: bytes = JSON  # Whole lines, the content type among them.


def catalog_headers(version: str) -> bytes:
    return b"%sx-catalog-version: %s\r\n" % (JSON, version.encode())


class HttpJob(Job):
    headers: Mapping[bytes, bytes]  # Names are in lower case.
    model: str | None = None  # These two are from the path, if its endpoint has them there.
    version: str | None = None


class HttpError(RequestError):
    """A fault in a request's HTTP, and not in what it asks."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def refusal(error: RequestError) -> Reply:
    """An error in FastAPI's shape."""
    if error.status != 422:
        return error_reply(error.status, {"detail": str(error)})
    place = error.place if error.kind in ("header", "query") else ("body", *error.place)
    return error_reply(422, {"detail": [{"type": error.kind, "loc": place, "msg": error.cause}]})


def error_reply(status: int, body: object) -> Reply:
    """With the headers that HTTP wants beside this status."""
    return Reply(status, encode(body), JSON + _ERROR_HEADERS.get(status, b""))
