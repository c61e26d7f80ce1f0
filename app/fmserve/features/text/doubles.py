"""A float64 as Java or Python prints it, which is the text that a hasher takes for a category of floats.

Both print the fewest digits that read back as the same number, and `2.0` for a whole one. Java goes over to `1.0E-4`
outside [10⁻³, 10⁷), and Python to `1e-05` outside [10⁻⁴, 10¹⁶).
"""

import math

import numpy as np

from fmserve.features.text.values import LOWER_E, MINUS, PLUS, POINT, SPARE, ZERO, is_digit, parse_number
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.intrinsics import byte_at, print_scientific, strtod

_UPPER_E = ord("E")
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@inline
def _fewest_digits(text: WritableBytes, value: float) -> tuple[int, int]:
    """d and e, such that d × 10^e reads back as the value, which is not negative. d may end with zeros."""
    for places in range(len(_EXACT_POWERS)):
        scaled = np.rint(value * _EXACT_POWERS[places])
        if scaled < 1e15 and scaled / _EXACT_POWERS[places] == value:  # Both are exact, so this rounds as reading does.
            return int(scaled), -places
    at, digits = len(text) - SPARE, 0
    for places in range(14, 17):
        end = at + print_scientific(text, at, places, value)
        if strtod(text, at) == value:
            break
    while byte_at(text, at) != LOWER_E:
        digits, at = 10 * digits + byte_at(text, at) - ZERO if is_digit(byte_at(text, at)) else digits, at + 1
    return digits, int(parse_number(text, at + 1, end)) - places


@inline
def _digit_count(number: int) -> int:
    count = 1
    while number >= 10:
        number, count = number // 10, count + 1
    return count


@inline
def _write_digits(text: WritableBytes, at: int, number: int, count: int, whole: int) -> int:
    """Its last `count` digits, with a point after the first `whole` of them if any follow. Returns their end."""
    for place in range(count - 1, -1, -1):
        text[at + place + (place >= whole)], number = ZERO + number % 10, number // 10
    text[at + whole] = POINT
    return at + count + (count > whole)


@subroutine
def spell_double(text: WritableBytes, value: float, as_java: bool) -> tuple[int, int]:
    """Write a finite number in the spare room, where the next one will overwrite it. Returns its span."""
    digits, exponent = _fewest_digits(text, abs(value))
    while digits and digits % 10 == 0:
        digits, exponent = digits // 10, exponent + 1
    start, count = len(text) - SPARE, _digit_count(digits)
    text[start], at, power = MINUS, start + (math.copysign(1.0, value) < 0), exponent + count - 1
    if -3 <= power < 7 if as_java else -4 <= power < 16:
        whole, zeros = max(power, 0) + 1, max(exponent + 1, 0)
        return start, _write_digits(text, at, digits * 10**zeros, whole + max(-exponent, 1), whole)
    zeros = int(as_java and count == 1)
    at = _write_digits(text, at, digits * 10**zeros, count + zeros, 1)
    text[at], text[at + 1] = _UPPER_E if as_java else LOWER_E, MINUS if power < 0 else PLUS
    count = max(_digit_count(abs(power)), 1 if as_java else 2)
    return start, _write_digits(text, at + 1 + (power < 0 or not as_java), abs(power), count, count)
