"""A hash table from (group, text) to a number, in two flat arrays that can live in a mapped file.

    records   every key, in the order added, on 4-byte boundaries: int32 number, int32 group, int32 length, the text
    slots     two words each, in buckets of four that fill one cache line. A full bucket spills into the next

    A slot of     its first word     the second's high half      its low half, which is 0 in an empty slot
    a short text  the text itself    the number                  16 × group + length + 1
    a long text   the text's hash    its record's offset / 4     16 × group + 10

A text is short up to 8 bytes, as most ids are, and then costs one read of memory. Either way a hit has compared the
whole text, so a collision never changes a score. Texts are read eight bytes at a time: an array that holds one has at
least eight more bytes after it. The hash functions are part of the file format.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.kernels.compiling import (
    Bytes,
    Ints,
    Longs,
    Words,
    WritableBytes,
    WritableInts,
    WritableLongs,
    WritableWords,
    inline,
    kernel,
    read_only,
)
from fmserve.kernels.intrinsics import int32_at, prefetch, store_word, word_at

ABSENT = -1
_NUMBER_AT, _GROUP_AT, _LENGTH_AT, _TEXT_AT = 0, 4, 8, 12
SHORT = 8
_PADDING = 8
_SLOT_BYTES, _BUCKET_BYTES = 16, 64
_MAX_RECORD_BYTES, _MAX_GROUPS = 1 << 34, 1 << 27
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_MIX_A = np.uint64(0x9E3779B97F4A7C15)
_MIX_B = np.uint64(0xD6E8FEB86659FD93)


class HashTable(NamedTuple):
    slots: Words
    records: Bytes

    def find(self, text: str, group: int = 0) -> int:
        """The number of `text`, or ABSENT."""
        encoded = text.encode()
        return _find_one(self, np.frombuffer(encoded + bytes(_PADDING), np.uint8), len(encoded), group)

    def stored_keys(self) -> "StoredKeys":
        """Every key, in the order added."""
        offsets = np.empty(len(self.records) // _TEXT_AT, np.int64)
        return StoredKeys(self, offsets[: _list_records(self.records, offsets)] // 4)

    def text(self, address: int) -> str:
        """The text of the key that has this one of `StoredKeys.addresses`."""
        start, length = 4 * address + _TEXT_AT, int(self.records.view(np.int32)[address + _LENGTH_AT // 4])
        return self.records[start : start + length].tobytes().decode(errors="replace")

    def is_sound(self, numbers: int, groups: int) -> bool:
        """Whether every search ends inside the arrays, with a number and a group below the given counts."""
        is_whole = len(self.records) % 4 == 0 and self.slots.nbytes % _BUCKET_BYTES == 0
        return is_whole and groups <= _MAX_GROUPS and _is_sound(self, numbers, groups)


class Keys(NamedTuple):
    """Key i is `text[starts[i]:ends[i]]` in `groups[i]`."""

    text: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    groups: NDArray[np.int32]


class StoredKeys:
    """Some of a table's keys, with each one's group and number. A text is decoded only when it is asked for."""

    def __init__(self, table: HashTable, addresses: NDArray[np.int64]) -> None:
        self._table, self.addresses = table, addresses  # An address is a record's offset / 4, which a file may keep.
        self.groups, self.numbers = self._read(_GROUP_AT), self._read(_NUMBER_AT)

    def __len__(self) -> int:
        return len(self.addresses)

    def text(self, index: int) -> str:
        return self._table.text(int(self.addresses[index]))

    def as_keys(self) -> Keys:
        """Their texts are not copied."""
        starts = 4 * self.addresses + _TEXT_AT
        return Keys(self._table.records, starts, starts + self._read(_LENGTH_AT), self.groups)

    def by_group(self, group_count: int) -> list["StoredKeys"]:
        ends = np.bincount(self.groups, minlength=group_count).cumsum()
        runs = np.split(self.addresses[np.argsort(self.groups, kind="stable")], ends)[:-1]
        return [StoredKeys(self._table, addresses) for addresses in runs]

    def _read(self, part_at: int) -> NDArray[np.int32]:
        return self._table.records.view(np.int32)[self.addresses + part_at // 4]


class RepeatedKeyError(Exception):
    def __init__(self, earlier: int, later: int) -> None:
        self.earlier, self.later = earlier, later


def build_hash_table(keys: Keys, numbers: NDArray[np.int32] | None = None, *, may_repeat: bool = False) -> HashTable:
    """The table in which key i has `numbers[i]`, or else i. Raises RepeatedKeyError for the first repeat.

    With `may_repeat`, a key can come again if it has the same number.
    """
    table, found = _build(keys, numbers)
    is_repeat = (found != ABSENT) & (found != numbers) if may_repeat else found != ABSENT
    if is_repeat.any():
        later = int(np.argmax(is_repeat))
        raise RepeatedKeyError(int(_build(keys, None)[1][later]), later)
    return table


def number_distinct(keys: Keys) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Number the distinct keys as they first appear. Returns each key's number, and each number's first key."""
    _, earlier = _build(keys, None)
    is_first = earlier == ABSENT
    numbers = np.cumsum(is_first, dtype=np.int32) - 1
    return np.where(is_first, numbers, numbers[earlier]), np.flatnonzero(is_first)


def _build(keys: Keys, numbers: NDArray[np.int32] | None) -> tuple[HashTable, NDArray[np.int32]]:
    """Also gives the number that each key already had, or ABSENT."""
    count = len(keys.starts)
    size = int(((keys.ends - keys.starts + _TEXT_AT + 3) & ~3).sum()) + _PADDING
    if size > _MAX_RECORD_BYTES:
        raise ModelError(f"the names take {size:,} bytes, and the limit is {_MAX_RECORD_BYTES:,}")
    slots = np.zeros((count // 2 + 16) * _BUCKET_BYTES // 8, np.uint64)  # At most half of them fill.
    records, found = np.zeros(size, np.uint8), np.empty(count, np.int32)
    used = _insert_all(*keys, np.arange(count, dtype=np.int32) if numbers is None else numbers, slots, records, found)
    return HashTable(read_only(slots, np.uint64), read_only(records[: used + _PADDING], np.uint8)), found


@inline
def same_text(one: Bytes, one_at: int, other: Bytes, other_at: int, length: int) -> bool:
    while length > 8:
        if word_at(one, one_at) != word_at(other, other_at):
            return False
        one_at, other_at, length = one_at + 8, other_at + 8, length - 8
    return bool((word_at(one, one_at) ^ word_at(other, other_at)) & word_at(_FIRST_BYTES, 8 * length) == 0)


@inline
def copy_text(text: Bytes, start: int, end: int, out: WritableBytes, to: int) -> int:
    """Returns where the copy ends. Up to seven bytes after that are overwritten too."""
    at = start
    while at < end:
        store_word(out, to + at - start, word_at(text, at))
        at += 8
    return to + end - start


@inline
def word_of(text: Bytes, start: int, length: int) -> np.uint64:
    """A slot's first word."""
    state, rest = np.uint64(0), length
    while rest > SHORT:
        state = (state ^ word_at(text, start) ^ np.uint64(rest)) * _MIX_A
        state ^= state >> _HALF
        start, rest = start + 8, rest - 8
    return state * _MIX_B ^ word_at(text, start) & word_at(_FIRST_BYTES, 8 * rest)


@inline
def _label(length: int, group: int) -> np.uint64:
    return np.uint64(16 * group + min(length, SHORT + 1) + 1)


@inline
def hash_of(word: np.uint64, length: int, group: int) -> np.uint64:
    state = (word + _label(length, group) * _MIX_B) * _MIX_A
    return (state ^ state >> _HALF) * _MIX_B


@inline
def _bucket(slots: Words, word: np.uint64, length: int, group: int) -> int:
    """The offset, in bytes, of the bucket where a key belongs."""
    buckets = np.uint64(len(slots)) >> np.uint64(3)
    return _BUCKET_BYTES * np.int64((hash_of(word, length, group) >> _HALF) * buckets >> _HALF)  # type: ignore[return-value]


@inline
def _high_half(word: np.uint64) -> int:
    return np.int64(word >> _HALF)  # type: ignore[return-value]


@inline
def _search(slots: Words, records: Bytes, text: Bytes, start: int, length: int, group: int) -> tuple[int, int]:
    """A key's number or ABSENT, and the offset of the slot where it is or would go."""
    word = word_of(text, start, length)
    at = _bucket(slots, word, length, group)
    while True:
        second = word_at(slots, at + 8)
        if second == 0:
            return ABSENT, at
        if word_at(slots, at) == word and second & _LOW_HALF == _label(length, group):
            if length <= SHORT:
                return _high_half(second), at
            if _holds(records, 4 * _high_half(second), text, start, length):
                return int32_at(records, 4 * _high_half(second) + _NUMBER_AT), at
        at = at + _SLOT_BYTES if at + _SLOT_BYTES < 8 * len(slots) else 0


@inline
def _holds(records: Bytes, record: int, text: Bytes, start: int, length: int) -> bool:
    return int32_at(records, record + _LENGTH_AT) == length and same_text(
        records, record + _TEXT_AT, text, start, length
    )


@inline
def find(table: HashTable, text: Bytes, start: int, length: int, group: int) -> int:
    """The key's number, or ABSENT."""
    return _search(table.slots, table.records, text, start, length, group)[0]


# A search in a large table waits for memory, and mispredicts how far it probes. A caller with many keys takes each
# through the steps below, with other work in between.
@inline
def prefetch_bucket(table: HashTable, word: np.uint64, length: int, group: int) -> int:
    bucket = _bucket(table.slots, word, length, group)
    prefetch(table.slots, bucket)
    return bucket


@inline
def _match(slots: Words, bucket: int, word: np.uint64, length: int, group: int) -> np.uint64:
    """Without a branch, the second word of the bucket's slot that matches, or 0."""
    label, match = _label(length, group), np.uint64(0)
    for slot in range(_BUCKET_BYTES // _SLOT_BYTES):
        first, second = word_at(slots, bucket + _SLOT_BYTES * slot), word_at(slots, bucket + _SLOT_BYTES * slot + 8)
        match = second if (first ^ word) | (second & _LOW_HALF ^ label) == 0 else match
    return match


@inline
def prefetch_record(table: HashTable, bucket: int, word: np.uint64, length: int, group: int) -> None:
    """Only a long text needs it."""
    record = 4 * _high_half(_match(table.slots, bucket, word, length, group))
    prefetch(table.records, record)
    prefetch(table.records, record + _TEXT_AT + length)


@inline
def find_in(table: HashTable, bucket: int, word: np.uint64, text: Bytes, start: int, length: int, group: int) -> int:
    """As `find`, given the key's bucket and word."""
    match = _match(table.slots, bucket, word, length, group)
    if match and length <= SHORT:
        return _high_half(match)
    if match and _holds(table.records, 4 * _high_half(match), text, start, length):
        return int32_at(table.records, 4 * _high_half(match) + _NUMBER_AT)
    if not match and word_at(table.slots, bucket + _BUCKET_BYTES - 8) == 0:  # So nothing has spilt from it.
        return ABSENT
    return find(table, text, start, length, group)


@kernel
def _find_one(table: HashTable, text: Bytes, length: int, group: int) -> int:
    return find(table, text, 0, length, group)


@inline
def _record_after(records: Bytes, record: int) -> int:
    return record + ((_TEXT_AT + int32_at(records, record + _LENGTH_AT) + 3) & ~3)


@kernel
def _insert_all(
    text: Bytes,
    starts: Longs,
    ends: Longs,
    groups: Ints,
    numbers: Ints,
    slots: WritableWords,
    records: WritableBytes,
    found: WritableInts,
) -> int:
    used = 0
    for key in range(len(starts)):
        length, group = ends[key] - starts[key], np.int64(groups[key])
        for byte in range(length):
            records[used + _TEXT_AT + byte] = text[starts[key] + byte]
        found[key], at = _search(slots, records, records, used + _TEXT_AT, length, group)  # type: ignore[arg-type]
        if found[key] == ABSENT:
            slots[at // 8] = word_of(records, used + _TEXT_AT, length)
            high_half = np.uint64(numbers[key] if length <= SHORT else used // 4)
            slots[at // 8 + 1] = high_half << _HALF | _label(length, group)  # type: ignore[arg-type]
            for byte in range(4):
                records[used + _NUMBER_AT + byte] = numbers[key] >> 8 * byte
                records[used + _GROUP_AT + byte] = group >> 8 * byte
                records[used + _LENGTH_AT + byte] = length >> 8 * byte
            used = _record_after(records, used)
    return used


@kernel
def _list_records(records: Bytes, offsets: WritableLongs) -> int:
    count, record = 0, 0
    while record < len(records) - _PADDING:
        offsets[count] = record
        count, record = count + 1, _record_after(records, record)
    return count


@inline
def _is_record(records: Bytes, record: int, numbers: int, groups: int) -> bool:
    room = len(records) - _PADDING - _TEXT_AT - record
    return (
        room >= 0
        and 0 <= int32_at(records, record + _LENGTH_AT) <= room
        and 0 <= int32_at(records, record + _NUMBER_AT) < numbers
        and 0 <= int32_at(records, record + _GROUP_AT) < groups
    )


@kernel
def _is_sound(table: HashTable, numbers: int, groups: int) -> bool:
    record = 0
    while record < len(table.records) - _PADDING:
        if not _is_record(table.records, record, numbers, groups):
            return False
        record = _record_after(table.records, record)
    has_empty_slot = False
    for at in range(8, 8 * len(table.slots), _SLOT_BYTES):
        second = word_at(table.slots, at)
        has_empty_slot |= second == 0
        if second & np.uint64(15) == _label(SHORT + 1, 0):
            if not _is_record(table.records, 4 * _high_half(second), numbers, groups):
                return False
        elif _high_half(second) >= max(numbers, second == 0):
            return False
    return has_empty_slot
