"""From tensors to a request's JSON, with no Python object for any of them.

It gives up on every fault, and on the few valid requests that have FP16, an empty tensor, a repeated name or key, or a
binary float that is very large or very small. `tensors.py` then reads the request. A reader that gives up goes to the
*dead end*, the spare room of the working text, where nothing that is expected can match.
"""

import math
from collections.abc import Sequence

import numpy as np

from fmserve.features.json.encoder import JsonRows
from fmserve.features.json.tokens import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COLON,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    after_colon,
    next_item,
    read_value,
    skip_brackets,
    skip_space,
    skip_word,
    starts_number,
)
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.text.json_strings import COMMA, MALFORMED, QUOTE, is_utf8, skip_string, write_string
from fmserve.features.text.values import MINUS, POINT, SPARE, ZERO, parse_number, skip_digits
from fmserve.kernels.compiling import (
    Bytes,
    WritableBytes,
    WritableIntMatrix,
    WritableInts,
    WritableWords,
    inline,
    kernel,
    subroutine,
)
from fmserve.kernels.hash_table import ABSENT, copy_text, word_of
from fmserve.kernels.intrinsics import byte_at, float32_at, float64_at, high_product, int32_at, store_word, word_at
from fmserve.kernels.word_lists import index_in, word_list
from fmserve.server.http.protocols.inference.tensors import DATATYPES, LENGTH_BYTES, PLAIN_CONTENT_TYPES

_GIVE_UP = -1
# A byte becomes at most 7 bytes of JSON as binary data, and 5 as JSON.
_GROWTH = 7
_LEAST_INPUT_BYTES = 32
_TRUE, _FALSE, _NULL = (np.uint64(int.from_bytes(word, "little")) for word in (b"true", b"false", b"null"))
_NAN = int.from_bytes(b"NaN", "little")

_KEYS = word_list(b"name", b"shape", b"datatype", b"data", b"parameters", b"binary_data_size", b"content_type")
_NAME, _SHAPE, _DATATYPE, _DATA, _PARAMETERS, _BINARY_SIZE, _CONTENT_TYPE = range(7)
_CONTENT_TYPES = word_list(*map(str.encode, PLAIN_CONTENT_TYPES))
# What a datatype's values are, in the order of NumPy's letters for them.
_TEXT, _BOOLEAN, _SIGNED, _UNSIGNED, _FLOAT = range(5)
_TYPES = {name: dtype for name, dtype in DATATYPES.items() if name != "FP16"}
_TYPE_NAMES = word_list(*map(str.encode, _TYPES))
_KINDS = np.array(["Obiuf".index(dtype.kind) for dtype in _TYPES.values()])
_SIZES = np.array([dtype.itemsize for dtype in _TYPES.values()])
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # Each of these is exact.
_POWERS_OF_FIVE = np.array([5**power for power in range(23)], np.uint64)


def transcribe(inputs: JsonRows, json_ends: Sequence[int], lengths: Sequence[int]) -> JsonRows:
    """What `read_tensors` would give, for the inputs that `EnvelopeCutter` found in texts of these lengths.

    A request that it gives up on has no `features`. The escapes in strings are left for the encoder to check.
    """
    out, spans = np.empty(2 * _GROWTH * len(inputs.text), np.uint8), np.empty((len(lengths), 4), np.int32)
    names = np.empty(min(len(inputs.text) // _LEAST_INPUT_BYTES, MAX_ROW_ENTRIES), np.uint64)
    _transcribe_all(inputs.text, inputs.spans, np.array([json_ends, lengths], np.int32), names, out, spans)
    return JsonRows(out, spans)


@inline
def _go_on(text: Bytes, at: int, is_valid: bool) -> int:
    """That place, or else the dead end."""
    return at if is_valid and at != MALFORMED else len(text) - SPARE


@subroutine
def _next(text: Bytes, at: int) -> int:
    return _go_on(text, next_item(text, at), True)


@inline
def _enter(text: Bytes, at: int, bracket: int) -> int:
    return skip_space(text, _go_on(text, at + 1, byte_at(text, at) == bracket))


@subroutine
def _read_count(text: Bytes, at: int) -> tuple[int, int]:
    """A whole number above 0, and its end."""
    count, end = 0, skip_digits(text, at, at + 8)
    for digit in range(at, end):
        count = 10 * count + byte_at(text, digit) - ZERO
    return count, _go_on(text, end, end > at and byte_at(text, at) != ZERO)


@subroutine
def _read_scalar(text: WritableBytes, at: int, must_be_text: bool) -> tuple[int, int]:
    """Where its content ends, and where the JSON goes on."""
    is_text = byte_at(text, at) == QUOTE
    end, after = read_value(text, at)
    return end, _go_on(text, after, is_text or not must_be_text)


@subroutine
def _read_key(text: WritableBytes, at: int, seen: int) -> tuple[int, int, int]:
    """Its index in `_KEYS`, where its value starts, and `seen` with its bit."""
    end, after = _read_scalar(text, at, True)
    key = index_in(_KEYS, text, at + 1, end)
    bit = 0 if key == ABSENT else 1 << key
    return key, _go_on(text, after_colon(text, after), not seen & bit), seen | bit


@inline
def _read_parameters(text: WritableBytes, at: int) -> tuple[int, int]:
    """The size of the binary data or 0, and their end."""
    at, size, seen = _enter(text, at, OPEN_OBJECT), 0, 0
    while byte_at(text, at) == QUOTE:
        key, start, seen = _read_key(text, at, seen)
        is_given = byte_at(text, start) != NULL
        if key == _BINARY_SIZE and is_given:
            size, at = _read_count(text, start)
        else:
            end, at = _read_scalar(text, start, key == _CONTENT_TYPE and is_given)
            is_plain = key != _CONTENT_TYPE or not is_given or index_in(_CONTENT_TYPES, text, start + 1, end) != ABSENT
            at = _go_on(text, at, is_plain)
        at = _next(text, at)
    return size, _go_on(text, at + 1, byte_at(text, at) == CLOSE_OBJECT)


@inline
def _read_input(text: WritableBytes, at: int) -> tuple[int, int, int, int, int, int, int, int]:
    """Its end; its name's span; its rows, width and datatype; and where its data starts or else its binary size."""
    at, seen, datatype = _enter(text, at, OPEN_OBJECT), 0, ABSENT
    name = name_end = rows = width = data = size = 0
    while byte_at(text, at) == QUOTE:
        key, start, seen = _read_key(text, at, seen)
        if key == _SHAPE:
            rows, at = _read_count(text, _enter(text, start, OPEN_LIST))
            at, width = _next(text, at), 1
            if byte_at(text, at) != CLOSE_LIST:
                width, at = _read_count(text, at)
                at = skip_space(text, at)
            at = _go_on(text, at + 1, byte_at(text, at) == CLOSE_LIST)
        elif key == _DATA and byte_at(text, start) == OPEN_LIST:
            data, at = start, _go_on(text, skip_brackets(text, start), True)
        elif key == _PARAMETERS and byte_at(text, start) != NULL:
            size, at = _read_parameters(text, start)
        else:
            end, at = _read_scalar(text, start, key in (_NAME, _DATATYPE))
            if key == _NAME:
                name, name_end = start + 1, end
            elif key == _DATATYPE:
                datatype = index_in(_TYPE_NAMES, text, start + 1, end)
            else:
                at = _go_on(text, at, key in (_DATA, _PARAMETERS) and byte_at(text, start) == NULL)
        at = _next(text, at)
    is_whole = byte_at(text, at) == CLOSE_OBJECT and name > 0 and datatype != ABSENT and (data > 0) != (size > 0)
    fits = 0 < rows <= MAX_CANDIDATES and width <= MAX_ROW_ENTRIES
    return _go_on(text, at + 1, is_whole and fits), name, name_end, rows, width, datatype, data, size


@inline
def _write_word(word: np.uint64, out: WritableBytes, to: int) -> int:
    store_word(out, to, word)
    return to + 4 + int(word == _FALSE)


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


@inline
def _long_digits(size: float, places: int) -> np.uint64:
    """The digits of the nearest decimal, which are too many for floats to work out, if it means `size`. Otherwise 0."""
    exponent = int(np.int64(np.float64(size).view(np.uint64) >> np.uint64(52)))
    mantissa = np.float64(size).view(np.uint64) & np.uint64((1 << 52) - 1) | np.uint64(1 << 52)
    shift, fives = np.uint64(1075 - exponent - places), _POWERS_OF_FIVE[places]  # size × 10ᵖ = mantissa × 5ᵖ / 2ˢ
    whole = high_product(mantissa, fives) << np.uint64(64) - shift | mantissa * fives >> shift
    below = mantissa * fives & (np.uint64(1) << shift) - np.uint64(1)
    above = (np.uint64(1) << shift) - below
    rounds_up = above < below or (above == below and bool(whole & np.uint64(1)))
    return whole + np.uint64(rounds_up) if min(above, below) <= fives >> np.uint64(1) else np.uint64(0)


@subroutine
def _write_float(value: float, is_narrow: bool, out: WritableBytes, to: int) -> int:
    """As the decimal with the fewest places that means it."""
    if math.isnan(value):
        return _write_word(_NULL, out, to)
    for places in range(len(_POWERS_OF_TEN) if abs(value) < 1e15 else 0):
        digits = np.rint(abs(value) * _POWERS_OF_TEN[places])
        decimal, exact = digits / _POWERS_OF_TEN[places], np.uint64(digits)
        if digits >= 1e15:
            exact = _long_digits(abs(value), places)
            decimal = abs(value) if exact and not is_narrow else math.nan
        if (np.float64(np.float32(decimal)) if is_narrow else decimal) == abs(value):
            return _write_decimal(value < 0, exact, places, out, to)
    return _GIVE_UP


@subroutine
def _write_binary_number(text: Bytes, at: int, kind: int, size: int, out: WritableBytes, to: int) -> int:
    if kind == _FLOAT:
        return _write_float(float32_at(text, at) if size == 4 else float64_at(text, at), size == 4, out, to)
    if kind == _BOOLEAN:
        return _write_word(_TRUE if byte_at(text, at) else _FALSE, out, to)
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
    return (at, write_string(text, start, at, out, to)) if at <= end and is_utf8(text, start, at) else (end, _GIVE_UP)


@subroutine
def _write_json_word(
    text: WritableBytes, at: int, kind: int, size: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """Any value but a string. Returns where it ends in `text` and in `out`."""
    if int32_at(text, at) & 0xFFFFFF == _NAN:
        return at + 3, _write_word(_NULL, out, to)
    end, opening = skip_word(text, at), byte_at(text, at)
    if end == MALFORMED:
        return at, _GIVE_UP
    fits = opening == NULL or (kind == _BOOLEAN and not starts_number(opening))
    if starts_number(opening) and kind >= _SIGNED:
        value = parse_number(text, at, end)
        if kind == _FLOAT and size == 4 and not math.isnan(value):
            return end, _write_float(np.float64(np.float32(value)), True, out, to)
        is_whole = skip_digits(text, at + (kind == _SIGNED and opening == MINUS), end) == end
        fits = (
            not math.isnan(value) if kind == _FLOAT else is_whole and abs(value) < 2.0 ** (8 * size - (kind == _SIGNED))
        )
    return end, copy_text(text, at, end, out, to) if fits else _GIVE_UP


@inline
def _write_json_value(
    text: WritableBytes, at: int, kind: int, size: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """Returns where the next item starts in `text`, and where this one ends in `out`."""
    if kind == _TEXT and byte_at(text, at) == QUOTE:
        end = skip_string(text, at)
        end, to = (at, _GIVE_UP) if end == MALFORMED else (end, copy_text(text, at, end, out, to))
    else:
        end, to = _write_json_word(text, at, kind, size, out, to)
    return _go_on(text, next_item(text, end), True), to


@inline
def _write_rows(
    text: WritableBytes, at: int, binary_end: int, rows: int, width: int, datatype: int, out: WritableBytes, to: int
) -> tuple[int, int]:
    """From binary data, or from JSON's if `binary_end` is 0. Returns where they end in `text` and in `out`."""
    kind, size = int(_KINDS[datatype]), int(_SIZES[datatype])
    is_nested = not binary_end and byte_at(text, at) == OPEN_LIST
    to = _write_byte(OPEN_LIST, out, to) if rows > 1 else to
    for _ in range(rows):
        at = _enter(text, at, OPEN_LIST) if is_nested else at
        to = _write_byte(OPEN_LIST, out, to) if width > 1 else to
        for _ in range(width):
            if binary_end:
                at, to = _write_binary_value(text, at, binary_end, kind, size, out, to)
            else:
                at, to = _write_json_value(text, at, kind, size, out, to)
            if to == _GIVE_UP:
                return at, _GIVE_UP
            to = _write_byte(COMMA, out, to)
        at = _next(text, _go_on(text, at + 1, byte_at(text, at) == CLOSE_LIST)) if is_nested else at
        to = _write_byte(COMMA, out, _write_byte(CLOSE_LIST, out, to - 1)) if width > 1 else to
    return at, _write_byte(COMMA, out, _write_byte(CLOSE_LIST, out, to - 1)) if rows > 1 else to


@inline
def _close_object(out: WritableBytes, start: int, end: int) -> int:
    """Its members, each with a comma after it, are from `start + 1` to `end`."""
    out[start] = OPEN_OBJECT
    return _write_byte(CLOSE_OBJECT, out, max(end - 1, start + 1))


@inline
def _is_new(name: np.uint64, names: WritableWords, count: int) -> bool:
    """Adds the hash of a name to those of the earlier inputs."""
    repeats = int(count == len(names))
    for index in range(count):
        repeats += names[index] == name
    if not repeats:
        names[count] = name
    return not repeats


@inline
def _transcribe(
    text: WritableBytes,
    at: int,
    binary_at: int,
    body_end: int,
    names: WritableWords,
    out: WritableBytes,
    spans: WritableInts,
) -> None:
    """`spans` has the starts of two empty pieces in `out`. They become `features` and the columns."""
    dead_end, features_end, columns_end, candidates = len(text) - SPARE, spans[0] + 1, spans[2] + 1, 1
    at, count, common_width = _enter(text, at, OPEN_LIST), 0, 0
    while count == 0 or byte_at(text, at) != CLOSE_LIST:
        at, name, name_end, rows, width, datatype, data, size = _read_input(text, at)
        if at == dead_end or binary_at + size > body_end or not (rows in (1, candidates) or candidates == 1):
            return
        to = _write_byte(COLON, out, write_string(text, name, name_end, out, columns_end if rows > 1 else features_end))
        start, binary_end = (binary_at, binary_at + size) if size else (skip_space(text, data + 1), 0)
        end, to = _write_rows(text, start, binary_end, rows, width, datatype, out, to)
        is_read = to != _GIVE_UP and (end == binary_end if size else byte_at(text, end) == CLOSE_LIST)
        if not (is_read and _is_new(word_of(text, name, name_end - name), names, count)):
            return
        if rows > 1:
            columns_end, candidates = to, rows
        else:
            features_end = to
        common_width = width if count == 0 or width == common_width else 1
        at, binary_at, count = _next(text, at), binary_at + size, count + 1
    if binary_at != body_end or (count > 1 and candidates == 1 and common_width > 1):  # The last has a batch dimension.
        return
    spans[1] = _close_object(out, spans[0], features_end)
    spans[3] = _close_object(out, spans[2], columns_end) if candidates > 1 else spans[2]


@kernel
def _transcribe_all(
    text: WritableBytes,
    inputs: WritableIntMatrix,
    ends: WritableIntMatrix,
    names: WritableWords,
    out: WritableBytes,
    spans: WritableIntMatrix,
) -> None:
    """Every `features` goes to the first half of `out`, and all columns to the second.

    `ends` says where in each piece of the text its JSON ends, and then where each piece does.
    """
    piece, features, columns = 0, 0, len(out) // 2
    for request in range(len(spans)):
        own = spans[request]
        own[0], own[1], own[2], own[3] = features, features, columns, columns
        if inputs[request, 0]:
            _transcribe(text, inputs[request, 0], piece + ends[0, request], piece + ends[1, request], names, out, own)
        piece, features, columns = piece + ends[1, request] + 1, own[1], own[3]
