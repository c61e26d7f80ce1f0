"""What a field's value means: which spellings are one category, and which texts are numbers.

Requests, logs, catalogs and imported vocabularies all pass through this code, so they cannot disagree. It works in
place on a *working text*: a writable copy that ends with SPARE bytes of scratch room.
"""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.limits import MAX_EXPONENT
from fmserve.features.text.texts import Texts
from fmserve.kernels.compiling import (
    Bytes,
    Longs,
    WritableBytes,
    WritableDoubles,
    WritableLongs,
    inline,
    kernel,
    subroutine,
)
from fmserve.kernels.intrinsics import (
    byte_at,
    high_product,
    leading_zeros,
    match_32_bytes,
    strtod,
    trailing_zeros,
    word_at,
)

SPARE = 2 * MAX_EXPONENT + 96  # The longest number, and what a reader may look at beyond it.
ZERO, NINE, MINUS, PLUS, POINT, SPACE, LOWER_E = b"09-+. e"
LOWER_CASE_BIT = 0x20

_LOWER_TRUE, _TRUE, _UPPER_TRUE, _LOWER_FALSE, _FALSE, _UPPER_FALSE = (
    np.uint64(int.from_bytes(word, "little")) for word in (b"true", b"True", b"TRUE", b"false", b"False", b"FALSE")
)
_FOUR_BYTES, _FIVE_BYTES = np.uint64((1 << 32) - 1), np.uint64((1 << 40) - 1)
_WORD_DIGITS = 19  # So many fit 64 bits.
# 10ⁿ, from the lowest n on, is the fraction m / 2⁶⁴ times a scale. m is at least 2⁶³, and is rounded down.
_MOST_PLACES = 40
_POWERS = [Fraction(10) ** power for power in range(-_MOST_PLACES, _MOST_PLACES + 1)]
_SCALES = np.array([2.0 ** math.frexp(power)[1] for power in _POWERS])
_MANTISSAS = np.array([int(2**64 * power / Fraction(s)) for power, s in zip(_POWERS, _SCALES, strict=True)], np.uint64)
_KEPT_DIGITS = 2 * MAX_EXPONENT


def working_text(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.concatenate([data, np.zeros(SPARE, np.uint8)])


def canonical(texts: Texts) -> Texts:
    """The one spelling of each text's category."""
    text, offsets = working_text(texts.data[texts.offsets[0] : texts.offsets[-1]]), texts.offsets - texts.offsets[0]
    starts, ends = offsets[:-1].copy(), offsets[1:].copy()
    respell_categories(text, starts, ends)
    _close_gaps(text, starts, ends, offsets)
    return Texts(text[: offsets[-1]], offsets)


def parse_numbers(texts: Texts) -> NDArray[np.float64]:
    """Each text's number, or NaN where it holds no finite one."""
    numbers = np.empty(texts.count)
    text = working_text(texts.data[texts.offsets[0] : texts.offsets[-1]])
    _parse_all(text, texts.offsets - texts.offsets[0], numbers)
    return numbers


def number_category(json_number: str) -> str:
    """The category that a valid JSON number stands for."""
    text = working_text(np.frombuffer(json_number.encode(), np.uint8))
    start, end = _number_category(text, len(json_number))
    if start < 0:
        raise InputError(f"the number {json_number[:40]} has an exponent past the limit of {MAX_EXPONENT}")
    return text[start:end].tobytes().decode()


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@inline
def skip_digits(text: Bytes, at: int, end: int) -> int:
    while at < end:
        digits = trailing_zeros(~match_32_bytes(text, at, ZERO, NINE))
        if digits < 32 or at + digits >= end:
            return min(at + digits, end)
        at += digits
    return at


@inline
def _is_integer(text: Bytes, start: int, end: int) -> bool:
    """Whether the text is an integer as JSON writes one, without a plus sign or leading zeros."""
    start += byte_at(text, start) == MINUS
    return start < end and skip_digits(text, start, end) == end and (byte_at(text, start) != ZERO or end - start == 1)


@inline
def _drop_sign_of_zero(text: Bytes, start: int, end: int) -> tuple[int, int]:
    is_minus_zero = end - start == 2 and byte_at(text, start) == MINUS and byte_at(text, start + 1) == ZERO
    return start + is_minus_zero, end


@inline
def _before_zeros(text: Bytes, start: int, end: int) -> int:
    while end > start and byte_at(text, end - 1) == ZERO:
        end -= 1
    return end


@inline
def category_of_text(text: WritableBytes, start: int, end: int) -> tuple[int, int]:
    """Respell a string or a log's cell: `7.0` as `7`, `True` and `TRUE` as `true`. Returns the category's span."""
    length = end - start
    if length > 1 and byte_at(text, end - 1) == ZERO:
        point = _before_zeros(text, start, end) - 1
        if point > start and byte_at(text, point) == POINT and _is_integer(text, start, point):
            end = point
        return _drop_sign_of_zero(text, start, end)
    if 4 <= length <= 5:
        word = word_at(text, start) & (_FOUR_BYTES if length == 4 else _FIVE_BYTES)
        if word in (_TRUE, _UPPER_TRUE) if length == 4 else word in (_FALSE, _UPPER_FALSE):
            for at in range(start, end):
                text[at] |= LOWER_CASE_BIT
    return start, end


@inline
def number_of_boolean(text: WritableBytes, start: int, end: int) -> float:
    """1 for `true` and 0 for `false`, in any spelling that `category_of_text` takes. Any other text is NaN."""
    word = word_at(text, start) & (_FOUR_BYTES if end - start == 4 else _FIVE_BYTES)
    if end - start == 4 and word in (_LOWER_TRUE, _TRUE, _UPPER_TRUE):
        return 1.0
    return 0.0 if end - start == 5 and word in (_LOWER_FALSE, _FALSE, _UPPER_FALSE) else math.nan


@inline
def _read_exponent(text: Bytes, at: int, end: int) -> int:
    """The signed digits in a span. A huge value is cut to one that is still past every limit."""
    sign = byte_at(text, at)
    exponent = 0
    for digit in range(at + (not is_digit(sign)), end):
        exponent = min(10 * exponent + byte_at(text, digit) - ZERO, 99_999_999)
    return -exponent if sign == MINUS else exponent


@inline
def _append(text: WritableBytes, at: int, byte: int, times: int) -> int:
    for index in range(at, at + times):
        text[index] = byte
    return at + max(times, 0)


@subroutine
def category_of_number(text: WritableBytes, start: int, end: int) -> tuple[int, int]:
    """Respell a valid JSON number as its shortest plain decimal. Returns the span, or (-1, -1) past MAX_EXPONENT.

    A number with an exponent is spelt out in the spare room, where the next one will overwrite it.
    """
    first = start + (byte_at(text, start) == MINUS)
    point = skip_digits(text, first, end)
    digits_end = skip_digits(text, point + 1, end) if point < end and byte_at(text, point) == POINT else point
    if digits_end < end:
        exponent = _read_exponent(text, digits_end + 1, end)
        if abs(exponent) > MAX_EXPONENT or digits_end - first > MAX_EXPONENT:
            return -1, -1
        whole_digits = point - first + exponent
        start, end = len(text) - SPARE, _append(text, len(text) - SPARE, MINUS, first - start)
        body = end
        # Zeros on the left give the number a whole part; zeros on the right fill it.
        end = _append(text, end, ZERO, 1 - whole_digits)
        for at in range(first, digits_end):
            end = _append(text, end, byte_at(text, at), at != point)
        point = body + max(whole_digits, 1)
        end = _append(text, end, ZERO, point - end)
        for at in range(end, point, -1):
            text[at] = text[at - 1]
        text[point] = POINT
        end += 1
        while point - body > 1 and byte_at(text, body) == ZERO:
            text[body] = MINUS
            start += 1
            body += 1
    if point < end:
        end = _before_zeros(text, point, end)
        end -= end == point + 1
    return _drop_sign_of_zero(text, start, end)


@subroutine
def parse_number(text: WritableBytes, start: int, end: int) -> float:
    """The nearest float64 to a decimal number, or NaN if the span holds anything else or it is not finite."""
    while start < end and byte_at(text, start) == SPACE:
        start += 1
    while start < end and byte_at(text, end - 1) == SPACE:
        end -= 1
    sign = byte_at(text, start)
    first = start + (sign in (MINUS, PLUS))
    point = skip_digits(text, first, end)
    digits_end = skip_digits(text, point + 1, end) if point < end and byte_at(text, point) == POINT else point
    fraction_digits = max(digits_end - point - 1, 0)
    if point - first + fraction_digits == 0:
        return math.nan
    exponent = -fraction_digits
    if digits_end < end:
        digits = digits_end + 1 + (byte_at(text, digits_end + 1) in (MINUS, PLUS))
        if byte_at(text, digits_end) | LOWER_CASE_BIT != LOWER_E or not digits < skip_digits(text, digits, end) == end:
            return math.nan
        exponent += _read_exponent(text, digits_end + 1, end)

    value = _parse_short_number(text, first, point, digits_end, exponent)
    if math.isnan(value):
        value = _parse_long_number(text, first, point, digits_end, exponent)
    if math.isinf(value):
        return math.nan
    return -value if sign == MINUS else value


@inline
def _parse_short_number(text: Bytes, first: int, point: int, digits_end: int, exponent: int) -> float:
    """NaN unless one 64-bit product settles how the number rounds, as it nearly always does."""
    while first < digits_end and (first == point or byte_at(text, first) == ZERO):
        first += 1
    if digits_end - first > _WORD_DIGITS or abs(exponent) > _MOST_PLACES:
        return math.nan
    digits = np.uint64(0)
    for at in range(first, digits_end):
        if at != point:
            digits = np.uint64(10) * digits + np.uint64(byte_at(text, at) - ZERO)
    if digits == 0:
        return 0.0
    shift = np.uint64(leading_zeros(digits))
    least = high_product(digits << shift, _MANTISSAS[exponent + _MOST_PLACES])  # The true one is less than 2 above it.
    if np.float64(least) != np.float64(least + np.uint64(2)):
        return math.nan
    return float(np.float64(least) * _SCALES[exponent + _MOST_PLACES] / np.float64(np.uint64(1) << shift))


@inline
def _parse_long_number(text: WritableBytes, first: int, point: int, digits_end: int, exponent: int) -> float:
    """Hand the digits to the C library without their point, whose spelling there depends on the locale."""
    spare = len(text) - SPARE
    end = _append(text, spare, ZERO, 1)
    for at in range(first, digits_end):
        if at == point or (end == spare + 1 and byte_at(text, at) == ZERO):
            continue
        if end - spare < _KEPT_DIGITS:
            end = _append(text, end, byte_at(text, at), 1)
        else:
            exponent += 1
    text[end] = LOWER_E
    text[end + 1] = MINUS if exponent < 0 else PLUS
    exponent = abs(exponent)
    for at in range(end + 11, end + 1, -1):
        text[at] = ZERO + exponent % 10
        exponent //= 10
    text[end + 12] = 0
    return strtod(text, spare)


@kernel
def respell_categories(text: WritableBytes, starts: WritableLongs, ends: WritableLongs) -> None:
    for index in range(len(starts)):
        starts[index], ends[index] = category_of_text(text, starts[index], ends[index])


@kernel
def _close_gaps(text: WritableBytes, starts: Longs, ends: Longs, offsets: WritableLongs) -> None:
    for index in range(len(starts)):
        offsets[index + 1] = offsets[index] + ends[index] - starts[index]
        for byte in range(ends[index] - starts[index]):
            text[offsets[index] + byte] = text[starts[index] + byte]


@kernel
def _parse_all(text: WritableBytes, offsets: Longs, numbers: WritableDoubles) -> None:
    for index in range(len(numbers)):
        numbers[index] = parse_number(text, offsets[index], offsets[index + 1])


@kernel
def _number_category(text: WritableBytes, length: int) -> tuple[int, int]:
    return category_of_number(text, 0, length)
