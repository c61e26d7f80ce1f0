"""Writes the replies to a batch of /predict, whole, in one kernel."""

import time
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.pieces import END_OF_PIECE, find_byte
from fmserve.kernels.compiling import Bytes, WritableBytes, WritableDoubles, WritableInts, inline, kernel
from fmserve.kernels.decimals import cut_at, most_bytes, write_list, write_whole_number
from fmserve.kernels.hash_table import copy_text
from fmserve.kernels.intrinsics import byte_at, copy_bytes
from fmserve.models.scored import Scored
from fmserve.server.http.replies import encode, start_of_reply
from fmserve.serving.jobs import Reply

_START, _BLANK_LINE, _VERSION, _IGNORED, _UNKNOWN_ADS, _END = range(6)
_LONGEST_LENGTH = 8


def score_replies(scored: Scored, version: str, headers: bytes) -> list[Reply]:
    """The content of each is {"version": …, "p_click": […]}, with `ignored` and `unknown_ads` if there are any."""
    fixed, starts = _fixed_texts(version, headers, int(time.time()))
    ends = scored.rows.copy()
    size = len(ends) * (len(fixed) + _LONGEST_LENGTH) + len(scored.ignored) + len(scored.unknown_ads)
    out = np.empty(2 * (size + most_bytes(len(scored.p), len(ends))), np.uint8)
    _write_replies(fixed, starts, scored.p, scored.ignored, scored.unknown_ads, ends, out)
    return cut_at(out, ends)


@lru_cache(64)
def _fixed_texts(version: str, headers: bytes, second: int) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """What all the replies have in common, and where each text starts."""
    first_key = b'{"version":%b,"p_click":' % encode(version)
    texts = [start_of_reply(200, headers, second), b"\r\n\r\n", first_key, b',"ignored":', b',"unknown_ads":', b"}"]
    return np.frombuffer(bytearray().join([*texts, bytes(8)]), np.uint8), np.cumsum([0, *map(len, texts)], 0, np.int32)


@inline
def _write_fixed(fixed: Bytes, starts: WritableInts, index: int, out: WritableBytes, to: int) -> int:
    return copy_text(fixed, starts[index], starts[index + 1], out, to)


@inline
def _write_piece(
    fixed: Bytes, starts: WritableInts, key: int, pieces: Bytes, at: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """With its key, unless it is empty. Returns where the next piece starts, and where `out` goes on."""
    if len(pieces) == 0 or byte_at(pieces, at) == END_OF_PIECE:
        return at + 1, to
    end = find_byte(pieces, at, END_OF_PIECE)
    return end + 1, copy_bytes(pieces, at, end, out, _write_fixed(fixed, starts, key, out, to))


@kernel
def _write_replies(
    fixed: WritableBytes,
    starts: WritableInts,
    p: WritableDoubles,
    ignored: WritableBytes,
    unknown_ads: WritableBytes,
    rows: WritableInts,
    out: WritableBytes,
) -> None:
    """Each count of rows is replaced by where its reply ends. A content is first written in the second half of `out`,
    since its length comes before it."""
    content = len(out) // 2
    to = first = next_ignored = next_unknown = 0
    for request in range(len(rows)):
        end = write_list(p, first, first + rows[request], out, _write_fixed(fixed, starts, _VERSION, out, content))
        next_ignored, end = _write_piece(fixed, starts, _IGNORED, ignored, next_ignored, out, end)
        next_unknown, end = _write_piece(fixed, starts, _UNKNOWN_ADS, unknown_ads, next_unknown, out, end)
        end = _write_fixed(fixed, starts, _END, out, end)
        to = write_whole_number(end - content, out, _write_fixed(fixed, starts, _START, out, to))
        to = copy_bytes(out, content, end, out, _write_fixed(fixed, starts, _BLANK_LINE, out, to))
        first, rows[request] = first + rows[request], to
