"""A shortcut from tensors to JSON, with no Python object for any of them.

It recognises `inputs` only as Triton's and KServe's clients write them, with no spaces and these keys in this order:

    {"name":"ad","shape":[100],"datatype":"BYTES","parameters":{"binary_data_size":1200}}      or …,"data":[…]}

It gives up on all else, faults included, and `tensors.py` then reads the request. A reader that gives up goes to the
*dead end*, the spare room of the working text, where nothing that is expected can match.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fmserve.features.json.tokens import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    MALFORMED,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    next_unquotable,
    skip_word,
    starts_number,
)
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.text.values import MINUS, POINT, SPARE, ZERO, parse_number, skip_digits
from fmserve.features.workspace import END_OF_PIECE
from fmserve.kernels.compiling import Bytes, WritableBytes, inline, kernel, subroutine
from fmserve.kernels.hash_table import same_text
from fmserve.kernels.intrinsics import byte_at, float32_at, float64_at, int32_at, store_word, word_at
from fmserve.server.http.protocols.inference.tensors import DATATYPES, LENGTH_BYTES

_GIVE_UP = -1
_PADDING = 8  # Texts are compared and copied a word at a time.
# A byte becomes at most 7 bytes of JSON as binary data, and 4 as JSON. A wrong header length has it read as both.
_GROWTH = 11
_SPARE_ROOM = bytes([END_OF_PIECE]) * SPARE


def _literal(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode() + bytes(_PADDING), np.uint8)


_NAME, _SHAPE, _DATATYPE = map(_literal, ('{"name":"', '","shape":[', '],"datatype":"'))
_DATA, _SIZE = map(_literal, ('","data":[', '","parameters":{"binary_data_size":'))
_END_OF_DATA, _END_OF_SIZE, _END_OF_KEY = map(_literal, ("]}", "}}", '":'))
_TRUE, _FALSE, _NULL = map(_literal, ("true", "false", "null"))

# What a datatype's values are, in the order of NumPy's letters for them. The kernel leaves out FP16.
_TEXT, _BOOLEAN, _SIGNED, _UNSIGNED, _FLOAT = range(5)
_TYPES = {name: dtype for name, dtype in DATATYPES.items() if name != "FP16"}
_TYPE_NAMES = np.array([int.from_bytes(name.encode(), "little") for name in _TYPES], np.uint64)
_KINDS = np.array(["Obiuf".index(dtype.kind) for dtype in _TYPES.values()])
_SIZES = np.array([dtype.itemsize for dtype in _TYPES.values()])
_POWERS_OF_TEN = np.array([float(10**power) for power in range(13)])


def transcribe(body: bytes, start: int, binary_start: int) -> tuple[int, bytes, bytes] | None:
    """Where the list of inputs that opens at `start` ends, and then what `read_tensors` would give.

    The caller must check that the list ends before `binary_start`, and that the JSON is UTF-8.
    """
    text = np.frombuffer(bytearray().join((body, _SPARE_ROOM)), np.uint8)
    half = _GROWTH * len(body) + 2 * _PADDING
    out = np.empty(2 * half, np.uint8)
    end, features_end, columns_end = _transcribe(text, start, binary_start, out)
    return None if end == _GIVE_UP else (end, out[:features_end].tobytes(), out[half:columns_end].tobytes())


@inline
def _dead_end(text: Bytes) -> int:
    return len(text) - SPARE


@inline
def _expect(text: Bytes, at: int, literal: Bytes) -> int:
    length = len(literal) - _PADDING
    return at + length if same_text(text, at, literal, 0, length) else _dead_end(text)


@inline
def _read_count(text: Bytes, at: int) -> tuple[int, int]:
    """A whole number above 0, and its end."""
    count, end = 0, skip_digits(text, at, at + 8)
    for digit in range(at, end):
        count = 10 * count + byte_at(text, digit) - ZERO
    return count, end if end > at and byte_at(text, at) != ZERO else _dead_end(text)


@inline
def _read_datatype(text: Bytes, at: int) -> tuple[int, int]:
    """Its index in `_TYPES`, and its end."""
    end = next_unquotable(text, at)
    if 0 < end - at < 8:
        name = word_at(text, at) & np.uint64((1 << 8 * (end - at)) - 1)
        for index in range(len(_TYPE_NAMES)):
            if _TYPE_NAMES[index] == name:
                return index, end
    return 0, _dead_end(text)


@inline
def _copy(text: Bytes, start: int, end: int, out: WritableBytes, to: int) -> int:
    offset = 0
    while offset < end - start:
        store_word(out, to + offset, word_at(text, start + offset))
        offset += 8
    return to + end - start


@inline
def _write(literal: Bytes, out: WritableBytes, to: int) -> int:
    return _copy(literal, 0, len(literal) - _PADDING, out, to)


@inline
def _write_byte(byte: int, out: WritableBytes, to: int) -> int:
    out[to] = byte
    return to + 1


@subroutine
def _write_decimal(is_negative: bool, digits: np.uint64, places: int, out: WritableBytes, to: int) -> int:
    """The last `places` of the digits come after the point."""
    ten, count, rest = np.uint64(10), 1, digits // np.uint64(10)
    while rest or count <= places:
        count, rest = count + 1, rest // ten
    out[to] = MINUS
    at = end = to + is_negative + count + (places > 0)
    for written in range(count):
        if written == places and places > 0:
            at -= 1
            out[at] = POINT
        at -= 1
        out[at], digits = ZERO + np.int64(digits % ten), digits // ten
    return end


@subroutine
def _write_float(value: float, is_narrow: bool, out: WritableBytes, to: int) -> int:
    """As the decimal with the fewest places that means it. Gives up past 15 digits, which floats cannot settle."""
    if math.isnan(value):
        return _write(_NULL, out, to)
    for places in range(len(_POWERS_OF_TEN)):
        digits = np.rint(abs(value) * _POWERS_OF_TEN[places])
        if digits >= 1e15:
            break
        decimal = digits / _POWERS_OF_TEN[places]
        if (np.float64(np.float32(decimal)) if is_narrow else decimal) == abs(value):
            return _write_decimal(value < 0, np.uint64(digits), places, out, to)
    return _GIVE_UP


@inline
def _write_binary_number(text: Bytes, at: int, kind: int, size: int, out: WritableBytes, to: int) -> int:
    if kind == _FLOAT:
        return _write_float(float32_at(text, at) if size == 4 else float64_at(text, at), size == 4, out, to)
    if kind == _BOOLEAN:
        return _write(_TRUE, out, to) if byte_at(text, at) else _write(_FALSE, out, to)
    unused_bits = np.uint64(64 - 8 * size)
    word = word_at(text, at) << unused_bits
    is_negative = kind == _SIGNED and bool(word >> np.uint64(63))
    return _write_decimal(is_negative, (~word + np.uint64(1) if is_negative else word) >> unused_bits, 0, out, to)


@inline
def _write_binary_value(
    text: Bytes, at: int, end: int, kind: int, size: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """Returns where it ends in `text`, which is not past `end`, and in `out`."""
    if kind != _TEXT:
        return (at + size, _write_binary_number(text, at, kind, size, out, to)) if at + size <= end else (at, _GIVE_UP)
    start = at + LENGTH_BYTES
    at = start + (int32_at(text, at) & 0xFFFFFFFF)
    if at > end or next_unquotable(text, start) < at:
        return end, _GIVE_UP
    return at, _write_byte(QUOTE, out, _copy(text, start, at, out, _write_byte(QUOTE, out, to)))


@subroutine
def _write_json_word(text: WritableBytes, at: int, end: int, kind: int, size: int, out: WritableBytes, to: int) -> int:
    if byte_at(text, at) == NULL or (kind == _BOOLEAN and not starts_number(byte_at(text, at))):
        return _copy(text, at, end, out, to)
    value = parse_number(text, at, end)
    if math.isnan(value) or kind in (_TEXT, _BOOLEAN):
        return _GIVE_UP
    if kind == _FLOAT:
        return (
            _write_float(np.float64(np.float32(value)), True, out, to) if size == 4 else _copy(text, at, end, out, to)
        )
    is_whole = skip_digits(text, at + (kind == _SIGNED and byte_at(text, at) == MINUS), end) == end
    return (
        _copy(text, at, end, out, to) if is_whole and abs(value) < 2.0 ** (8 * size - (kind == _SIGNED)) else _GIVE_UP
    )


@inline
def _write_json_value(
    text: WritableBytes, at: int, kind: int, size: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """Returns where it ends in `text` and in `out`."""
    if kind == _TEXT and byte_at(text, at) == QUOTE:
        end = next_unquotable(text, at + 1)
        return (end + 1, _copy(text, at, end + 1, out, to)) if byte_at(text, end) == QUOTE else (at, _GIVE_UP)
    end = skip_word(text, at)
    return (at, _GIVE_UP) if end == MALFORMED else (end, _write_json_word(text, at, end, kind, size, out, to))


@inline
def _write_rows(
    text: WritableBytes, at: int, binary_end: int, rows: int, width: int, datatype: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """From binary data, or from JSON's if `binary_end` is 0. Returns where they end in `text` and in `out`."""
    kind, size = int(_KINDS[datatype]), int(_SIZES[datatype])
    to, in_row = _write_byte(OPEN_LIST, out, to) if rows > 1 else to, 0
    for index in range(rows * width):
        if width > 1 and in_row == 0:
            to = _write_byte(OPEN_LIST, out, to)
        if binary_end:
            at, to = _write_binary_value(text, at, binary_end, kind, size, out, to)
        elif index == 0 or byte_at(text, at) == COMMA:
            at, to = _write_json_value(text, at + (index > 0), kind, size, out, to)
        else:
            to = _GIVE_UP
        if to == _GIVE_UP:
            return _dead_end(text), _GIVE_UP
        in_row += 1
        if width > 1 and in_row == width:
            to, in_row = _write_byte(CLOSE_LIST, out, to), 0
        to = _write_byte(COMMA, out, to)
    return at, _write_byte(COMMA, out, _write_byte(CLOSE_LIST, out, to - 1)) if rows > 1 else to


@inline
def _close_object(out: WritableBytes, start: int, end: int) -> int:
    """Its members, each with a comma after it, are from `start + 1` to `end`."""
    out[start] = OPEN_OBJECT
    return _write_byte(CLOSE_OBJECT, out, max(end - 1, start + 1))


@kernel
def _transcribe(text: WritableBytes, at: int, binary_at: int, out: WritableBytes) -> tuple[int, int, int]:
    """`features` goes to the first half of `out`, and the columns to the second. Returns where each text ends."""
    half, dead_end = len(out) // 2, _dead_end(text)
    features_end, columns_end, candidates = 1, half + 1, 1
    while True:
        name = _expect(text, at + 1, _NAME)
        name_end = next_unquotable(text, name)
        rows, at = _read_count(text, _expect(text, name_end, _SHAPE))
        width, at = _read_count(text, at + 1) if byte_at(text, at) == COMMA else (1, at)
        datatype, at = _read_datatype(text, _expect(text, at, _DATATYPE))
        start, binary_end = _expect(text, at, _DATA), 0
        if start == dead_end:
            size, at = _read_count(text, _expect(text, at, _SIZE))
            start, binary_end, at = binary_at, binary_at + size, _expect(text, at, _END_OF_SIZE)
        fits = rows <= MAX_CANDIDATES and width <= MAX_ROW_ENTRIES and (rows in (1, candidates) or candidates == 1)
        if at == dead_end or binary_end > dead_end or not fits:
            return _GIVE_UP, 0, 0

        to = _write(_END_OF_KEY, out, _copy(text, name - 1, name_end, out, columns_end if rows > 1 else features_end))
        end, to = _write_rows(text, start, binary_end, rows, width, datatype, out, to)
        if rows > 1:
            columns_end, candidates = to, rows
        else:
            features_end = to
        if binary_end:
            binary_at, at = end, at if end == binary_end else dead_end
        else:
            at = _expect(text, end, _END_OF_DATA)
        if to == _GIVE_UP or byte_at(text, at) != COMMA:
            break
    if to == _GIVE_UP or byte_at(text, at) != CLOSE_LIST or binary_at != dead_end:
        return _GIVE_UP, 0, 0
    return (
        at + 1,
        _close_object(out, 0, features_end),
        _close_object(out, half, columns_end) if candidates > 1 else half,
    )
