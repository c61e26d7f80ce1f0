"""The JSON codec. msgspec checks a body's top level, and the rows stay as bytes for the encoder."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.catalog.catalog import Catalog
from fmserve.errors import RequestError
from fmserve.features.json.encoder import JsonRows
from fmserve.features.json.envelopes import EnvelopeCutter
from fmserve.features.limits import MAX_DEPTH
from fmserve.features.text.pieces import Piece
from fmserve.server.http.protocols.score_replies import score_replies
from fmserve.server.http.replies import JSON, encode, http_reply
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Job, Reply
from fmserve.serving.requests import (
    PredictBatch,
    PredictBody,
    PredictRequest,
    RankAnswer,
    RankRequest,
    RowAnswer,
    RowRequest,
    Scores,
    detached,
)

Body = TypeVar("Body", bound=msgspec.Struct)
Predict = TypeVar("Predict", PredictRequest, PredictBody)
Faults = dict[int, RequestError]
_NULL, _ABSENT = Raw(b"null"), Raw()
_GZIP = b"\x1f\x8b"
_ROWS = EnvelopeCutter(b"features", b"candidates")
_decoder = msgspec.json.Decoder(PredictRequest)
_DOUBTS = msgspec.DecodeError, RecursionError, RequestError


class _RankingBody(msgspec.Struct, omit_defaults=True, gc=False):
    version: str
    ads: Sequence[str] | None = None
    p_click: Sequence[float] | None = None
    bid: Sequence[float] | None = None
    value: Sequence[float] | None = None
    ignored: Raw | None = None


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


def each_job(read: Callable[[Job], Body]) -> Callable[[Sequence[Job], bool], tuple[list[Body], Faults]]:
    """A codec's `decode`, from a function that reads one job or raises its fault."""

    def decode(jobs: Sequence[Job], _is_on_loop: bool) -> tuple[list[Body], Faults]:
        requests, faults = [], {}
        for place, job in enumerate(jobs):
            try:
                requests.append(read(job))
            except RequestError as error:
                faults[place] = detached(error)
        return requests, faults

    return decode


def read_each(
    jobs: Sequence[Job],
    envelopes: NDArray[np.uint8],
    rows: JsonRows,
    read_envelope: Callable[[int, bytes], PredictRequest | None],
    read_whole: Callable[[Job], tuple[PredictRequest, Piece, Piece]],
) -> tuple[list[PredictRequest], JsonRows, Faults]:
    """If an envelope gives nothing or is in doubt, its whole body is read. That is slow, but says where a fault is."""
    requests, faults, other_rows = [], {}, {}
    for place, envelope in enumerate(envelopes.tobytes().split(b"\n")[:-1]):
        try:
            request = read_envelope(place, envelope)
        except _DOUBTS:
            request = None
        try:
            if request is None:
                request, *other_rows[place] = read_whole(jobs[place])
            requests.append(request)
        except RequestError as error:
            faults[place] = detached(error)
    if faults or other_rows:
        kept = [other_rows.get(place) or rows.pieces(place) for place in range(len(jobs)) if place not in faults]
        rows = JsonRows.of(*chain.from_iterable(kept))
    return requests, rows, faults


def _read_predicts(jobs: Sequence[Job], _is_on_loop: bool) -> tuple[PredictBatch, Faults]:
    """msgspec sees only the envelopes, and as a rule all at once."""
    envelopes, rows = _ROWS.cut([job.data for job in jobs], [job.body_start for job in jobs])
    faults: Faults = {}
    try:
        requests = _decoder.decode_lines(envelopes.data)
        if [request for request in requests if request.ads or request.models]:
            requests = [_checked(request, rows.pieces(place)[1]) for place, request in enumerate(requests)]
    except _DOUBTS:
        requests, rows, faults = read_each(jobs, envelopes, rows, partial(_read_envelope, rows), _read_whole)
    return PredictBatch(requests, rows), faults


def _read_envelope(rows: JsonRows, place: int, envelope: bytes) -> PredictRequest:
    return _checked(_decoder.decode(envelope), rows.pieces(place)[1])


def _read_whole(job: Job) -> tuple[PredictRequest, Raw, Raw]:
    body = read_predict(job)
    request = PredictRequest(id=body.id, ads=body.ads, models=body.models, model=body.model, unit=body.unit)
    return request, body.features, body.candidates


def read_predict(job: Job) -> PredictBody:
    body = read_body(job.body, PredictBody)
    body.features, body.candidates = _given(body.features), _given(body.candidates)
    if not (body.features or body.candidates or _given(body.ads)):
        raise RequestError("give `features`, `candidates`, or both", (), "missing")
    _checked(body, body.candidates).check_id()
    return body


def _given(value: Raw) -> Raw:
    """Many clients write a key that they do not use as null."""
    return _ABSENT if value == _NULL else value


def _checked(request: Predict, candidates: Piece) -> Predict:
    request.ads = _given(request.ads)
    if request.ads and candidates:
        raise RequestError("give `ads` or `candidates`, not both", ["ads"])
    _check_models(request)
    return request


def _check_models(request: PredictRequest | PredictBody | RankRequest) -> None:
    if request.models:
        if request.model:
            raise RequestError("give `model` or `models`, not both", ["models"])
        request.models = list(dict.fromkeys(request.models))


def _read_rank(job: Job) -> RankRequest:
    request = read_body(job.body, RankRequest)
    request.exclude, request.where = _given(request.exclude), _given(request.where)
    _check_models(request)
    request.check_id()
    return request


def _write_scores(batch: PredictBatch, indices: Sequence[int], answers: Sequence[Scores]) -> list[Reply]:
    source = answers[0].source
    headers = JSON if source.catalog is None else _headers(*[scores.source.catalog for scores in answers])
    if not batch.requests[indices[0]].models:
        return score_replies(answers[0].scored, source.version, headers)
    names = [scores.source.name for scores in answers]
    by_model = [map(_content, score_replies(scores.scored, scores.source.version, b"")) for scores in answers]
    return [
        http_reply(encode({"models": dict(zip(names, contents, strict=True))}), headers)
        for contents in zip(*by_model, strict=True)
    ]


def _content(reply: Reply) -> Raw:
    return Raw(reply.partition(b"\r\n\r\n")[2])


def _write_ranking(
    requests: Sequence[RankRequest], indices: Sequence[int], answers: Sequence[RankAnswer]
) -> list[Reply]:
    best, headers = answers[0].ranking, _headers(*[one.source.catalog for one in answers])
    if not requests[indices[0]].models:
        return [http_reply(encode(_ranking_body(answers[0], best.ads, best.bid, best.value)), headers)]
    ranked = {"ads": best.ads, "value": best.p_click if best.value is None else best.value}
    bids, models = (
        {} if best.bid is None else {"bid": best.bid},
        {one.source.name: _ranking_body(one) for one in answers},
    )
    return [http_reply(encode(ranked | bids | {"models": models}), headers)]


def _ranking_body(
    answer: RankAnswer, ads: list[str] | None = None, bid: list[float] | None = None, value: list[float] | None = None
) -> _RankingBody:
    p_click, ignored, *_ = answer.ranking
    return _RankingBody(answer.source.version, ads, p_click, bid, value, Raw(ignored) if ignored else None)


def _write_row_answer(_: Sequence[RowRequest], __: Sequence[int], answer: RowAnswer) -> list[Reply]:
    return [http_reply(answer.json, _headers(answer.catalog))]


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
