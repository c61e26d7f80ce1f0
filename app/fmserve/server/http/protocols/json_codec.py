"""The JSON codec. msgspec checks a body's syntax and its top level, and leaves the rows as bytes.

An auction's `candidates` are most of its body, and the encoder checks their syntax as it reads them. So a large body is
first only skimmed: msgspec sees it with a stand-in in their place.
"""

import re
import secrets
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.json.tokens import BACKSLASH
from fmserve.features.limits import MAX_DEPTH
from fmserve.kernels.decimals import Numbers, encode_json
from fmserve.server.http.replies import HttpJob, Reply, catalog_headers
from fmserve.serving.jobs import Codec
from fmserve.serving.requests import PredictRequest, RankRequest, Scores, SkimmedRequest

Body = TypeVar("Body", bound=msgspec.Struct)
_NULL, _ABSENT = Raw(b"null"), Raw()
# No caller can know it, so where it is decoded proves where the text that it replaced was.
STAND_IN_TEXT = secrets.token_hex(12)
STAND_IN = msgspec.json.encode(STAND_IN_TEXT)
_RAW_STAND_IN = Raw(STAND_IN)
_SKIMMED_BYTES = 2048  # msgspec scans a smaller body about as fast as it can be cut.
_CANDIDATES = re.compile(rb'"candidates": ?(?=[\[{])')
_ENDINGS = {ord("["): b"}]", ord("{"): b"]}"}  # Of rows, and of columns.
_GZIP = b"\x1f\x8b"
_decode_skimmed = msgspec.json.Decoder(SkimmedRequest).decode


class _ScoresBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    p_click: Numbers
    ignored: Sequence[str | int] = ()
    unknown_ads: Sequence[Raw] = ()


class _RankingBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    ads: Sequence[str]
    p_click: Numbers
    bid: Sequence[float] | None = None
    value: Sequence[float] | None = None
    ignored: Sequence[str | int] = ()


def read_body(body: bytes, body_type: type[Body]) -> Body:
    try:
        if not body.isascii():  # msgspec does not look inside the strings that it skips.
            body.decode()
        return msgspec.json.decode(body, type=body_type)
    except UnicodeDecodeError as error:
        if body.startswith(_GZIP):
            raise RequestError("the body looks gzipped: send `Content-Encoding: gzip`", (), "json_invalid") from None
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


def is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


def _skim_predict(job: HttpJob) -> PredictRequest | None:
    """Guess that `candidates` ends where the body's last list of objects, or object of lists, does."""
    body = job.body
    if len(body) < _SKIMMED_BYTES or not (key := _CANDIDATES.search(body)):
        return None
    start = key.end()
    end = body.rfind(_ENDINGS[body[start]], start) + 2
    if end < start or body.find(BACKSLASH, start, end) >= 0 or not is_utf8(body):
        return None
    try:
        request = _decode_skimmed(body[:start] + STAND_IN + body[end:])
        if request.candidates != _RAW_STAND_IN:
            return None
        request.candidates = Raw(memoryview(body)[start:end])
        return _checked(request)
    except (msgspec.DecodeError, RecursionError, RequestError):
        return None


def _read_predict(job: HttpJob) -> PredictRequest:
    return _checked(read_body(job.body, PredictRequest))


def _checked(request: PredictRequest) -> PredictRequest:
    # Many clients write a key that they do not use as null.
    if request.features == _NULL:
        request.features = _ABSENT
    if request.candidates == _NULL:
        request.candidates = _ABSENT
    if request.ads == _NULL:
        request.ads = _ABSENT
    if request.ads:
        if request.candidates:
            raise RequestError("give `ads` or `candidates`, not both", ["ads"])
    elif not (request.features or request.candidates):
        raise RequestError("give `features`, `candidates`, or both", (), "missing")
    if request.models:
        if request.model:
            raise RequestError("give `model` or `models`, not both", ["models"])
        request.models = list(dict.fromkeys(request.models))
    if request.id is not None:
        request.check_id()
    return request


def _read_rank(job: HttpJob) -> RankRequest:
    request = read_body(job.body, RankRequest)
    if request.exclude == _NULL:
        request.exclude = _ABSENT
    if request.where == _NULL:
        request.where = _ABSENT
    if request.id is not None:
        request.check_id()
    return request


def _write_scores(request: PredictRequest, answers: Sequence[Scores]) -> Reply:
    if request.models:
        return _reply({"models": {scores.name: _scores_body(scores) for scores in answers}}, _catalogs(answers))
    return _reply(_scores_body(answers[0]), answers[0].catalog)


def _catalogs(answers: Sequence[Scores]) -> str | None:
    """One version as a rule. But a model that the live catalog does not suit may be served with an earlier one."""
    versions = [scores.catalog for scores in answers]
    return versions[0] if len(set(versions)) == 1 else ", ".join(map(str, versions))


def _scores_body(scores: Scores) -> _ScoresBody:
    return _ScoresBody(scores.version, scores.p_click, scores.ignored, scores.unknown_ads)


def _write_ranking(_: RankRequest, answers: Sequence[Scores]) -> Reply:
    (best,) = answers
    return _reply(_RankingBody(best.version, best.ads, best.p_click, best.bid, best.value, best.ignored), best.catalog)


def _reply(body: object, catalog: str | None) -> Reply:
    if catalog is None:
        return Reply(200, encode_json(body))
    return Reply(200, encode_json(body), catalog_headers(catalog))


PREDICT = Codec(_read_predict, _write_scores, skim=_skim_predict)
RANK = Codec(_read_rank, _write_ranking, is_search=True)
