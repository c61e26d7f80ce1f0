"""/predict: from a batch of bodies to a PredictBatch, and from its answers to replies."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.json.encoder import JsonRows
from fmserve.features.json.envelopes import EnvelopeCutter
from fmserve.features.text.pieces import Piece
from fmserve.server.http.protocols.body_reading import (
    ENVELOPE_ERRORS,
    Faults,
    check_models,
    read_body,
    read_each,
    unless_null,
)
from fmserve.server.http.protocols.score_replies import score_replies
from fmserve.server.http.replies import JSON, encode, http_reply, json_headers
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Job, Reply
from fmserve.serving.requests import (
    PredictAnswer,
    PredictBatch,
    PredictBody,
    PredictRequest,
)

Predict = TypeVar("Predict", PredictRequest, PredictBody)
_ROWS = EnvelopeCutter(b"features", b"candidates")
_decoder = msgspec.json.Decoder(PredictRequest)


def _read_predicts(jobs: Sequence[Job], _is_on_loop: bool) -> tuple[PredictBatch, Faults]:
    """msgspec sees only the envelopes, and as a rule all at once."""
    envelopes, rows = _ROWS.cut([job.data for job in jobs], [job.body_start for job in jobs])
    faults: Faults = {}
    try:
        requests = _decoder.decode_lines(envelopes.data)
        if [request for request in requests if request.ads or request.models]:
            requests = [_checked(request, rows.pieces(place)[1]) for place, request in enumerate(requests)]
    except ENVELOPE_ERRORS:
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
    body.features, body.candidates = unless_null(body.features), unless_null(body.candidates)
    if not (body.features or body.candidates or unless_null(body.ads)):
        raise RequestError("give `features`, `candidates`, or both", (), "missing")
    _checked(body, body.candidates).check_id()
    return body


def _checked(request: Predict, candidates: Piece) -> Predict:
    request.ads = unless_null(request.ads)
    if request.ads and candidates:
        raise RequestError("give `ads` or `candidates`, not both", ["ads"])
    check_models(request)
    return request


def _write_scores(batch: PredictBatch, indices: Sequence[int], answers: Sequence[PredictAnswer]) -> list[Reply]:
    source = answers[0].source
    headers = JSON if source.catalog is None else json_headers(*[answer.source.catalog for answer in answers])
    if not batch.requests[indices[0]].models:
        return score_replies(answers[0].scored, source.version, headers)
    names = [answer.source.name for answer in answers]
    by_model = [map(_content, score_replies(answer.scored, answer.source.version, b"")) for answer in answers]
    return [
        http_reply(encode({"models": dict(zip(names, contents, strict=True))}), headers)
        for contents in zip(*by_model, strict=True)
    ]


def _content(reply: Reply) -> Raw:
    """Under `models`, each model has just what it would have replied alone."""
    return Raw(reply.partition(b"\r\n\r\n")[2])


PREDICT = Codec(_read_predicts, DataPlane.predict, _write_scores, check_syntax=read_predict, is_batched=True)
