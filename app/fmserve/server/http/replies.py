"""What every route shares: the form of a reply and of an error."""

import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import msgspec

from fmserve.catalog.catalog import Catalog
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


def http_reply(content: bytes, headers: bytes = JSON, status: int = 200) -> Reply:
    """`headers` are whole lines."""
    return b"%b%d\r\n\r\n%b" % (start_of_reply(status, headers, int(time.time())), len(content), content)


@lru_cache(64)
def start_of_reply(status: int, headers: bytes, second: int) -> bytes:
    """All that comes before the number of bytes in its content."""
    line = b"HTTP/1.1 %d %b" % (status, HTTPStatus(status).phrase.encode())
    return b"%b\r\ndate: %b\r\n%bcontent-length: " % (line, http_date(second), headers)


@lru_cache(1)
def http_date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


def json_headers(*catalogs: Catalog | None) -> bytes:
    """One version as a rule. But a model that the live catalog does not suit is served with an earlier one."""
    versions = [catalog.version for catalog in catalogs if catalog is not None]
    named = versions[0] if len(set(versions)) == 1 else ", ".join(versions)
    return b"%sx-catalog-version: %s\r\n" % (JSON, named.encode()) if named else JSON


def read_reply(reply: Reply) -> tuple[int, dict[str, str], bytes]:
    """Returns what `http_reply` was given. That puts the date before those headers, and the length after them."""
    head, _, content = reply.partition(b"\r\n\r\n")
    status_line, _, *lines, _ = head.decode().split("\r\n")
    return int(status_line.split()[1]), dict(line.split(": ", 1) for line in lines), content


def refusal(error: RequestError) -> Reply:
    """An error in FastAPI's shape."""
    if error.status != 422:
        return error_reply(error.status, {"detail": str(error)})
    place = error.place if error.kind in ("header", "query") else ("body", *error.place)
    return error_reply(422, {"detail": [{"type": error.kind, "loc": place, "msg": error.cause}]})


def error_reply(status: int, body: object) -> Reply:
    """With the headers that HTTP wants beside this status."""
    return http_reply(encode(body), JSON + _ERROR_HEADERS.get(status, b""), status)
