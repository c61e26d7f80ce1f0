"""JSON's strings in a working text: reading, skipping and writing them."""

import numpy as np

from fmserve.features.text.values import LOWER_CASE_BIT, SPACE, ZERO, is_digit
from fmserve.kernels.compiling import Bytes, WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import copy_text
from fmserve.kernels.intrinsics import byte_at, match_32_bytes, match_64_bytes, store_word, trailing_zeros

QUOTE, BACKSLASH, COMMA, _LOWER_A, _LOWER_U = b'"\\,au'
MALFORMED = -1  # In place of a position, if the syntax is not JSON's.
MOST_ESCAPED_BYTES = 6  # That one byte is written as.
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_START_OF_CONTROL = np.uint64(int.from_bytes(rb"\u00", "little"))
_ESCAPED = np.zeros(256, np.uint8)  # The byte that a letter after a backslash stands for, or 0.
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


@inline
def next_unquotable(text: Bytes, at: int) -> int:
    """The next byte that cannot stand for itself in a string: a quote, a backslash, a control character or 0xFF."""
    while True:
        found = match_32_bytes(text, at, QUOTE, QUOTE) | match_32_bytes(text, at, BACKSLASH, BACKSLASH)
        found |= match_32_bytes(text, at, 0xFF, SPACE - 1)
        if found:
            return at + trailing_zeros(found)
        at += 32


@inline
def skip_string(text: Bytes, quote: int) -> int:
    """Past a string, whose escapes it leaves unchecked."""
    at = next_unquotable(text, quote + 1)
    while byte_at(text, at) == BACKSLASH and _ESCAPED[byte_at(text, at + 1)] | (byte_at(text, at + 1) == _LOWER_U):
        at = next_unquotable(text, at + 2)
    return at + 1 if byte_at(text, at) == QUOTE else MALFORMED


@inline
def read_string(text: WritableBytes, quote: int) -> tuple[int, int]:
    """Undo a string's escapes in place, once. Returns where its content now ends, and where the JSON goes on."""
    at = next_unquotable(text, quote + 1)
    return (at, at + 1) if byte_at(text, at) == QUOTE else _unescape(text, at)


@inline
def _read_code(text: Bytes, at: int) -> int:
    """That of a backslash, a `u` and four hexadecimal digits. It is negative if something else is here."""
    code = 0 if byte_at(text, at) == BACKSLASH and byte_at(text, at + 1) == _LOWER_U else -1
    for index in range(at + 2, at + 6):
        byte = byte_at(text, index)
        letter = (byte | LOWER_CASE_BIT) - _LOWER_A
        code = code << 4 | (byte - ZERO if is_digit(byte) else letter + 10 if 0 <= letter < 6 else -1)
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
        byte = byte_at(text, at)
        if byte != BACKSLASH and SPACE <= byte < 0xFF:
            text[np.uint64(end)], end, at = byte, end + 1, at + 1
        elif byte == BACKSLASH and _ESCAPED[byte_at(text, at + 1)]:
            text[end], end, at = _ESCAPED[byte_at(text, at + 1)], end + 1, at + 2
        else:
            code, at = _read_code(text, at), at + 6
            if 0xD800 <= code < 0xDC00:
                low, at = _read_code(text, at) - 0xDC00, at + 6
                code = 0x10000 + (code - 0xD800 << 10) + low if 0 <= low < 0x400 else -1
            if code < 0 or 0xD800 <= code < 0xE000:
                return MALFORMED, MALFORMED
            end = _write_utf8(text, end, code)
    return end, at + 1


@inline
def write_string(text: Bytes, start: int, end: int, out: WritableBytes, to: int) -> int:
    """Write a text as a JSON string, and return where that ends. A byte that is unquotable must follow somewhere."""
    out[to] = QUOTE
    while True:
        stop = min(next_unquotable(text, start), end)
        to = copy_text(text, start, stop, out, to + 1)
        if stop == end:
            out[to] = QUOTE
            return to + 1
        byte, start = byte_at(text, stop), stop + 1
        store_word(out, to, _START_OF_CONTROL)
        out[to + 4], out[to + 5] = _HEX_DIGITS[byte >> 4], _HEX_DIGITS[byte & 15]
        to += MOST_ESCAPED_BYTES - 1


@subroutine
def is_utf8(text: Bytes, at: int, end: int) -> bool:
    while at < end:
        lead = byte_at(text, at)
        if lead < 0x80:
            while at + 64 < end and not match_64_bytes(text, at, 0x80, 0xFF):  # No load waits for the one before.
                at += 64
            at += trailing_zeros(match_64_bytes(text, at, 0x80, 0xFF))
            continue
        length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
        # The second byte's range rules out long forms, surrogates and codes past Unicode's last.
        lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        is_whole = trailing_zeros(~match_32_bytes(text, at + 1, 0x80, 0xBF)) >= length - 1 and at + length <= end
        if not (0xC2 <= lead <= 0xF4 and is_whole and lowest <= byte_at(text, at + 1) <= highest):
            return False
        at += length
    return True
