"""Takes the rows out of requests' bodies, so that msgspec need not scan what the encoder will read anyway."""

from collections.abc import Iterator, Sequence

import numpy as np

from fmserve.features.json.encoder import join_pieces
from fmserve.features.json.tokens import (
    CLOSE_OBJECT,
    OPEN_OBJECT,
    after_colon,
    is_opening,
    next_item,
    skip_brackets,
    skip_space,
    skip_word,
)
from fmserve.features.text.json_strings import COMMA, MALFORMED, QUOTE, is_utf8, next_unquotable, skip_string
from fmserve.features.workspace import END_OF_PIECE
from fmserve.kernels.compiling import Bytes, WritableBytes, WritableIntMatrix, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT, copy_text
from fmserve.kernels.intrinsics import byte_at
from fmserve.kernels.word_lists import index_in, word_list

_SEPARATOR = bytes([END_OF_PIECE])


class EnvelopeCutter:
    """A body's *envelope* is its object without some of its keys, if their values are lists or objects."""

    def __init__(self, *keys: bytes) -> None:
        self._keys, self._width = word_list(*keys), 2 * len(keys)

    def cut(self, bodies: Sequence[bytes]) -> Iterator[tuple[bytes, list[int]]]:
        """Each one's envelope, and the start and the end of each value that was cut out, or two zeros.

        Those values are UTF-8, but may not be valid JSON. The envelope is empty if the body is not plainly an object.
        """
        text, lengths = join_pieces(bodies)
        out, spans = np.empty(len(text), np.uint8), np.zeros((len(bodies), self._width), np.int32)
        end = _cut_all(np.frombuffer(text, np.uint8), lengths, self._keys, out, spans)
        return zip(out[:end].tobytes().split(_SEPARATOR), spans.tolist(), strict=False)


@inline
def _skip_value(text: Bytes, at: int) -> int:
    if is_opening(byte_at(text, at)):
        return skip_brackets(text, at)
    return skip_string(text, at) if byte_at(text, at) == QUOTE else skip_word(text, at)


@inline
def _cut(text: Bytes, start: int, end: int, keys: Bytes, spans: WritableInts, out: WritableBytes, to: int) -> int:
    """Returns where its envelope ends in `out`, or MALFORMED. A key with an escape or a repeat is left to msgspec."""
    at, seen, first = skip_space(text, start), 0, to + 1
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
            spans[2 * key], spans[2 * key + 1] = value - start, value_end - start
        else:
            to = copy_text(text, at, value_end, out, to) + 1
            out[to - 1] = COMMA
        at = next_item(text, value_end)
        if at == MALFORMED:
            return MALFORMED
    to = max(to - 1, first)
    out[to] = CLOSE_OBJECT
    return to + 1 if byte_at(text, at) == CLOSE_OBJECT and skip_space(text, at + 1) == end else MALFORMED


@kernel
def _cut_all(text: Bytes, lengths: WritableInts, keys: Bytes, out: WritableBytes, spans: WritableIntMatrix) -> int:
    start = to = 0
    for body in range(len(lengths)):
        to = max(to, _cut(text, start, start + lengths[body], keys, spans[body], out, to))
        out[to], to, start = END_OF_PIECE, to + 1, start + lengths[body] + 1
    return to
