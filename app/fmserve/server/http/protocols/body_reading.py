"""What the codecs share in reading JSON bodies. msgspec checks the top level, and rows stay as bytes."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.errors import RequestError
from fmserve.features.json.encoder import JsonRows
from fmserve.features.limits import MAX_DEPTH
from fmserve.features.text.pieces import Piece
from fmserve.serving.jobs import Job
from fmserve.serving.requests import (
    PredictBody,
    PredictRequest,
    RankRequest,
    detached,
)

Body = TypeVar("Body", bound=msgspec.Struct)
Faults = dict[int, RequestError]  # By their jobs' places in a batch.
ENVELOPE_ERRORS = msgspec.DecodeError, RecursionError, RequestError
_NULL, _ABSENT = Raw(b"null"), Raw()
_GZIP = b"\x1f\x8b"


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
    """If an envelope gives nothing or fails, its whole body is read. That is slow, but says where a fault is."""
    requests, faults, other_rows = [], {}, {}
    for place, envelope in enumerate(envelopes.tobytes().split(b"\n")[:-1]):
        try:
            request = read_envelope(place, envelope)
        except ENVELOPE_ERRORS:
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


def unless_null(value: Raw) -> Raw:
    """Many clients write a key that they do not use as null."""
    return _ABSENT if value == _NULL else value


def check_models(request: PredictRequest | PredictBody | RankRequest) -> None:
    if request.models:
        if request.model:
            raise RequestError("give `model` or `models`, not both", ["models"])
        request.models = list(dict.fromkeys(request.models))
