"""Probabilities as JSON, without a Python float for each. Every one parses back to exactly the same float64."""

import math
from collections.abc import Sequence
from fractions import Fraction

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import Doubles, WritableBytes, inline, kernel
from fmserve.kernels.intrinsics import high_product, store_word, word_at

Numbers = Sequence[float | None] | NDArray[np.float64]

_MANY = 16  # From this many on, the kernel's call costs less than Python's floats do.
_HALVINGS = 40  # The kernel writes numbers from 2⁻⁴⁰ to just below 1.
_DIGITS = 18
# A number that is m / 2⁶⁴ × 2⁻ʰ, with m from 2⁶³ on, is written to _PLACES[h] decimals. Its digits, taken as a whole
# number, are then at least 2 × 10¹⁶, so the next float64 is over two units away, and they are off by under one.
_PLACES = np.array([max(_DIGITS, math.ceil(math.log10(4e16 * 2**halvings))) for halvings in range(_HALVINGS)])
_SIXTEENTHS = np.array([round(Fraction(16 * 10 ** int(places), 2**h)) for h, places in enumerate(_PLACES)], np.uint64)
_PUNCTUATION = len("0.,")
_MOST_BYTES = _PUNCTUATION + int(_PLACES[-1])
_ZEROS, _ZERO_POINT = (np.uint64(int.from_bytes(word, "little")) for word in (b"00000000", b"0.000000"))
_EXPONENT_OF_HALF = 1022
_OPEN, _COMMA, _CLOSE, _ZERO = b"[,]0"


def kept(numbers: NDArray[np.float64]) -> Numbers:
    """A copy, in the form that `encode_json` writes faster."""
    return numbers.copy() if len(numbers) >= _MANY else numbers.tolist()


def _array_as_json(numbers: NDArray[np.float64]) -> object:
    text = np.empty(_MOST_BYTES * len(numbers) + 8, np.uint8)
    length = _write_list(numbers, text)
    return msgspec.Raw(text.data[:length]) if length else numbers.tolist()


encode_json = msgspec.json.Encoder(enc_hook=_array_as_json).encode


@inline
def _eight_digits(number: int) -> np.uint64:
    """Splits it in halves three times, with the halves side by side in one word."""
    fours = number // 10_000 | number % 10_000 << 32
    hundreds = fours * 5243 >> 19 & 0x7F_0000007F
    twos = hundreds | fours - 100 * hundreds << 16
    tens = twos * 103 >> 10 & 0x000F_000F_000F_000F
    return np.uint64(tens | twos - 10 * tens << 8) | _ZEROS


@kernel
def _write_list(numbers: Doubles, text: WritableBytes) -> int:
    """Returns its length, or 0 if it is empty or a number is outside the range."""
    text[0], at = _OPEN, 0
    for index in range(len(numbers)):
        bits = word_at(numbers, 8 * index)
        halvings = _EXPONENT_OF_HALF - np.int64(bits >> np.uint64(52))
        if not 0 <= halvings < _HALVINGS:
            return 0
        mantissa = bits << np.uint64(11) | np.uint64(1 << 63)
        digits = np.int64(high_product(mantissa, _SIXTEENTHS[halvings]) + np.uint64(8) >> np.uint64(4))
        store_word(text, at + 1, _ZERO_POINT)
        store_word(text, at + 9, _ZEROS)
        at += _PUNCTUATION + _PLACES[halvings]
        first_two, rest = digits // 10**16, digits % 10**16
        text[at - 18], text[at - 17] = _ZERO + first_two // 10, _ZERO + first_two % 10
        store_word(text, at - 16, _eight_digits(rest // 10**8))  # type: ignore[arg-type]
        store_word(text, at - 8, _eight_digits(rest % 10**8))  # type: ignore[arg-type]
        text[at] = _COMMA
    text[at] = _CLOSE
    return at + 1 if at else 0
