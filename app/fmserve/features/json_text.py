"""Steps through JSON in a working text. msgspec has already accepted its syntax, so nothing here checks it."""

import numpy as np

from fmserve.features.values import LOWER_CASE_BIT, MINUS, SPACE, ZERO, is_digit
from fmserve.kernels.compiling import Bytes, WritableBytes, inline
from fmserve.kernels.intrinsics import byte_at, trailing_zeros, word_at

QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT, NULL, TRUE, FALSE = b'"\\,[]{}ntf'

_REWRITTEN = 0xFE  # Follows a string whose escapes were undone, so that it can never pass for untouched JSON.
_LOWER_A, _LOWER_U = b"au"
_LOW_BITS = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)
_QUOTES, _BACKSLASHES = _LOW_BITS * np.uint64(QUOTE), _LOW_BITS * np.uint64(BACKSLASH)
_ESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


@inline
def starts_number(byte: int) -> bool:
    return is_digit(byte) or byte == MINUS


@inline
def skip_space(text: Bytes, at: int) -> int:
    while byte_at(text, at) <= SPACE:
        at += 1
    return at


@inline
def next_item(text: Bytes, at: int) -> int:
    """From the end of an item to the start of the next, or to the closing bracket."""
    at = skip_space(text, at)
    return skip_space(text, at + 1) if byte_at(text, at) == COMMA else at


@inline
def next_quote_or_backslash(text: Bytes, at: int) -> int:
    while True:
        # A matching byte becomes zero, and taking one from each byte sets the high bit of the first zero.
        quotes, backslashes = word_at(text, at) ^ _QUOTES, word_at(text, at) ^ _BACKSLASHES
        found = ((quotes - _LOW_BITS) & ~quotes | (backslashes - _LOW_BITS) & ~backslashes) & _HIGH_BITS
        if found:
            return at + (trailing_zeros(found) >> 3)
        at += 8


@inline
def _read_hex(text: Bytes, at: int) -> int:
    code = 0
    for index in range(at, at + 4):
        byte = byte_at(text, index)
        code = 16 * code + (byte - ZERO if is_digit(byte) else (byte | LOWER_CASE_BIT) - _LOWER_A + 10)
    return code


@inline
def _write_utf8(text: WritableBytes, at: int, code: int) -> int:
    following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    text[at] = (0xFF80 >> following & 0xFF if following else 0) | code >> 6 * following
    for index in range(1, following + 1):
        text[at + index] = 0x80 | code >> 6 * (following - index) & 0x3F
    return at + following + 1


@inline
def _unescape(text: WritableBytes, at: int) -> tuple[int, int]:
    end = at
    while byte_at(text, at) != QUOTE:
        if byte_at(text, at) != BACKSLASH:
            text[end] = byte_at(text, at)
            end, at = end + 1, at + 1
        elif byte_at(text, at + 1) != _LOWER_U:
            text[end] = _ESCAPED[byte_at(text, at + 1)]
            end, at = end + 1, at + 2
        else:
            code, at = _read_hex(text, at + 2), at + 6
            if 0xD800 <= code < 0xDC00:
                code, at = 0x10000 + (code - 0xD800 << 10) + _read_hex(text, at + 2) - 0xDC00, at + 6
            end = _write_utf8(text, end, code)
    text[end] = _REWRITTEN
    return end, at + 1


@inline
def read_string(text: WritableBytes, quote: int) -> tuple[int, int]:
    """Undo a string's escapes in place, once. Returns where its content now ends, and where the JSON goes on."""
    at = next_quote_or_backslash(text, quote + 1)
    return (at, at + 1) if byte_at(text, at) == QUOTE else _unescape(text, at)


@inline
def skip_word(text: Bytes, at: int) -> int:
    """Past a number, true, false or null."""
    while byte_at(text, at) > SPACE and byte_at(text, at) not in (COMMA, CLOSE_LIST, CLOSE_OBJECT):
        at += 1
    return at


@inline
def read_value(text: WritableBytes, at: int) -> tuple[int, int]:
    """As `read_string`, for any value but a list or an object."""
    if byte_at(text, at) == QUOTE:
        return read_string(text, at)
    end = skip_word(text, at)
    return end, end
