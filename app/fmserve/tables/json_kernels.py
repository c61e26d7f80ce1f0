"""The kernels that find and copy the values of a `JsonValues`. Their text must end in PADDING.

They never read past the text, whatever it holds, but they check only as much of the syntax as they need to find each
value.
"""

from typing import NamedTuple

import numpy as np

from fmserve.features.text.json_strings import next_unquotable
from fmserve.kernels.compiling import (
    Bytes,
    Ints,
    WritableBytes,
    WritableInts,
    WritableLongs,
    inline,
    kernel,
    subroutine,
)
from fmserve.kernels.hash_table import hash_of, same_text, word_of
from fmserve.kernels.intrinsics import (
    byte_at,
    count_bits,
    match_64_bytes,
    prefetch,
    store_word,
    trailing_zeros,
    word_at,
)

OBJECT, LIST, NULL = b"{[n"  # The first byte of each of these kinds of value.
_END_OBJECT, _END_LIST, _QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _TAB, _RETURN, _NEWLINE = b'}]"\\,: \t\r\n'
_TRUE, _FALSE, _MINUS, _POINT, _ZERO, _NINE = b"tf-.09"
_BRACKET_BIT = 0x20  # A square bracket and a curly one differ in this bit alone.
PADDING = np.zeros(128, np.uint8)  # Ends every scan, and lets a kernel read 64 bytes at a time.
MALFORMED, TOO_MANY_KEYS = -1, -2
_PREFETCH_AHEAD = 16


class JsonKeys(NamedTuple):
    """The distinct keys, as they are written, in the order in which they first came."""

    slots: WritableInts  # A hash table of their numbers, each plus 1.
    starts: WritableInts
    ends: WritableInts
    counts: WritableInts
    last_member: WritableInts
    following: WritableInts  # The key that last came after it.
    has_nested: WritableInts  # Whether a value of the key is a list or an object.


class JsonMembers(NamedTuple):
    keys: WritableInts
    parents: WritableInts
    starts: WritableInts
    ends: WritableInts


@inline
def _skip_space(text: Bytes, at: int) -> int:
    while byte_at(text, at) <= _SPACE and byte_at(text, at) in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@inline
def _skip_string(text: Bytes, at: int) -> int:
    """From after its opening quote to after its closing one."""
    while True:
        at = next_unquotable(text, at)
        if byte_at(text, at) != _BACKSLASH:
            return at + 1 if byte_at(text, at) == _QUOTE else MALFORMED
        at += 2


@subroutine
def _skip_nested(text: Bytes, at: int) -> int:
    """It stops only at brackets, backslashes and control bytes. Counting the quotes tells if one is in a string."""
    depth = quotes = 0
    while True:
        stops = match_64_bytes(text, at, LIST, _END_LIST) | match_64_bytes(text, at, OBJECT, _END_OBJECT)
        stops |= match_64_bytes(text, at, 0xFF, _SPACE - 1)
        quotes += count_bits(match_64_bytes(text, at, _QUOTE, _QUOTE) & (stops & -stops) - 1)
        at += trailing_zeros(stops)
        if not stops:
            continue
        byte, at = byte_at(text, at), at + 1
        if quotes & 1:
            if byte < _SPACE or byte == 0xFF:
                return MALFORMED
            at += byte == _BACKSLASH
        elif byte | _BRACKET_BIT == OBJECT:
            depth += 1
        elif byte | _BRACKET_BIT == _END_OBJECT:
            depth -= 1
            if depth == 0:
                return at
        elif byte in (0, _NEWLINE):
            return MALFORMED


@inline
def _skip_value(text: Bytes, start: int) -> int:
    if byte_at(text, start) == _QUOTE:
        return _skip_string(text, start + 1)
    if byte_at(text, start) | _BRACKET_BIT == OBJECT:
        return _skip_nested(text, start)
    at = start
    while (
        byte_at(text, at) > _SPACE and byte_at(text, at) != _COMMA and byte_at(text, at) | _BRACKET_BIT != _END_OBJECT
    ):
        at += 1
    return at if at > start else MALFORMED


@inline
def _next_item(text: Bytes, end: int, closing: int) -> int:
    """From the end of an item to the start of the next, or to the closing bracket."""
    at = _skip_space(text, end)
    if byte_at(text, at) == _COMMA:
        return _skip_space(text, at + 1)
    return at if byte_at(text, at) == closing else MALFORMED


@kernel
def find_objects(text: Bytes, starts: WritableInts, ends: WritableInts) -> tuple[int, int]:
    count = at = 0
    while True:
        while byte_at(text, at) in (_SPACE, _TAB, _RETURN, _NEWLINE):
            at += 1
        end = _skip_nested(text, at) if byte_at(text, at) == OBJECT else MALFORMED
        if end == MALFORMED:
            return count, at
        starts[count], ends[count] = at, end
        count, at = count + 1, end


@kernel
def find_items(
    text: Bytes, starts: Ints, ends: Ints, item_starts: WritableInts, item_ends: WritableInts, offsets: WritableLongs
) -> int:
    count = 0
    for parent in range(len(starts)):
        if starts[parent] < ends[parent] and byte_at(text, starts[parent]) == LIST:
            at = _skip_space(text, starts[parent] + 1)
            while byte_at(text, at) != _END_LIST:
                end = _skip_value(text, at)
                following = _next_item(text, end, _END_LIST) if end != MALFORMED else MALFORMED
                if not 0 <= following < ends[parent]:
                    return MALFORMED
                item_starts[count], item_ends[count] = at, end
                count, at = count + 1, following
        offsets[parent + 1] = count
    return count


@inline
def _slot_of_key(text: Bytes, start: int, end: int, keys: JsonKeys) -> int:
    """The slot that holds the key, or the empty one where it belongs."""
    length, last = end - start, len(keys.slots) - 1
    slot = np.int64(hash_of(word_of(text, start, length), length, 0) >> np.uint64(32)) & last
    while keys.slots[slot]:
        key = keys.slots[slot] - 1
        known = keys.starts[key] + 0  # Adding widens it to 64 bits.
        if keys.ends[key] - known == length and same_text(text, known, text, start, length):
            break
        slot = slot + 1 & last
    return slot  # type: ignore[return-value]


@kernel
def find_members(text: Bytes, starts: Ints, ends: Ints, keys: JsonKeys, found: JsonMembers) -> tuple[int, int]:
    """Returns the number of members or a fault, and the number of keys."""
    count = key_count = 0
    key = np.uint32(0)
    for parent in range(len(starts)):
        if starts[parent] == ends[parent] or byte_at(text, starts[parent]) != OBJECT:
            continue
        at = _skip_space(text, starts[parent] + 1)
        while byte_at(text, at) != _END_OBJECT:
            previous, key = key, np.uint32(keys.following[key])
            known, length = keys.starts[key] + 0, keys.ends[key] - keys.starts[key]
            key_end = at + length
            is_foreseen = length > 0 and key_end < ends[parent] and same_text(text, known, text, at, length)
            if not is_foreseen:
                key_end = _skip_string(text, at + 1) if byte_at(text, at) == _QUOTE else MALFORMED
            if key_end == MALFORMED or byte_at(text, _skip_space(text, key_end)) != _COLON:
                return MALFORMED, 0
            start = _skip_space(text, _skip_space(text, key_end) + 1)
            end = _skip_value(text, start)
            following = _next_item(text, end, _END_OBJECT) if end != MALFORMED else MALFORMED
            if not 0 <= following < ends[parent]:
                return MALFORMED, 0

            if not is_foreseen:
                slot = _slot_of_key(text, at, key_end, keys)
                if not keys.slots[slot]:
                    if key_count == len(keys.starts):
                        return TOO_MANY_KEYS, 0
                    keys.starts[key_count], keys.ends[key_count] = at, key_end
                    key_count += 1
                    keys.slots[slot] = key_count
                keys.following[previous] = key = np.uint32(keys.slots[slot] - 1)
            member = np.uint32(keys.last_member[key])
            if not keys.counts[key] or found.parents[member] != parent:
                member = np.uint32(count)
                keys.last_member[key], found.keys[member], found.parents[member] = member, key, parent
                keys.counts[key] += 1
                count += 1
            found.starts[member], found.ends[member] = start, end
            keys.has_nested[key] |= byte_at(text, start) | _BRACKET_BIT == OBJECT
            at = following
    return count, key_count


@kernel
def group_by_key(found: JsonMembers, count: int, next_place: WritableLongs, grouped: JsonMembers) -> None:
    for member in range(count):
        place = next_place[found.keys[member]]
        next_place[found.keys[member]] = place + 1
        grouped.parents[place] = found.parents[member]
        grouped.starts[place], grouped.ends[place] = found.starts[member], found.ends[member]


@inline
def _is_plain_number(text: Bytes, start: int, end: int) -> bool:
    """Whether it is spelt as its category is: with no exponent, no zero at the end of a fraction, and not as -0."""
    first, has_point = start + (byte_at(text, start) == _MINUS), False
    for at in range(first, end):
        if byte_at(text, at) == _POINT:
            has_point = True
        elif not _ZERO <= byte_at(text, at) <= _NINE:
            return False
    return byte_at(text, end - 1) != _ZERO or not (has_point or (first > start and end - first == 1))


@inline
def _has_escape(text: Bytes, at: int) -> bool:
    """From after a string's opening quote."""
    return byte_at(text, next_unquotable(text, at)) != _QUOTE


@kernel
def copy_cells(
    text: Bytes, starts: Ints, ends: Ints, data: WritableBytes, offsets: WritableLongs, is_rare: WritableBytes
) -> None:
    for index in range(len(starts)):
        # A column's values are a row apart, too far for the processor to foresee.
        prefetch(text, starts[min(index + _PREFETCH_AHEAD, len(starts) - 1)] + 0)
        start, end = starts[index] + 0, ends[index] + 0
        first, rare = byte_at(text, start), False
        if start == end or first == NULL:
            end = start
        elif first == _QUOTE:
            rare = _has_escape(text, start + 1)
            if not rare:
                start, end = start + 1, end - 1
        elif first not in (_TRUE, _FALSE):
            rare = not _is_plain_number(text, start, end)
        for at in range(0, end - start, 8):
            store_word(data, offsets[index] + at, word_at(text, start + at))
        offsets[index + 1], is_rare[index] = offsets[index] + end - start, rare


@kernel
def digest_values(text: Bytes, starts: Ints, ends: Ints, digests: WritableLongs) -> None:
    for index in range(len(starts)):
        start, length = starts[index] + 0, ends[index] - starts[index] + 0
        digests[index] = hash_of(word_of(text, start, length), length, 0)
