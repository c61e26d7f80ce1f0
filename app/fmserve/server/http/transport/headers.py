"""What a request's headers say: how long its caller can wait, and how the body is compressed."""

import math
import socket
import struct
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping

from fmserve.errors import RequestError, TooLargeError, quote
from fmserve.features.limits import MAX_BODY_BYTES
from fmserve.server.http.replies import HttpError

Headers = Mapping[bytes, bytes]
MAX_HEAD_BYTES, MAX_HEADERS = 64 << 10, 200
LONGEST_URL = 1024  # Of those that go straight to the batcher.
DEADLINE_HEADER = b"x-deadline-ms"
_ZLIB_WINDOWS = {b"gzip": 16 + zlib.MAX_WBITS, b"x-gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_STEP_BYTES, _COMPRESSED_STEP_BYTES = 128 << 10, 32 << 10
_MOST_GZIP_MEMBERS = 1000
# TCP_INFO counts in the ticks of Linux, which is also the resolution of CLOCK_MONOTONIC_COARSE, clock number 6.
SYSTEM_TICK = time.clock_getres(6) if sys.platform == "linux" else 0.0


def join_repeated(lines: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """To HTTP, lines of one name are one list."""
    headers: dict[bytes, bytes] = {}
    for name, value in lines:
        headers[name] = headers[name] + b", " + value if name in headers else value
    return headers


def read_budget(header: bytes) -> float:
    """X-Deadline-Ms, in seconds."""
    try:
        if math.isfinite(milliseconds := float(header)):
            return milliseconds / 1000
    except ValueError:
        pass
    raise RequestError("expected a number of milliseconds", ["header", "x-deadline-ms"], "header")


def time_in_socket(connection: socket.socket) -> float:
    """At least how long the last bytes read had waited in the socket, where no clock of ours could see them."""
    if sys.platform != "linux":
        return 0.0
    try:
        facts = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
    except OSError:  # It has just been closed.
        return 0.0
    (last_data_received_ms,) = struct.unpack_from("I", facts, 52)
    return max(float(last_data_received_ms) / 1000 - SYSTEM_TICK, 0.0)


def body_too_large() -> TooLargeError:
    return TooLargeError(f"the body is past the limit of {MAX_BODY_BYTES:,} bytes")


def read_compression(headers: Headers) -> bytes | None:
    """The name of the body's compression. The parser has already undone `chunked`."""
    found = None
    for header, plain, status in ((b"content-encoding", b"identity", 415), (b"transfer-encoding", b"chunked", 501)):
        for name in map(bytes.strip, headers.get(header, b"").lower().split(b",")):
            if name in _ZLIB_WINDOWS and found is None:
                found = name
            elif name not in (plain, b""):
                given = f"{header.decode()} {quote(headers[header].decode('latin-1'))}"
                raise HttpError(
                    status, f"cannot read {given}: send the body plain, or compressed once by gzip or deflate"
                )
    return found


def decompress(body: bytes, compression: bytes) -> Iterator[bytes]:
    """In pieces that each take about a millisecond at most. Gzip may have several members, one after another."""
    at = 0
    try:
        for _ in range(1 if compression == b"deflate" else _MOST_GZIP_MEMBERS):
            stream = zlib.decompressobj(_ZLIB_WINDOWS[compression])
            while not stream.eof:
                piece = stream.decompress(data := body[at : at + _COMPRESSED_STEP_BYTES], _STEP_BYTES)
                if not (data or piece or stream.eof):
                    raise zlib.error("it is cut short")
                at += len(data) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
                yield piece
            if at == len(body):
                return
        if compression != b"deflate":
            raise TooLargeError(f"the body is past the limit of {_MOST_GZIP_MEMBERS:,} gzip members")
        raise zlib.error("more follows its end")
    except zlib.error as error:
        raise HttpError(400, f"the body is not valid {compression.decode()}: {error}") from None
