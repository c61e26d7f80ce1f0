"""A request as its transport hands it over, and what stands on either side of it: its caller and its codec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from fmserve.errors import RequestError, UnavailableError
from fmserve.serving.data_plane import DataPlane, Steps

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class InternalError(RequestError):
    status = 500


# These are handed to callers, and never raised.
OVERLOADED = UnavailableError("the server is overloaded")
TOO_LATE = UnavailableError("the request cannot be answered within its deadline")
FAILED = InternalError("the server failed on this request, and has logged why")


class Reply(Struct, gc=False):
    """What a codec writes, and a transport sends."""

    status: int
    content: bytes
    headers: bytes  # Whole lines, the content type among them.


class Caller(Protocol):
    """For each job, one of its two methods is called once, on the event loop. That is so even if it `is_gone`."""

    is_gone: bool

    def respond(self, reply: Reply) -> None: ...

    def refuse(self, error: RequestError) -> None: ...


@dataclass(frozen=True, eq=False)
class Codec(Generic[Request, Answer]):
    """One protocol's form of one kind of request."""

    # It is told whether it runs on the event loop. There, it gives a CapacityError for a body that would take long.
    decode: Callable[[Sequence["Job"], bool], Sequence[Request | RequestError]]
    ask: Callable[[DataPlane, Sequence[Request | RequestError]], Steps[Answer]]  # As a rule, a method of DataPlane.
    encode: Callable[[Request, Answer], Reply]
    # If `decode` leaves the rows' syntax to the encoder, this raises any fault in it, which goes before all others.
    check_syntax: Callable[["Job"], object] | None = None
    is_batched: bool = False  # If not, each request takes turns with the others of its kind.


class Job(Struct, frozen=True, gc=False):
    """Times are those of `time.monotonic`."""

    caller: Caller
    codec: Codec[Any, Any]
    body: bytes
    queued_at: float
    deadline: float
    model: str | None = None  # These two are from the path, if its endpoint has them there.
    version: str | None = None
    json_length: bytes | None = None  # A header, as it was sent, that says where the JSON ends and binary data begins.
