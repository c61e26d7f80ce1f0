"""An inference request as a PredictRequest, and its scores or its fault in the protocol's own form."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
from msgspec import Raw, Struct

from fmserve.errors import RequestError, quote
from fmserve.features.encoder import CapacityError, ignored_names
from fmserve.features.json.envelopes import EnvelopeCutter
from fmserve.features.json.python_rows import without_python_words
from fmserve.kernels.decimals import Numbers, encode_json
from fmserve.server.http.protocols.inference.tensors import Input, read_tensors
from fmserve.server.http.protocols.inference.transcribing import transcribe
from fmserve.server.http.protocols.json_codec import read_body, request_or_fault
from fmserve.server.http.replies import JSON, JSON_LENGTH_HEADER, error_reply
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Job, Reply
from fmserve.serving.requests import Scores, Unit, VersionedRequest

OUTPUT = "p_click"
_INPUTS = EnvelopeCutter(b"inputs")
_BINARY_HEADERS = b"content-type: application/octet-stream\r\n" + JSON_LENGTH_HEADER + b": %d\r\n"
_MOST_BYTES_ON_LOOP = 16 << 10  # `read_tensors` takes up to 0.3 µs a byte.


class _Parameters(Struct, gc=False):
    unit: Unit = None
    binary_data_output: bool = False


class _OutputParameters(Struct, gc=False):
    binary_data: bool | None = None
    classification: int | None = None  # These two would ask Triton for another kind of reply.
    shared_memory_region: str | None = None


class _RequestedOutput(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    parameters: _OutputParameters | None = None


class _Envelope(Struct, forbid_unknown_fields=True, gc=False):
    id: str | None = None
    parameters: _Parameters | None = None
    outputs: list[_RequestedOutput] | None = None
    model_name: str | None = None  # KServe's client adds it. The path decides.


class _Body(_Envelope, kw_only=True):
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


def _read_requests(jobs: Sequence[Job], is_on_loop: bool) -> list[InferRequest | RequestError]:
    envelopes = _INPUTS.cut([job.body[: _json_length(job) or 0] for job in jobs])
    return [
        request_or_fault(partial(_read_request, envelope, inputs, is_on_loop), job)
        for job, (envelope, (inputs, _)) in zip(jobs, envelopes, strict=True)
    ]


def _read_request(envelope: bytes, inputs_start: int, is_on_loop: bool, job: Job) -> InferRequest:
    if (json_length := _json_length(job)) is None:
        raise RequestError(
            f"Inference-Header-Content-Length must be a count of bytes, up to the body's {len(job.body):,}"
        )
    if inputs_start and (rows := transcribe(job.body, inputs_start, json_length)):
        with suppress(msgspec.DecodeError, RecursionError):
            return _request_of(job, _decode_envelope(envelope), *rows)
    if is_on_loop and len(job.body) > _MOST_BYTES_ON_LOOP:
        raise CapacityError("too much work for the event loop")
    body = _read_json(job)
    return _request_of(job, body, *read_tensors(body.inputs, memoryview(job.body)[json_length:]))


def _read_json(job: Job) -> _Body:
    """Triton's client writes a missing number as Python does, as NaN."""
    return read_body(without_python_words(job.body[: _json_length(job)]), _Body)


def _json_length(job: Job) -> int | None:
    """None if its header is not valid."""
    if (header := job.json_length) is None:
        return len(job.body)
    return int(header) if header.strip().isdigit() and len(header) < 20 and int(header) <= len(job.body) else None


def _request_of(job: Job, envelope: _Envelope, features: bytes, candidates: bytes) -> InferRequest:
    request = InferRequest(Raw(features), Raw(candidates), model=job.model, version=job.version, id=envelope.id)
    if envelope.parameters is not None:
        request.unit, request.wants_binary = envelope.parameters.unit, envelope.parameters.binary_data_output
    for output in envelope.outputs or ():
        if output.name != OUTPUT:
            raise RequestError(f"the only output is {OUTPUT!r}, not {quote(output.name)}")
        parameters = output.parameters or _OutputParameters()
        if parameters.classification or parameters.shared_memory_region:
            name = "classification" if parameters.classification else "shared_memory_region"
            raise RequestError(
                f"the output parameter {name!r} is not served. Leave it out, to get the scores in the reply"
            )
        if parameters.binary_data is not None:
            request.wants_binary = parameters.binary_data
    if request.id is not None:
        request.check_id()
    return request


def _write_response(request: InferRequest, answers: Sequence[Scores]) -> Reply:
    (scores,) = answers
    output = _Output(OUTPUT, "FP64", (len(scores.p_click),))
    parameters = {"ignored": ",".join(map(str, ignored_names(scores.ignored)))} if scores.ignored else None
    response = _Response(scores.name, scores.version, (output,), request.id, parameters)
    if not request.wants_binary:
        output.data = scores.p_click
        return Reply(200, encode_json(response), JSON)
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


INFER = Codec(_read_requests, DataPlane.predict, _write_response, check_syntax=_read_json, is_batched=True)
