"""A request as its transport hands it over, and what stands on either side of it: its caller and its codec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from fmserve.errors import RequestError, UnavailableError
from fmserve.serving.data_plane import DataPlane, Steps

Requests = TypeVar("Requests")
Answer = TypeVar("Answer")


class InternalError(RequestError):
    status = 500


# These are handed to callers, and never raised.
OVERLOADED = UnavailableError("the server is overloaded")
TOO_LATE = UnavailableError("the request cannot be answered within its deadline")
FAILED = InternalError("the server failed on this request, and has logged why")


Reply = bytes  # All that a transport sends, as a codec wrote it.


class Caller(Protocol):
    """For each job, one of its two methods is called once, on the event loop. That is so even if it `is_gone`."""

    is_gone: bool

    def respond(self, reply: Reply) -> bool:
        """Says whether it was sent."""

    def refuse(self, error: RequestError) -> None: ...


@dataclass(frozen=True, eq=False)
class Codec(Generic[Requests, Answer]):
    """One protocol's form of one kind of request. Each of its functions takes many requests at once."""

    # Gives the jobs' requests, less those that have a fault, and the faults by their jobs' places. It is told whether
    # it runs on the event loop. There, a body that would take long gets a CapacityError.
    decode: Callable[[Sequence["Job"], bool], tuple[Requests, dict[int, RequestError]]]
    ask: Callable[[DataPlane, Requests], Steps[Answer]]  # As a rule, a method of DataPlane.
    encode: Callable[[Requests, Sequence[int], Answer], Sequence[Reply]]  # A reply for each of these indices.
    # If `decode` leaves the rows' syntax to the encoder, this raises any fault in it, which goes before all others.
    check_syntax: Callable[["Job"], object] | None = None
    is_batched: bool = False  # If not, each request takes turns with the others of its kind.


class Target(Struct, frozen=True, eq=False):
    """What a request's URL says. The jobs of one batch share one of these."""

    codec: Codec[Any, Any]
    route: int | None = None  # Where in the metrics' ROUTES its replies count, unless its caller counts them.
    model: str | None = None
    version: str | None = None


class Job(Struct, frozen=True, gc=False):
    """Times are those of `time.monotonic`."""

    caller: Caller
    target: Target
    data: bytes  # It ends with the body.
    body_start: int
    began_at: float  # When its first byte was read.
    queued_at: float
    deadline: float
    json_length: bytes | None = None  # A header, as it was sent, that says where the JSON ends and binary data begins.

    @property
    def body(self) -> bytes:
        return self.data[self.body_start :]
