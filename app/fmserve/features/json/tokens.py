"""Steps through JSON in a working text. A step returns MALFORMED, in place of a position, if the syntax is not JSON's.

Two things are not checked, and must be known already: that the text is UTF-8, and that its escapes are valid.
"""

import numpy as np

from fmserve.features.text.values import LOWER_CASE_BIT, LOWER_E, MINUS, PLUS, POINT, SPACE, ZERO, is_digit, skip_digits
from fmserve.kernels.compiling import Bytes, WritableBytes, inline, subroutine
from fmserve.kernels.intrinsics import byte_at, int32_at, trailing_zeros, unquotable_bits

QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT, NULL = b'"\\,:[]{}n'
MALFORMED = -1

_REWRITTEN = 0xFE  # Follows a string whose escapes were undone, so that it can never pass for untouched JSON.
_LOWER_A, _LOWER_U, _TAB, _NEWLINE, _RETURN = b"au\t\n\r"
_TRUE, _NULL, _FALS = (int.from_bytes(word, "little") for word in (b"true", b"null", b"fals"))
_ESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


@inline
def starts_number(byte: int) -> bool:
    return is_digit(byte) or byte == MINUS


@inline
def is_closing(byte: int) -> bool:
    return byte | LOWER_CASE_BIT == CLOSE_OBJECT  # The two brackets differ in that bit alone.


@inline
def skip_space(text: Bytes, at: int) -> int:
    while byte_at(text, at) <= SPACE and byte_at(text, at) in (SPACE, _NEWLINE, _TAB, _RETURN):
        at += 1
    return at


@inline
def next_item(text: Bytes, at: int) -> int:
    """From the end of an item to the start of the next, or to a closing bracket."""
    at = skip_space(text, at)
    if byte_at(text, at) != COMMA:
        return at if is_closing(byte_at(text, at)) else MALFORMED
    at = skip_space(text, at + 1)
    return MALFORMED if is_closing(byte_at(text, at)) else at


@inline
def next_unquotable(text: Bytes, at: int) -> int:
    """The next byte that cannot stand for itself in a string. The end of a piece is one."""
    while True:
        found = unquotable_bits(text, at)
        if found:
            return at + trailing_zeros(found)
        at += 16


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


@subroutine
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
    at = next_unquotable(text, quote + 1)
    if byte_at(text, at) == QUOTE:
        return at, at + 1
    return _unescape(text, at) if byte_at(text, at) == BACKSLASH else (MALFORMED, MALFORMED)


@inline
def skip_number(text: Bytes, at: int) -> int:
    first = at + (byte_at(text, at) == MINUS)
    at = first + 1 if byte_at(text, first) == ZERO else skip_digits(text, first, len(text))
    if at > first and byte_at(text, at) == POINT:
        first = at + 1
        at = skip_digits(text, first, len(text))
    if at > first and byte_at(text, at) | LOWER_CASE_BIT == LOWER_E:
        first = at + 1 + (byte_at(text, at + 1) in (PLUS, MINUS))
        at = skip_digits(text, first, len(text))
    return at if at > first else MALFORMED


@inline
def skip_word(text: Bytes, at: int) -> int:
    """Past a number, true, false or null."""
    if starts_number(byte_at(text, at)):
        return skip_number(text, at)
    if int32_at(text, at) in (_TRUE, _NULL):
        return at + 4
    return at + 5 if int32_at(text, at) == _FALS and byte_at(text, at + 4) == LOWER_E else MALFORMED


@inline
def read_value(text: WritableBytes, at: int) -> tuple[int, int]:
    """As `read_string`, for any value but a list or an object."""
    if byte_at(text, at) == QUOTE:
        return read_string(text, at)
    end = skip_word(text, at)
    return end, end
