"""A hash table from (group, text) to a number, in two flat arrays that can live in a mapped file.

    records   one after another, each on a 4-byte boundary: int32 number, int32 group, int32 length, the text
    slots     open addressing with linear probing: 0, or the hash's low half above (1 + the record's offset / 4)

A hit compares the whole text, so a collision never changes a score. Texts are read eight bytes at a time: an array
that holds one has at least eight more bytes after it. The hash function is part of the file format.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.model.jit import (
    Bytes,
    Ints,
    Longs,
    Words,
    WritableBytes,
    WritableLongs,
    WritableWords,
    inline,
    kernel,
    read_only,
)
from fmserve.model.machine import int32_at, prefetch, word_at

ABSENT = -1
NUMBER_AT, GROUP_AT, LENGTH_AT, TEXT_AT = 0, 4, 8, 12
_PADDING = 8
_MAX_RECORD_BYTES = (1 << 34) - 8
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)
_MIX_A = np.uint64(0x9E3779B97F4A7C15)
_MIX_B = np.uint64(0xD6E8FEB86659FD93)


class Lookup(NamedTuple):
    slots: Words
    records: Bytes

    def find(self, text: str, group: int = 0) -> int:
        """The number of `text`, or ABSENT."""
        encoded = text.encode()
        return _find_one(self, np.frombuffer(encoded + bytes(_PADDING), np.uint8), len(encoded), group)

    def offsets(self) -> NDArray[np.int64]:
        """Where each record starts, in the order in which they were added."""
        return np.sort(((self.slots[self.slots != 0] & _LOW_HALF).astype(np.int64) - 1) * 4)

    def column(self, offsets: NDArray[np.int64], part: int) -> NDArray[np.int32]:
        """NUMBER_AT, GROUP_AT or LENGTH_AT of the records at `offsets`."""
        return self.records.view(np.int32)[(offsets + part) // 4]

    def text(self, offset: int) -> str:
        length = int.from_bytes(self.records[offset + LENGTH_AT : offset + TEXT_AT].tobytes(), "little")
        return self.records[offset + TEXT_AT : offset + TEXT_AT + length].tobytes().decode(errors="replace")

    def is_sound(self, numbers: int, groups: int) -> bool:
        """Whether every search ends inside the arrays, with a number and a group below the given counts."""
        return len(self.records) % 4 == 0 and len(self.slots) < 1 << 32 and _is_sound(self, numbers, groups)


def build_lookup(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    groups: NDArray[np.int32],
    numbers: NDArray[np.int32],
) -> tuple[Lookup, NDArray[np.int64]]:
    """The table of these keys, and each key's record offset. A key that came before gets the earlier one's."""
    size = int(((ends - starts + TEXT_AT + 3) & ~3).sum()) + _PADDING
    if size > _MAX_RECORD_BYTES:
        raise ModelError(f"the names take {size:,} bytes, and the limit is {_MAX_RECORD_BYTES:,}")
    slots = np.zeros(2 * len(starts) + 61, np.uint64)
    records = np.zeros(size, np.uint8)
    offsets = np.empty(len(starts), np.int64)
    used = _insert_all(text, starts, ends, groups, numbers, slots, records, offsets)
    return Lookup(read_only(slots, np.uint64), read_only(records[: used + _PADDING], np.uint8)), offsets


def first_repeat(offsets: NDArray[np.int64]) -> tuple[int, int] | None:
    """The indices of the first two keys that `build_lookup` found equal."""
    repeats = np.flatnonzero(offsets[1:] <= offsets[:-1])
    if not repeats.size:
        return None
    later = int(repeats[0]) + 1
    return int(np.searchsorted(offsets[:later], offsets[later])), later


def number_distinct(
    text: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64], groups: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Number the distinct keys as they first appear. Returns each key's number, and each number's first key."""
    _, offsets = build_lookup(text, starts, ends, groups, groups)
    first_use = np.flatnonzero(np.diff(np.maximum.accumulate(offsets), prepend=-1))
    return np.searchsorted(offsets[first_use], offsets).astype(np.int32), first_use


@inline
def _last_word(text: Bytes, at: int, length: int) -> np.uint64:
    """The 0 to 8 bytes at `at`."""
    half = np.uint64(4 * length)  # A shift by all 64 bits at once is undefined.
    return word_at(text, at) & ~(_ALL_BITS << half << half)


@inline
def hash_of(text: Bytes, start: int, length: int, group: int) -> np.uint64:
    state = (np.uint64(group) << _HALF | np.uint64(length)) * _MIX_B
    while length > 8:
        state = (state ^ word_at(text, start)) * _MIX_A
        state ^= state >> _HALF
        start += 8
        length -= 8
    state = (state ^ _last_word(text, start, length)) * _MIX_A
    return (state ^ state >> _HALF) * _MIX_B


@inline
def same_text(one: Bytes, one_at: int, other: Bytes, other_at: int, length: int) -> bool:
    while length > 8:
        if word_at(one, one_at) != word_at(other, other_at):
            return False
        one_at += 8
        other_at += 8
        length -= 8
    return bool(_last_word(one, one_at, length) == _last_word(other, other_at, length))


@inline
def _home(slots: Words, hashed: np.uint64) -> int:
    return np.int64((hashed >> _HALF) * np.uint64(len(slots)) >> _HALF)  # type: ignore[return-value]


@inline
def record_in(slots: Words, slot: int) -> int:
    """The offset of a slot's record. It is negative if the slot is empty."""
    return (np.int64(word_at(slots, 8 * slot) & _LOW_HALF) - 1) * 4  # type: ignore[return-value]


@inline
def _after(slots: Words, slot: int) -> int:
    return slot + 1 if slot + 1 < len(slots) else 0


@inline
def _next_likely(slots: Words, slot: int, hashed: np.uint64) -> int:
    """The first slot from `slot` on that is empty or has this hash."""
    while True:
        word = word_at(slots, 8 * slot)
        if word >> _HALF == hashed & _LOW_HALF or word == 0:
            return slot
        slot = _after(slots, slot)


@inline
def _search(slots: Words, records: Bytes, text: Bytes, start: int, length: int, group: int, hashed: np.uint64) -> int:
    """The slot that holds this key, or the empty one where it would go."""
    slot = _home(slots, hashed)
    while True:
        slot = _next_likely(slots, slot, hashed)
        record = record_in(slots, slot)
        if record < 0 or (
            int32_at(records, record + GROUP_AT) == group
            and int32_at(records, record + LENGTH_AT) == length
            and same_text(records, record + TEXT_AT, text, start, length)
        ):
            return slot
        slot = _after(slots, slot)


@inline
def find(table: Lookup, text: Bytes, start: int, length: int, group: int, hashed: np.uint64) -> int:
    """The number of a key whose `hash_of` is `hashed`, or ABSENT."""
    record = record_in(table.slots, _search(table.slots, table.records, text, start, length, group, hashed))
    return ABSENT if record < 0 else int32_at(table.records, record + NUMBER_AT)


# A search in a large table waits for memory twice. Callers with many keys start each wait early, for all of them.
@inline
def prefetch_slot(table: Lookup, hashed: np.uint64) -> None:
    prefetch(table.slots, 8 * _home(table.slots, hashed))


@inline
def prefetch_record(table: Lookup, hashed: np.uint64) -> None:
    record = record_in(table.slots, _next_likely(table.slots, _home(table.slots, hashed), hashed))
    prefetch(table.records, record)
    prefetch(table.records, record + TEXT_AT + 7)


@kernel
def _find_one(table: Lookup, text: Bytes, length: int, group: int) -> int:
    return find(table, text, 0, length, group, hash_of(text, 0, length, group))


@inline
def _put_int32(records: WritableBytes, at: int, value: int) -> None:
    for byte in range(4):
        records[at + byte] = value >> 8 * byte & 0xFF


@kernel
def _insert_all(
    text: Bytes,
    starts: Longs,
    ends: Longs,
    groups: Ints,
    numbers: Ints,
    slots: WritableWords,
    records: WritableBytes,
    offsets: WritableLongs,
) -> int:
    used = 0
    for key in range(len(starts)):
        length = ends[key] - starts[key]
        for byte in range(length):
            records[used + TEXT_AT + byte] = text[starts[key] + byte]
        hashed = hash_of(records, used + TEXT_AT, length, groups[key])
        slot = _search(slots, records, records, used + TEXT_AT, length, groups[key], hashed)
        if slots[slot] == 0:
            slots[slot] = hashed << _HALF | np.uint64(used // 4 + 1)
            _put_int32(records, used + NUMBER_AT, numbers[key])
            _put_int32(records, used + GROUP_AT, groups[key])
            _put_int32(records, used + LENGTH_AT, length)
            used += (TEXT_AT + length + 3) & ~3
        offsets[key] = record_in(slots, slot)
    return used


@kernel
def _is_sound(table: Lookup, numbers: int, groups: int) -> bool:
    has_empty_slot = False
    room = len(table.records) - TEXT_AT - _PADDING
    for slot in range(len(table.slots)):
        record = record_in(table.slots, slot)
        if table.slots[slot] == 0:
            has_empty_slot = True
        elif not (
            0 <= record <= room
            and 0 <= int32_at(table.records, record + LENGTH_AT) <= room - record
            and 0 <= int32_at(table.records, record + NUMBER_AT) < numbers
            and 0 <= int32_at(table.records, record + GROUP_AT) < groups
        ):
            return False
    return has_empty_slot
