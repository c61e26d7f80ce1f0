"""The JSON codec. msgspec checks a body's top level, and the rows stay as bytes for the encoder."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
from msgspec import Raw

from fmserve.catalog.catalog import Catalog
from fmserve.errors import RequestError
from fmserve.features.encoder import NOTHING_IGNORED, Ignored
from fmserve.features.json.envelopes import EnvelopeCutter
from fmserve.features.limits import MAX_DEPTH
from fmserve.kernels.decimals import Numbers, encode_json
from fmserve.server.http.replies import JSON
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Job, Reply
from fmserve.serving.requests import PredictRequest, RankRequest, RowAnswer, RowRequest, Scores, detached

Body = TypeVar("Body", bound=msgspec.Struct)
_NULL, _ABSENT = Raw(b"null"), Raw()
_GZIP = b"\x1f\x8b"
_ROWS = EnvelopeCutter(b"features", b"candidates")
_decode_envelope = msgspec.json.Decoder(PredictRequest).decode


class _ScoresBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    p_click: Numbers
    ignored: Ignored = NOTHING_IGNORED
    unknown_ads: Sequence[Raw] = ()


class _RankingBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    ads: Sequence[str]
    p_click: Numbers
    bid: Sequence[float] | None = None
    value: Sequence[float] | None = None
    ignored: Ignored = NOTHING_IGNORED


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


def each_job(read: Callable[[Job], Body]) -> Callable[[Sequence[Job], bool], list[Body | RequestError]]:
    """A codec's `decode`, from a function that reads one job or raises its fault."""
    return lambda jobs, _: [request_or_fault(read, job) for job in jobs]


def request_or_fault(read: Callable[[Job], Body], job: Job) -> Body | RequestError:
    try:
        return read(job)
    except RequestError as error:
        return detached(error)


def _read_predicts(jobs: Sequence[Job], _is_on_loop: bool) -> list[PredictRequest | RequestError]:
    """msgspec sees only the envelopes, unless one has a fault. Then it reads that whole body, to say where."""
    requests: list[PredictRequest | RequestError] = []
    for job, (envelope, spans) in zip(jobs, _ROWS.cut([job.body for job in jobs]), strict=True):
        features, features_end, candidates, candidates_end = spans
        try:
            request = _decode_envelope(envelope)
            if features:
                request.features = Raw(job.body[features:features_end])
            if candidates:
                request.candidates = Raw(memoryview(job.body)[candidates:candidates_end])
            requests.append(_checked(request))
        except (msgspec.DecodeError, RecursionError, RequestError):
            requests.append(request_or_fault(read_predict, job))
    return requests


def read_predict(job: Job) -> PredictRequest:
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
        _check_models(request)
    if request.id is not None:
        request.check_id()
    return request


def _check_models(request: PredictRequest | RankRequest) -> None:
    if request.model:
        raise RequestError("give `model` or `models`, not both", ["models"])
    request.models = list(dict.fromkeys(request.models or ()))


def _read_rank(job: Job) -> RankRequest:
    request = read_body(job.body, RankRequest)
    if request.exclude == _NULL:
        request.exclude = _ABSENT
    if request.where == _NULL:
        request.where = _ABSENT
    if request.models:
        _check_models(request)
    if request.id is not None:
        request.check_id()
    return request


def _write_scores(request: PredictRequest, answers: Sequence[Scores]) -> Reply:
    if request.models:
        content = encode_json({"models": {scores.name: _scores_body(scores) for scores in answers}})
    else:
        content = encode_json(_scores_body(answers[0]))
    return Reply(200, content, JSON if answers[0].catalog is None else _headers(*[one.catalog for one in answers]))


def _scores_body(scores: Scores) -> _ScoresBody:
    return _ScoresBody(scores.version, scores.p_click, scores.ignored, scores.unknown_ads)


def _write_ranking(request: RankRequest, answers: Sequence[Scores]) -> Reply:
    best = answers[0]
    if request.models:
        ranked = {"ads": best.ads, "value": best.p_click if best.value is None else best.value}
        bids, models = {} if best.bid is None else {"bid": best.bid}, {one.name: _scores_body(one) for one in answers}
        return Reply(200, encode_json(ranked | bids | {"models": models}), _headers(*[one.catalog for one in answers]))
    body = _RankingBody(best.version, best.ads, best.p_click, best.bid, best.value, best.ignored)
    return Reply(200, encode_json(body), _headers(best.catalog))


def _write_row_answer(_: RowRequest, answer: RowAnswer) -> Reply:
    return Reply(200, answer.json, _headers(answer.catalog))


def _headers(*catalogs: Catalog | None) -> bytes:
    """One version as a rule. But a model that the live catalog does not suit is served with an earlier one."""
    versions = [catalog.version for catalog in catalogs if catalog is not None]
    named = versions[0] if len(set(versions)) == 1 else ", ".join(versions)
    return b"%sx-catalog-version: %s\r\n" % (JSON, named.encode()) if named else JSON


_read_rows = each_job(lambda job: read_body(job.body, RowRequest))
PREDICT = Codec(_read_predicts, DataPlane.predict, _write_scores, check_syntax=read_predict, is_batched=True)
RANK = Codec(each_job(_read_rank), DataPlane.rank, _write_ranking)
EXPLAIN = Codec(_read_rows, DataPlane.explain, _write_row_answer)
EMBED = Codec(_read_rows, DataPlane.embed, _write_row_answer)
