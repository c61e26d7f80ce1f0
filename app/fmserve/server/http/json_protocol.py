"""The JSON codec. msgspec checks a body's syntax and its top level, and leaves the rows as bytes."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.limits import MAX_DEPTH
from fmserve.server.http.replies import Reply, encode
from fmserve.serving.jobs import Codec
from fmserve.serving.requests import PredictRequest, RankRequest, Scores

Body = TypeVar("Body", bound=msgspec.Struct)


class _ScoresBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    p_click: Sequence[float | None]
    ignored: Sequence[str | int] = ()
    unknown_ads: Sequence[Raw] = ()


class _RankingBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    ads: Sequence[str]
    p_click: Sequence[float | None]
    ignored: Sequence[str | int] = ()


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


def read_predict(body: bytes) -> PredictRequest:
    request = read_body(body, PredictRequest)
    if request.ads:
        if request.candidates:
            raise RequestError("give `ads` or `candidates`, not both", ["ads"])
    elif not (request.features or request.candidates):
        raise RequestError("give `features`, `candidates`, or both", (), "missing")
    return request


def _write_scores(scores: Scores) -> Reply:
    body = encode(_ScoresBody(scores.version, scores.p_click, scores.ignored, scores.unknown_ads))
    return Reply(200, body, _catalog_header(scores)) if scores.catalog else Reply(200, body)


def _write_ranking(scores: Scores) -> Reply:
    body = encode(_RankingBody(scores.version, scores.ads, scores.p_click, scores.ignored))
    return Reply(200, body, _catalog_header(scores))


def _catalog_header(scores: Scores) -> bytes:
    return f"x-catalog-version: {scores.catalog}\r\n".encode()


PREDICT = Codec(read_predict, _write_scores)
RANK = Codec(partial(read_body, body_type=RankRequest), _write_ranking, is_search=True)
