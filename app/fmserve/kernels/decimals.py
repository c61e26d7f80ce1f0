"""Arrays of numbers as JSON, without a Python float for each. Every one parses back to exactly the same float64."""

import math
from collections.abc import Sequence
from fractions import Fraction

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import Doubles, WritableBytes, inline, kernel
from fmserve.kernels.intrinsics import byte_at, high_product, store_word, trailing_zeros, word_at

Numbers = Sequence[float | None] | NDArray[np.float64]

_MANY = 16  # From this many on, the kernel's call costs less than Python's floats do.
_HALVINGS = 40  # The kernel writes 0, and numbers whose size is from 2⁻⁴⁰ to below _TOO_LARGE.
_TOO_LARGE = 1e7
_DIGITS = 18
# A number that is m / 2⁶⁴ × 2⁻ʰ, with m from 2⁶³ on, is written to _PLACES[h] decimals. Its digits, taken as a whole
# number, are then at least 2 × 10¹⁶, so the next float64 is over two units away, and they are off by under one.
_PLACES = np.array([max(_DIGITS, math.ceil(math.log10(4e16 * 2**halvings))) for halvings in range(_HALVINGS)])
_SIXTEENTHS = np.array([round(Fraction(16 * 10 ** int(places), 2**h)) for h, places in enumerate(_PLACES)], np.uint64)
_MOST_BYTES = len("[-9999999.],") + int(_PLACES[-1])
_ZEROS = np.uint64(int.from_bytes(b"00000000", "little"))
_EXPONENT_OF_HALF = 1022
_OPEN, _COMMA, _CLOSE, _ZERO, _POINT, _MINUS = b"[,]0.-"


def kept_runs(numbers: NDArray[np.float64], runs: int) -> Numbers:
    """A copy, in the form of which `encode_json` writes that many slices faster."""
    return numbers.copy() if len(numbers) >= _MANY * runs else numbers.tolist()


def _array_as_json(numbers: NDArray[np.float64]) -> object:
    """A vector, or a matrix."""
    text = np.empty(_MOST_BYTES * numbers.size + 8, np.uint8)
    if not (end := _write_lists(numbers.reshape(-1), numbers.shape[-1], text)):
        return numbers.tolist()
    return msgspec.Raw(text.data[1 : end - 1] if numbers.ndim == 1 else text.data[:end])


encode_json = msgspec.json.Encoder(enc_hook=_array_as_json).encode


@inline
def _eight_digits(number: int) -> np.uint64:
    """Splits it in halves three times, with the halves side by side in one word."""
    fours = number // 10_000 | number % 10_000 << 32
    hundreds = fours * 5243 >> 19 & 0x7F_0000007F
    twos = hundreds | fours - 100 * hundreds << 16
    tens = twos * 103 >> 10 & 0x000F_000F_000F_000F
    return np.uint64(tens | twos - 10 * tens << 8) | _ZEROS


@inline
def _write_fraction(mantissa: np.uint64, halvings: int, text: WritableBytes, at: int) -> int:
    """The decimals of m / 2⁶⁴ × 2⁻ʰ, less any zeros at their end. Returns where they end."""
    digits = np.int64(high_product(mantissa, _SIXTEENTHS[halvings]) + np.uint64(8) >> np.uint64(4))
    first_two, rest, end = digits // 10**16, digits % 10**16, at + int(_PLACES[halvings])
    store_word(text, at, _ZEROS)
    store_word(text, at + 8, _ZEROS)
    text[end - 18], text[end - 17] = _ZERO + first_two // 10, _ZERO + first_two % 10
    store_word(text, end - 16, _eight_digits(rest // 10**8))  # type: ignore[arg-type]
    store_word(text, end - 8, _eight_digits(rest % 10**8))  # type: ignore[arg-type]
    while rest % 100 == 0 and end > at + 1 and byte_at(text, end - 1) == _ZERO:  # One zero is not worth a branch.
        end -= 1
    return end


@kernel
def _write_lists(numbers: Doubles, width: int, text: WritableBytes) -> int:
    """A list of lists of this width. Returns its length, or 0 if it is empty or a number is outside the range."""
    text[0], at, column = _OPEN, 1, 0
    for index in range(len(numbers)):
        bits, size = word_at(numbers, 8 * index), abs(numbers[index])
        halvings = _EXPONENT_OF_HALF - np.int64(bits >> np.uint64(52) & np.uint64(0x7FF))
        if not (size == 0 or (halvings < _HALVINGS and size < _TOO_LARGE)):
            return 0
        text[at] = _OPEN
        at += column == 0
        text[at] = _MINUS
        at += np.int64(bits >> np.uint64(63))  # type: ignore[assignment]
        mantissa = bits << np.uint64(11) | np.uint64(1 << 63)
        if 0 < size < 1:
            text[at] = _ZERO
        else:
            whole = _eight_digits(int(size))
            zeros = min(trailing_zeros(whole ^ _ZEROS) // 8, 7)
            store_word(text, at, whole >> np.uint64(8 * zeros))
            at, mantissa, halvings = at + 7 - zeros, np.uint64((size - int(size)) * 2.0**64), np.int64(0)
        text[at + 1] = _POINT
        at = _write_fraction(mantissa, halvings, text, at + 2)  # type: ignore[arg-type]
        column = column + 1 if column + 1 < width else 0
        text[at] = _CLOSE
        at += column == 0
        text[at] = _COMMA
        at += 1
    text[at - 1] = _CLOSE
    return at if len(numbers) else 0
