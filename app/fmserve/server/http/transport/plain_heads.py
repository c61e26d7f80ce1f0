"""Reads the heads of many requests in one kernel call. Parsing one in Python costs more than scoring an impression.

A read is *plain* if it is exactly one whole HTTP/1.1 POST, strictly well formed, that keeps its connection open and has
no header that changes how its body is read. Any other is left to httptools, and a test holds the two equal.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from fmserve.features.text.pieces import join_pieces
from fmserve.features.text.values import SPACE, ZERO, parse_number, skip_digits
from fmserve.kernels.compiling import (
    Bytes,
    Ints,
    WritableBytes,
    WritableDoubles,
    WritableIntMatrix,
    WritableInts,
    inline,
    kernel,
)
from fmserve.kernels.hash_table import ABSENT, same_text
from fmserve.kernels.intrinsics import byte_at, int32_at, match_32_bytes, trailing_zeros
from fmserve.kernels.word_lists import index_in, word_list
from fmserve.server.http.replies import JSON_LENGTH_HEADER
from fmserve.server.http.transport.headers import DEADLINE_HEADER, LONGEST_URL, MAX_HEADERS

URL_START = len(b"POST ")
_LONGEST_HEAD = 4096
_REPORTED = (b"authorization", JSON_LENGTH_HEADER)
_NOT_PLAIN = (b"content-encoding", b"transfer-encoding", b"expect", b"upgrade", b"proxy-connection")
_NAMED = word_list(*_REPORTED, b"content-length", b"connection", DEADLINE_HEADER, *_NOT_PLAIN)
_LENGTH, _CONNECTION, _DEADLINE, _FIRST_NOT_PLAIN = range(len(_REPORTED), len(_REPORTED) + 4)
_RUN_END = 1 + 2 * len(_REPORTED)
_POST, _VERSION, _KEEP_ALIVE = map(word_list, (b"POST /", b" HTTP/1.1\r\n", b"keep-alive"))
# What a byte of a header's name is in lower case, or 0 if it is unusual there.
_LOWERED = np.array(
    [ord(chr(byte).lower()) * (bytes([byte]).isalnum() or byte in b"-_") for byte in range(256)], np.uint8
)
_COLON, _END_OF_LINE = ord(":"), int.from_bytes(b"\r\n", "little")


class PlainHeads(Struct, gc=False):
    """The first two lists have an item for each read."""

    body_starts: list[int]  # 0 unless it is plain.
    budgets: list[float]  # X-Deadline-Ms in seconds, which is infinite if there is none.
    # The reads are cut into runs, which have the same URL and reported headers, or are not plain. Each run has six
    # numbers. The first five are places in its first read: the URL's end, the start and the end of Authorization's
    # value, and the same for Inference-Header-Content-Length. They are 0 for what is absent. The last is the index of
    # the read after the run.
    runs: list[list[int]]


def read_plain_heads(reads: Sequence[bytes]) -> PlainHeads:
    text = join_pieces([data[:_LONGEST_HEAD] for data in reads])  # Bodies would fill the processor's cache.
    sizes, budgets = np.fromiter(map(len, reads), np.int32, len(reads)), np.empty(len(reads))
    runs = np.empty((len(reads), _RUN_END + 1), np.int32)
    count = _read_heads(text, sizes, budgets, runs)
    return PlainHeads(sizes.tolist(), budgets.tolist(), runs[:count].tolist())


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
def _read_head(text: WritableBytes, start: int, end: int, size: int, places: WritableInts) -> float:
    """The span has the first bytes of a read of this size. Returns its budget, or NaN if it is not plain.

    It writes to `places` the first five numbers of a run, and then where the body starts.
    """
    at = _skip_bytes(text, min(start + URL_START, end), ord("!"), ord("~"))
    if (
        ABSENT in (index_in(_POST, text, start, start + 6), index_in(_VERSION, text, at, at + 11))
        or at - start > LONGEST_URL
    ):
        return math.nan
    places[0], at, seen, length, budget = at - start, at + 11, 0, -1, math.inf
    for _ in range(MAX_HEADERS):
        if int32_at(text, at) & 0xFFFF == _END_OF_LINE:
            places[_RUN_END] = at + 2 - start
            return budget if at + 2 + length == start + size and length >= 0 else math.nan
        colon = _lower_case(text, at)
        if colon == at or byte_at(text, colon) != _COLON:
            return math.nan
        header, value = index_in(_NAMED, text, at, colon), _skip_bytes(text, colon + 1, SPACE, SPACE)
        at = _skip_bytes(text, value, SPACE, ord("~"))
        while 0x80 <= byte_at(text, at) < 0xFF:
            at = _skip_bytes(text, at + 1, SPACE, ord("~"))
        if int32_at(text, at) & 0xFFFF != _END_OF_LINE:
            return math.nan
        if header != ABSENT:
            if header >= _FIRST_NOT_PLAIN or seen >> header & 1 or at == value or byte_at(text, at - 1) == SPACE:
                return math.nan
            seen |= 1 << header
        if 0 <= header < _LENGTH:
            places[1 + 2 * header], places[2 + 2 * header] = value - start, at - start
        elif header == _LENGTH and skip_digits(text, value, value + 8) == at:
            length = 0
            for digit in range(value, at):
                length = 10 * length + byte_at(text, digit) - ZERO
        elif header == _DEADLINE:
            budget = parse_number(text, value, at) / 1000
        elif header == _CONNECTION and (
            _lower_case(text, value) != at or index_in(_KEEP_ALIVE, text, value, at) == ABSENT
        ):
            return math.nan
        at += 2
    return math.nan


@inline
def _are_alike(text: Bytes, start: int, places: Ints, other_start: int, other: Ints) -> bool:
    is_alike = places[0] == other[0] and same_text(text, start, text, other_start, places[0])
    for at in range(1, _RUN_END, 2):
        length = places[at + 1] - places[at]
        is_alike = is_alike and length == other[at + 1] - other[at]
        is_alike = is_alike and same_text(text, start + places[at], text, other_start + other[at], length)
    return bool(is_alike)


@kernel
def _read_heads(text: WritableBytes, sizes: WritableInts, budgets: WritableDoubles, runs: WritableIntMatrix) -> int:
    """Each size is replaced by where its body starts. Returns the count of runs."""
    start = run_start = count = 0
    for read in range(len(sizes)):
        end, places = start + min(sizes[read], _LONGEST_HEAD), runs[count]
        for at in range(len(places)):
            places[at] = 0
        budgets[read] = _read_head(text, start, end, sizes[read], places)
        for at in range(len(places) if math.isnan(budgets[read]) else 0):
            places[at] = 0
        sizes[read] = places[_RUN_END]
        if count == 0 or not _are_alike(text, start, places, run_start, runs[count - 1]):
            run_start, count = start, count + 1
        runs[count - 1, _RUN_END], start = read + 1, end + 1
    return count
