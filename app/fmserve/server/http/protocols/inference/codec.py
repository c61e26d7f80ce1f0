"""An inference request as a PredictRequest, and its scores or its fault in the protocol's own form."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec import Raw, Struct

from fmserve.errors import RequestError, quote
from fmserve.kernels.decimals import Numbers, encode_json
from fmserve.server.http.protocols.inference.tensors import Input, read_tensors
from fmserve.server.http.protocols.inference.transcribing import transcribe
from fmserve.server.http.protocols.json_codec import STAND_IN, STAND_IN_TEXT, is_utf8, read_body
from fmserve.server.http.replies import HttpJob, Reply, error_reply
from fmserve.serving.jobs import Codec
from fmserve.serving.requests import Scores, Unit, VersionedRequest

OUTPUT = "p_click"
_INPUTS = b'"inputs":['
_JSON_LENGTH = b"inference-header-content-length"
_BINARY_HEADERS = b"content-type: application/octet-stream\r\n" + _JSON_LENGTH + b": %d\r\n"
_MOST_BYTES_ON_LOOP = 16 << 10  # `read_any_form` takes up to 0.3 µs a byte.


class _Parameters(Struct, gc=False):
    unit: Unit = None
    binary_data_output: bool = False


class _OutputParameters(Struct, forbid_unknown_fields=True, gc=False):
    binary_data: bool | None = None


class _RequestedOutput(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    parameters: _OutputParameters | None = None


class _Envelope(Struct, forbid_unknown_fields=True, gc=False):
    inputs: Literal[STAND_IN_TEXT]  # type: ignore[valid-type]
    id: str | None = None
    parameters: _Parameters | None = None
    outputs: list[_RequestedOutput] | None = None
    model_name: str | None = None  # KServe's client adds it. The path decides.


class _Body(_Envelope):
    inputs: list[Input]


class _Output(Struct, omit_defaults=True, gc=False):
    name: str
    datatype: str
    shape: tuple[int]
    data: Numbers | None = None
    parameters: dict[str, int] | None = None


class _Response(Struct, omit_defaults=True, gc=False):
    model_name: str
    model_version: str
    outputs: tuple[_Output]
    id: str | int | None = None
    parameters: dict[str, str] | None = None


class InferRequest(VersionedRequest):
    wants_binary: bool = False


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def read_usual_form(body: bytes, json_length: int) -> tuple[_Envelope, bytes, bytes] | None:
    """What `read_any_form` gives, or None if the body is not in the form that clients write, or has any fault."""
    start = body.find(_INPUTS, 0, json_length) + len(_INPUTS) - 1
    if start < len(_INPUTS) or (found := transcribe(body, start, json_length)) is None:
        return None
    end, features, candidates = found
    rest = body[:start] + STAND_IN + body[end:json_length]
    if end > json_length or not (is_utf8(rest) and is_utf8(features) and is_utf8(candidates)):
        return None
    try:
        return _decode_envelope(rest), features, candidates
    except (msgspec.DecodeError, RecursionError):
        return None


def read_any_form(body: bytes, json_length: int) -> tuple[_Envelope, bytes, bytes]:
    envelope = read_body(body[:json_length], _Body)
    return envelope, *read_tensors(envelope.inputs, memoryview(body)[json_length:])


def _json_length(job: HttpJob) -> int:
    if (header := job.headers.get(_JSON_LENGTH)) is None:
        return len(job.body)
    if not (header.strip().isdigit() and len(header) < 20 and int(header) <= len(job.body)):
        raise RequestError(
            f"Inference-Header-Content-Length must be a count of bytes, up to the body's {len(job.body):,}"
        )
    return int(header)


def _read_usual_request(job: HttpJob) -> InferRequest | None:
    found = read_usual_form(job.body, _json_length(job))
    return _request_of(job, *found) if found else None


def _read_any_request(job: HttpJob) -> InferRequest:
    return _request_of(job, *read_any_form(job.body, _json_length(job)))


def _request_of(job: HttpJob, envelope: _Envelope, features: bytes, candidates: bytes) -> InferRequest:
    job.body_bytes = max(job.body_bytes, len(features) + len(candidates))  # Scratch space is sized by it.
    request = InferRequest(Raw(features), Raw(candidates), model=job.model, version=job.version, id=envelope.id)
    if envelope.parameters is not None:
        request.unit, request.wants_binary = envelope.parameters.unit, envelope.parameters.binary_data_output
    for output in envelope.outputs or ():
        if output.name != OUTPUT:
            raise RequestError(f"the only output is {OUTPUT!r}, not {quote(output.name)}")
        if output.parameters is not None and output.parameters.binary_data is not None:
            request.wants_binary = output.parameters.binary_data
    if request.id is not None:
        request.check_id()
    return request


def _write_response(request: InferRequest, answers: Sequence[Scores]) -> Reply:
    (scores,) = answers
    output = _Output(OUTPUT, "FP64", (len(scores.p_click),))
    parameters = {"ignored": ",".join(map(str, scores.ignored))} if scores.ignored else None
    response = _Response(scores.name, scores.version, (output,), request.id, parameters)
    if not request.wants_binary:
        output.data = scores.p_click
        return Reply(200, encode_json(response))
    data = np.asarray(scores.p_click, np.float64).tobytes()
    output.parameters = {"binary_data_size": len(data)}
    head = encode_json(response)
    return Reply(200, head + data, _BINARY_HEADERS % len(head))


def refusal(error: RequestError) -> Reply:
    """The protocol calls every fault in a request 400. The encoder's are placed by input and row."""
    match error.place:
        case ("features" | "candidates", str(name)):
            message = f"input {quote(name)}: {error.cause}"
        case ("candidates", int(row), str(name)):
            message = f"input {quote(name)}, row {row}: {error.cause}"
        case ("features" | "candidates" | "model", *_):
            message = error.cause
        case _:
            message = str(error)
    return error_reply(400 if error.status == 422 else error.status, {"error": message})


INFER = Codec(_read_any_request, _write_response, skim=_read_usual_request, most_bytes_on_loop=_MOST_BYTES_ON_LOOP)
