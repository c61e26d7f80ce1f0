"""The JSON of the scoring routes. msgspec checks a body's syntax and its top level, and leaves the rows as bytes."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from fmserve.errors import RequestError, TooLargeError
from fmserve.features.limits import MAX_BODY_BYTES, MAX_DEPTH

Body = TypeVar("Body", bound=msgspec.Struct)
encode = msgspec.json.Encoder().encode


class PredictBody(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    features: Raw = Raw()
    candidates: Raw = Raw()
    ads: Raw = Raw()


class RankBody(msgspec.Struct, forbid_unknown_fields=True):
    features: Raw
    top: Annotated[int, msgspec.Meta(ge=1)] = 10
    by: Literal["p_click", "value"] = "p_click"
    exclude: Raw = Raw()
    where: Raw = Raw()


class RowBody(msgspec.Struct, forbid_unknown_fields=True):
    features: Raw


class Scores(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    p_click: Sequence[float | None]
    ignored: Sequence[str | int] = ()
    unknown_ads: Sequence[Raw] = ()


class Ranked(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    ads: list[str]
    p_click: list[float]
    ignored: Sequence[str | int] = ()


class Reply(NamedTuple):
    status: int
    content: bytes
    header: bytes = b""  # One whole line, or none.


def read_body(body: bytes, body_type: type[Body]) -> Body:
    try:
        if not body.isascii():  # msgspec does not look inside the strings that it skips.
            body.decode()
        return msgspec.json.decode(body, type=body_type)
    except UnicodeDecodeError as error:
        raise RequestError(f"the body is not valid UTF-8 (byte {error.start})", (), "json_invalid") from None
    except RecursionError:
        raise RequestError(f"the body is nested past the limit of {MAX_DEPTH} levels", (), "json_invalid") from None
    except msgspec.ValidationError as error:
        cause, keys = str(error)[:300], ", ".join(body_type.__struct_fields__)
        place = re.findall(r"(?:field |at )`(?:\$\.)?(.*)`$", cause)
        raise RequestError(f"{cause}. The body is an object with these keys: {keys}", place) from None
    except msgspec.DecodeError as error:
        cut = f"truncated: the JSON is not complete at byte {len(body)}, or a string ends in half of a surrogate pair"
        cause = str(error).replace("truncated", cut)
        raise RequestError(cause if body else "the body is empty: send a JSON object", (), "json_invalid") from None


def read_predict(body: bytes) -> PredictBody:
    request = read_body(body, PredictBody)
    if request.ads:
        if request.candidates:
            raise RequestError("give `ads` or `candidates`, not both", ["ads"])
    elif not (request.features or request.candidates):
        raise RequestError("give `features`, `candidates`, or both", (), "missing")
    return request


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


INTERNAL_ERROR = Reply(500, encode({"detail": "the server failed on this request, and has logged why"}))
