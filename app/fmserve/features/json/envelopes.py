"""Takes the rows out of requests' bodies, so that msgspec need not scan what the encoder will read anyway."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fmserve.features.json.encoder import JsonRows
from fmserve.features.json.tokens import (
    CLOSE_OBJECT,
    COLON,
    NULL,
    OPEN_OBJECT,
    after_colon,
    is_opening,
    next_item,
    skip_brackets,
    skip_space,
    skip_word,
)
from fmserve.features.text.json_strings import COMMA, MALFORMED, QUOTE, is_utf8, next_unquotable, skip_string
from fmserve.features.text.pieces import join_pieces
from fmserve.kernels.compiling import Bytes, WritableBytes, WritableIntMatrix, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT, copy_text
from fmserve.kernels.intrinsics import byte_at
from fmserve.kernels.word_lists import index_in, word_list

_TAB, _NEWLINE, _ZERO = b"\t\n0"


class EnvelopeCutter:
    """A body's *envelope* is its object without some of its keys, if their values are lists, objects or null."""

    def __init__(self, *keys: bytes) -> None:
        self._keys, self._width = word_list(*keys), 2 * len(keys)

    def cut(
        self, texts: Sequence[bytes], starts: Sequence[int], ends: Sequence[int] | None = None
    ) -> tuple[NDArray[np.uint8], JsonRows]:
        """The envelopes of the bodies in these texts, each on a line, and the values that were cut out.

        Those are UTF-8, but may not be valid JSON, and lie in the texts' `join_pieces`. An envelope is `0`, and nothing
        is cut out, unless its body is plainly an object that has such a value.
        """
        text, lengths = join_pieces(texts), [*map(len, texts)]
        places = np.fromiter([*starts, *(ends or lengths), *lengths], np.int32)
        out, spans = np.empty(len(text) + len(texts), np.uint8), np.empty((len(texts), self._width), np.int32)
        return out[: _cut_all(text, places, self._keys, out, spans)], JsonRows(text, spans)


@inline
def _skip_value(text: Bytes, at: int) -> int:
    if is_opening(byte_at(text, at)):
        return skip_brackets(text, at)
    return skip_string(text, at) if byte_at(text, at) == QUOTE else skip_word(text, at)


@inline
def _copy_on_one_line(text: Bytes, start: int, end: int, out: WritableBytes, to: int) -> int:
    """A line break becomes a tab. Both are space between values, and neither may be in a string."""
    copy_text(text, start, end, out, to)
    for at in range(to, to + end - start if is_opening(byte_at(text, start)) else 0):
        out[np.uint64(at)] = _TAB if out[np.uint64(at)] == _NEWLINE else out[np.uint64(at)]
    return to + end - start


@inline
def _cut(text: Bytes, start: int, end: int, keys: Bytes, spans: WritableInts, out: WritableBytes, to: int) -> int:
    """Returns where its envelope ends in `out`, or MALFORMED. A key with an escape or a repeat is left to msgspec."""
    at, seen, first, has_cut = skip_space(text, start), 0, to + 1, False
    if byte_at(text, at) != OPEN_OBJECT or not is_utf8(text, start, end):
        return MALFORMED
    out[to], to, at = OPEN_OBJECT, first, skip_space(text, at + 1)
    while byte_at(text, at) == QUOTE:
        key_end = next_unquotable(text, at + 1)
        value = after_colon(text, key_end + 1) if byte_at(text, key_end) == QUOTE else MALFORMED
        value_end, key = (
            value if value == MALFORMED else _skip_value(text, value),
            index_in(keys, text, at + 1, key_end),
        )
        if value_end == MALFORMED or (key != ABSENT and seen >> key & 1):
            return MALFORMED
        seen |= 1 << key if key != ABSENT else 0
        if key != ABSENT and is_opening(byte_at(text, value)):
            spans[2 * key], spans[2 * key + 1], has_cut = value, value_end, True
        elif key == ABSENT or byte_at(text, value) != NULL:
            to = copy_text(text, at, key_end + 1, out, to) + 1
            out[to - 1] = COLON
            to = _copy_on_one_line(text, value, value_end, out, to) + 1
            out[to - 1] = COMMA
        at = next_item(text, value_end)
        if at == MALFORMED:
            return MALFORMED
    to = max(to - 1, first)
    out[to] = CLOSE_OBJECT
    is_whole = byte_at(text, at) == CLOSE_OBJECT and at < end <= skip_space(text, at + 1)
    return to + 1 if is_whole and has_cut else MALFORMED


@inline
def _clear(spans: WritableInts) -> None:
    for place in range(len(spans)):
        spans[place] = 0


@kernel
def _cut_all(
    text: WritableBytes, places: WritableInts, keys: Bytes, out: WritableBytes, spans: WritableIntMatrix
) -> int:
    """`places` says where in each piece its body starts, then where each body ends, and then where each piece does."""
    piece = to = 0
    for body in range(len(spans)):
        _clear(spans[body])
        end = _cut(text, piece + places[body], piece + places[len(spans) + body], keys, spans[body], out, to)
        if end == MALFORMED:
            _clear(spans[body])
            out[to], end = _ZERO, to + 1
        out[end], to, piece = _NEWLINE, end + 1, piece + places[2 * len(spans) + body] + 1
    return to
