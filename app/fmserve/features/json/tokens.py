"""Steps through JSON in a working text. A step returns MALFORMED, in place of a position, if the syntax is not JSON's.

That the text is UTF-8 must be known already.
"""

from fmserve.features.text.json_strings import BACKSLASH, COMMA, MALFORMED, QUOTE, read_string
from fmserve.features.text.pieces import END_OF_PIECE
from fmserve.features.text.values import LOWER_CASE_BIT, LOWER_E, MINUS, PLUS, POINT, SPACE, ZERO, is_digit, skip_digits
from fmserve.kernels.compiling import Bytes, WritableBytes, inline, subroutine
from fmserve.kernels.intrinsics import byte_at, count_bits, int32_at, match_64_bytes, trailing_zeros

COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT, NULL = b":[]{}n"
_SPACES = sum(1 << byte for byte in b" \t\n\r")
_TRUE, _NULL, _FALS = (int.from_bytes(word, "little") for word in (b"true", b"null", b"fals"))


@inline
def starts_number(byte: int) -> bool:
    return is_digit(byte) or byte == MINUS


@inline
def is_opening(byte: int) -> bool:
    return byte | LOWER_CASE_BIT == OPEN_OBJECT


@inline
def is_closing(byte: int) -> bool:
    return byte | LOWER_CASE_BIT == CLOSE_OBJECT  # The two brackets differ in that bit alone.


@inline
def skip_space(text: Bytes, at: int) -> int:
    while byte_at(text, at) <= SPACE and _SPACES >> byte_at(text, at) & 1:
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
def after_colon(text: Bytes, at: int) -> int:
    """From the end of a key to the start of its value."""
    at = skip_space(text, at)
    return skip_space(text, at + 1) if byte_at(text, at) == COLON else MALFORMED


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


@inline
def _places_of(byte: int, text: Bytes, at: int) -> int:
    return match_64_bytes(text, at, byte, byte)


@subroutine
def skip_brackets(text: Bytes, at: int) -> int:
    """Past the list or the object that opens here, 64 bytes at a time. It checks nothing that is inside."""
    depth = in_string = escaped = 0
    while True:
        backslashes, next_escaped = _places_of(BACKSLASH, text, at) & ~escaped, 0
        while backslashes:
            first = backslashes & -backslashes
            backslashes, escaped, next_escaped = backslashes & ~(3 * first), escaped | first << 1, int(first < 0)
        strings = _places_of(QUOTE, text, at) & ~escaped
        for step in range(6):  # Each bit becomes the parity of the quotes up to it.
            strings ^= strings << (1 << step)
        strings ^= in_string
        opening = (_places_of(OPEN_LIST, text, at) | _places_of(OPEN_OBJECT, text, at)) & ~strings
        closing = (_places_of(CLOSE_LIST, text, at) | _places_of(CLOSE_OBJECT, text, at)) & ~strings
        ends = _places_of(END_OF_PIECE, text, at)
        if count_bits(closing) >= depth:
            left, before_end = closing, (ends & -ends) - 1
            while left & before_end:
                before = (left & -left) - 1
                if depth + count_bits(opening & before) - count_bits(closing & before) == 1:
                    return at + trailing_zeros(left) + 1
                left &= left - 1
        if ends:
            return MALFORMED
        depth += count_bits(opening) - count_bits(closing)
        at, in_string, escaped = at + 64, strings >> 63, next_escaped
