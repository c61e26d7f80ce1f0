"""Arrays of numbers as JSON, without a Python float for each. Every one parses back to exactly the same float64."""

import math
from fractions import Fraction

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import Doubles, WritableBytes, WritableInts, inline, kernel
from fmserve.kernels.intrinsics import byte_at, high_product, print_scientific, store_word, trailing_zeros

_HALVINGS = 40  # A number whose size is below 2⁻⁴⁰, or from _TOO_LARGE on, is written with an exponent.
_TOO_LARGE = 1e7
_DIGITS = 18
# A number that is m / 2⁶⁴ × 2⁻ʰ, with m from 2⁶³ on, is written to _PLACES[h] decimals. Its digits, taken as a whole
# number, are then at least 2 × 10¹⁶, so the next float64 is over two units away, and they are off by under one.
_PLACES = np.array([max(_DIGITS, math.ceil(math.log10(4e16 * 2**halvings))) for halvings in range(_HALVINGS)])
_SIXTEENTHS = np.array([round(Fraction(16 * 10 ** int(places), 2**h)) for h, places in enumerate(_PLACES)], np.uint64)
_MOST_BYTES = len("-9999999.,") + int(_PLACES[-1])
_ZEROS = np.uint64(int.from_bytes(b"00000000", "little"))
_NULL = np.uint64(int.from_bytes(b"null", "little"))
_EXPONENT_OF_HALF = 1022
_OPEN, _COMMA, _CLOSE, _ZERO, _POINT, _MINUS = b"[,]0.-"


def lists_as_json(numbers: NDArray[np.float64], lengths: NDArray[np.int32]) -> list[bytes]:
    """The numbers, as one list after another of these lengths. NaN is null."""
    text, ends = np.empty(most_bytes(len(numbers), len(lengths)), np.uint8), lengths.astype(np.int32)
    _write_lists(numbers, ends, text)
    return cut_at(text, ends)


def most_bytes(numbers: int, lists: int) -> int:
    """The room that `write_list` needs for this many numbers in this many lists."""
    return _MOST_BYTES * numbers + 2 * lists + 8


def cut_at(text: NDArray[np.uint8], ends: NDArray[np.int32]) -> list[bytes]:
    """Cut apart the texts that a kernel wrote end to end."""
    places, start = ends.tolist(), 0
    whole = text[: places[-1] if places else 0].tobytes()
    return [whole[start : (start := end)] for end in places]


def matrix_as_json(numbers: NDArray[np.float64]) -> msgspec.Raw:
    text = np.empty(most_bytes(numbers.size, 2 * len(numbers)), np.uint8)
    return msgspec.Raw(text.data[: _write_matrix(numbers.reshape(-1), len(numbers), text)])


@inline
def _eight_digits(number: int) -> np.uint64:
    """Splits it in halves three times, with the halves side by side in one word."""
    fours = number // 10_000 | number % 10_000 << 32
    hundreds = fours * 5243 >> 19 & 0x7F_0000007F
    twos = hundreds | fours - 100 * hundreds << 16
    tens = twos * 103 >> 10 & 0x000F_000F_000F_000F
    return np.uint64(tens | twos - 10 * tens << 8) | _ZEROS


@inline
def write_whole_number(number: int, text: WritableBytes, at: int) -> int:
    """Of up to eight digits. Returns where it ends."""
    digits = _eight_digits(number)
    zeros = min(trailing_zeros(digits ^ _ZEROS) // 8, 7)
    store_word(text, at, digits >> np.uint64(8 * zeros))
    return at + 8 - zeros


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


@inline
def write_number(number: float, text: WritableBytes, at: int) -> int:
    """Returns where it ends."""
    bits, size = np.float64(number).view(np.uint64), abs(number)
    if not math.isfinite(number):
        store_word(text, at, _NULL)
        return at + 4
    text[np.uint64(at)] = _MINUS
    at += int(np.int64(bits >> np.uint64(63)))
    halvings = _EXPONENT_OF_HALF - int(np.int64(bits >> np.uint64(52) & np.uint64(0x7FF)))
    mantissa = bits << np.uint64(11) | np.uint64(1 << 63)
    if 0 <= halvings < _HALVINGS:
        text[np.uint64(at)] = _ZERO
    elif size == 0 or 1 <= size < _TOO_LARGE:
        at = write_whole_number(int(size), text, at) - 1
        mantissa, halvings = np.uint64((size - int(size)) * 2.0**64), 0
    else:
        end = at + print_scientific(text, at, 16, size)
        text[at + 1] = _POINT  # The locale may have another.
        return end
    text[np.uint64(at + 1)] = _POINT
    return _write_fraction(mantissa, halvings, text, at + 2)


@inline
def write_list(numbers: Doubles, first: int, end: int, text: WritableBytes, at: int) -> int:
    """Returns where it ends."""
    text[at] = _OPEN
    for index in range(first, end):
        at = write_number(numbers[np.uint64(index)], text, at + 1)
        text[np.uint64(at)] = _COMMA
    at += first == end
    text[at] = _CLOSE
    return at + 1


@kernel
def _write_matrix(numbers: Doubles, rows: int, text: WritableBytes) -> int:
    text[0], at, width = _OPEN, 0, len(numbers) // max(rows, 1)
    for row in range(rows):
        at = write_list(numbers, row * width, (row + 1) * width, text, at + 1)
        text[at] = _COMMA
    text[max(at, 1)] = _CLOSE
    return max(at, 1) + 1


@kernel
def _write_lists(numbers: Doubles, lengths: WritableInts, text: WritableBytes) -> None:
    """Each length is replaced by where its list ends."""
    at = first = 0
    for index in range(len(lengths)):
        at, first = write_list(numbers, first, first + lengths[index], text, at), first + lengths[index]
        lengths[index] = at
