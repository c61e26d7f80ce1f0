"""What every route shares: the form of a reply and of an error."""

import msgspec

from fmserve.errors import RequestError
from fmserve.serving.jobs import Reply

encode = msgspec.json.Encoder().encode
JSON = b"content-type: application/json\r\n"
JSON_LENGTH_HEADER = b"inference-header-content-length"  # Of a body in which binary data follows the JSON.
_ERROR_HEADERS = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}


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
