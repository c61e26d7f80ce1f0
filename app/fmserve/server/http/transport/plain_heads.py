"""Reads the heads of many requests in one kernel call. Parsing one in Python costs more than scoring an impression.

A read is *plain* if it is exactly one whole HTTP/1.1 POST, strictly well formed, that keeps its connection open and has
no header that changes how its body is read. Any other is left to httptools, and a test holds the two equal.
"""

from collections.abc import Sequence

import numpy as np

from fmserve.features.json.encoder import join_pieces
from fmserve.features.text.values import SPACE, ZERO, skip_digits
from fmserve.kernels.compiling import WritableBytes, WritableIntMatrix, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import byte_at, int32_at, match_32_bytes, trailing_zeros
from fmserve.kernels.word_lists import index_in, word_list
from fmserve.server.http.replies import JSON_LENGTH_HEADER
from fmserve.server.http.transport.headers import DEADLINE_HEADER, MAX_HEADERS

URL_START = len(b"POST ")
_LONGEST_URL, _LONGEST_HEAD = 1024, 4096
_REPORTED = (DEADLINE_HEADER, b"authorization", JSON_LENGTH_HEADER)
_NOT_PLAIN = (b"content-encoding", b"transfer-encoding", b"expect", b"upgrade", b"proxy-connection")
_NAMED = word_list(*_REPORTED, b"content-length", b"connection", *_NOT_PLAIN)
_LENGTH, _CONNECTION, _FIRST_NOT_PLAIN = range(len(_REPORTED), len(_REPORTED) + 3)
_POST, _VERSION, _KEEP_ALIVE = map(word_list, (b"POST /", b" HTTP/1.1\r\n", b"keep-alive"))
# What a byte of a header's name is in lower case, or 0 if it is unusual there.
_LOWERED = np.array(
    [ord(chr(byte).lower()) * (bytes([byte]).isalnum() or byte in b"-_") for byte in range(256)], np.uint8
)
_COLON, _END_OF_LINE = ord(":"), int.from_bytes(b"\r\n", "little")


def read_plain_heads(reads: Sequence[bytes]) -> list[list[int]]:
    """For each read: where its URL ends and its body starts, which is 0 unless it is plain. Then the start and the end
    of the values of X-Deadline-Ms, Authorization and Inference-Header-Content-Length, which are 0 for an absent one."""
    text, lengths = join_pieces([data[:_LONGEST_HEAD] for data in reads])  # Bodies would fill the processor's cache.
    places = np.zeros((len(reads), 2 + 2 * len(_REPORTED)), np.int32)
    _read_heads(np.frombuffer(text, np.uint8), lengths, np.fromiter(map(len, reads), np.int32, len(reads)), places)
    rows: list[list[int]] = places.tolist()
    return rows


@inline
def _skip_bytes(text: WritableBytes, at: int, lowest: int, highest: int) -> int:
    while True:
        count = trailing_zeros(~match_32_bytes(text, at, lowest, highest))
        at += count
        if count < 32:
            return at


@inline
def _lower_case(text: WritableBytes, at: int) -> int:
    """Of the name that starts here. Returns its end."""
    while _LOWERED[byte_at(text, at)]:
        text[np.uint64(at)] = _LOWERED[byte_at(text, at)]
        at += 1
    return at


@inline
def _read_head(text: WritableBytes, start: int, end: int, size: int, places: WritableInts) -> None:
    """The span has the first bytes of a read of this size."""
    at = _skip_bytes(text, min(start + URL_START, end), ord("!"), ord("~"))
    if (
        ABSENT in (index_in(_POST, text, start, start + 6), index_in(_VERSION, text, at, at + 11))
        or at - start > _LONGEST_URL
    ):
        return
    places[0], at, seen, length = at - start, at + 11, 0, -1
    for _ in range(MAX_HEADERS):
        if int32_at(text, at) & 0xFFFF == _END_OF_LINE:
            places[1] = at + 2 - start if at + 2 + length == start + size and length >= 0 else 0
            return
        colon = _lower_case(text, at)
        if colon == at or byte_at(text, colon) != _COLON:
            return
        header, value = index_in(_NAMED, text, at, colon), _skip_bytes(text, colon + 1, SPACE, SPACE)
        at = _skip_bytes(text, value, SPACE, ord("~"))
        while 0x80 <= byte_at(text, at) < 0xFF:
            at = _skip_bytes(text, at + 1, SPACE, ord("~"))
        if int32_at(text, at) & 0xFFFF != _END_OF_LINE:
            return
        if header != ABSENT:
            if header >= _FIRST_NOT_PLAIN or seen >> header & 1 or at == value or byte_at(text, at - 1) == SPACE:
                return
            seen |= 1 << header
        if 0 <= header < _LENGTH:
            places[2 + 2 * header], places[3 + 2 * header] = value - start, at - start
        elif header == _LENGTH and skip_digits(text, value, value + 8) == at:
            length = 0
            for digit in range(value, at):
                length = 10 * length + byte_at(text, digit) - ZERO
        elif header == _CONNECTION and (
            _lower_case(text, value) != at or index_in(_KEEP_ALIVE, text, value, at) == ABSENT
        ):
            return
        at += 2


@kernel
def _read_heads(text: WritableBytes, lengths: WritableInts, sizes: WritableInts, places: WritableIntMatrix) -> None:
    start = 0
    for read in range(len(lengths)):
        _read_head(text, start, start + lengths[read], sizes[read], places[read])
        start += lengths[read] + 1
