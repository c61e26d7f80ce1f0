"""An inference request as a PredictRequest, and its scores or its fault in the protocol's own form."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import msgspec
from msgspec import Raw, Struct

from fmserve.errors import RequestError, quote
from fmserve.features.encoder import CapacityError, ignored_names
from fmserve.features.json.envelopes import EnvelopeCutter
from fmserve.features.json.python_rows import without_python_words
from fmserve.kernels.decimals import lists_as_json
from fmserve.server.http.protocols.body_reading import Faults, read_body, read_each
from fmserve.server.http.protocols.inference.tensors import Input, read_tensors
from fmserve.server.http.protocols.inference.transcribing import transcribe
from fmserve.server.http.replies import JSON_LENGTH_HEADER, encode, error_reply, http_reply
from fmserve.serving.data_plane import DataPlane
from fmserve.serving.jobs import Codec, Job, Reply
from fmserve.serving.requests import PredictAnswer, PredictBatch, PredictRequest, Unit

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
    data: Raw | None = None
    parameters: dict[str, int] | None = None


class _Response(Struct, omit_defaults=True, gc=False):
    model_name: str
    model_version: str
    outputs: tuple[_Output]
    id: str | int | None = None
    parameters: dict[str, str] | None = None


class InferRequest(PredictRequest):
    wants_binary: bool = False


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def _read_requests(jobs: Sequence[Job], is_on_loop: bool) -> tuple[PredictBatch, Faults]:
    texts, json_ends = [job.data for job in jobs], [job.body_start + (_json_length(job) or 0) for job in jobs]
    envelopes, inputs = _INPUTS.cut(texts, [job.body_start for job in jobs], json_ends)
    rows = transcribe(inputs, json_ends, [*map(len, texts)])
    is_transcribed = (rows.spans[:, 0] < rows.spans[:, 1]).tolist()

    def read_envelope(place: int, envelope: bytes) -> InferRequest | None:
        return _request_of(jobs[place], _decode_envelope(envelope)) if is_transcribed[place] else None

    requests, rows, faults = read_each(jobs, envelopes, rows, read_envelope, partial(_read_whole, is_on_loop))
    return PredictBatch(requests, rows, jobs[0].target.version), faults


def _read_whole(is_on_loop: bool, job: Job) -> tuple[InferRequest, bytes, bytes]:
    body = job.body
    if (json_length := _json_length(job)) is None:
        raise RequestError(f"Inference-Header-Content-Length must be a count of bytes, up to the body's {len(body):,}")
    if is_on_loop and len(body) > _MOST_BYTES_ON_LOOP:
        raise CapacityError("too much work for the event loop")
    whole = _read_json(job)
    rows = read_tensors(whole.inputs, memoryview(body)[json_length:])
    return _request_of(job, whole), *rows


def _read_json(job: Job) -> _Body:
    """Triton's client writes a missing number as Python does, as NaN."""
    return read_body(without_python_words(job.body[: _json_length(job)]), _Body)


def _json_length(job: Job) -> int | None:
    """None if its header is not valid."""
    size = len(job.data) - job.body_start
    if (header := job.json_length) is None:
        return size
    return int(header) if header.strip().isdigit() and len(header) < 20 and int(header) <= size else None


def _request_of(job: Job, envelope: _Envelope) -> InferRequest:
    request = InferRequest(model=job.target.model, id=envelope.id or None)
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
    request.check_id()
    return request


def _write_responses(batch: PredictBatch, indices: Sequence[int], answers: Sequence[PredictAnswer]) -> list[Reply]:
    source, scored, replies = answers[0].source, answers[0].scored, []
    requests = cast(list[InferRequest], [batch.requests[index] for index in indices])
    lists = [] if all(request.wants_binary for request in requests) else lists_as_json(scored.p, scored.rows)
    for place, (rows, ignored) in enumerate(zip(scored.rows_by_request(), scored.ignored_by_request(), strict=True)):
        request, output = requests[place], _Output(OUTPUT, "FP64", (rows.stop - rows.start,))
        parameters = {"ignored": ",".join(map(str, ignored_names(ignored)))} if ignored else None
        response = _Response(source.name, source.version, (output,), request.id, parameters)
        if request.wants_binary:
            data = scored.p[rows].tobytes()
            output.parameters = {"binary_data_size": len(data)}
            head = encode(response)
            replies.append(http_reply(head + data, _BINARY_HEADERS % len(head)))
        else:
            output.data = Raw(lists[place])
            replies.append(http_reply(encode(response)))
    return replies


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


INFER = Codec(_read_requests, DataPlane.predict, _write_responses, check_syntax=_read_json, is_batched=True)
