"""From a row's JSON object, flat or nested, to the values that it gives the model's fields.

The rules for nested values are in `nested_values.py`. A key is first compared with the one that followed the last key
before. Failing that, it is found by its text and its parent in a small hash table. Both outlast the request, so a key
costs little more when others are absent, unused or in another order.
"""

from typing import Any

import numpy as np

from fmserve.features.entry_writer import ignore, name_hash
from fmserve.features.json.tokens import (
    CLOSE_OBJECT,
    NULL,
    OPEN_OBJECT,
    after_colon,
    is_closing,
    is_opening,
    next_item,
    read_value,
    skip_space,
    starts_number,
)
from fmserve.features.limits import MAX_DEPTH, MAX_PATH_BYTES, MAX_ROW_ENTRIES
from fmserve.features.text.json_strings import MALFORMED, QUOTE, read_string
from fmserve.features.text.pieces import END_OF_PIECE
from fmserve.features.text.values import POINT
from fmserve.features.workspace import MOST_KEYS_KEPT, ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT, SHORT, copy_text, find, same_text, word_of
from fmserve.kernels.intrinsics import byte_at

ROW = 0  # The parent of a row's own keys. It also marks an empty slot.
_IN_A_LIST = 0  # In place of an object's serial number.
_PATH_PADDING = 64  # For readers that look past a path's end.
_MIX = np.uint64(0x9E3779B97F4A7C15)


@inline
def begin_keys(workspace: Workspace) -> None:
    """Before each row, or all the columns. The keys of earlier rows are forgotten if they take too much room."""
    cursor = workspace.cursor[0]
    cursor.values = cursor.row_keys = cursor.ignored_keys = 0
    if cursor.keys > min(MOST_KEYS_KEPT, len(workspace.keys) // 2) or cursor.paths > len(workspace.paths) // 4:
        for key in range(1, cursor.keys + 1):
            workspace.key_slots[workspace.keys[key].slot] = ROW
        cursor.keys = cursor.paths = 0
    if cursor.keys == 0:
        cursor.last_key = workspace.keys[ROW].next = ROW


@subroutine
def _add_key(text: WritableBytes, start: int, end: int, parent: int, slot: int, workspace: Workspace) -> ReadFault:
    cursor, paths, above = workspace.cursor[0], workspace.paths, workspace.keys[parent]
    length = end - start + (0 if parent == ROW else above.path_end - above.path_start + 1)
    if parent != ROW and length > MAX_PATH_BYTES:
        return ReadFault.PATH_TOO_LONG
    if cursor.keys + 1 == len(workspace.keys) or cursor.paths + length + _PATH_PADDING > len(paths):
        return ReadFault.OVER_CAPACITY
    cursor.keys += 1
    key, at = workspace.keys[cursor.keys], cursor.paths
    if parent != ROW:
        at = copy_text(paths, above.path_start, above.path_end, paths, at) + 1
        paths[at - 1] = POINT
    at = copy_text(text, start, end, paths, at)
    key.path_start, key.path_end, key.path_hash = cursor.paths, at, name_hash(paths, cursor.paths, at)
    key.field = find(workspace.vocabulary.names, paths, cursor.paths, length, 0)
    key.word, key.length, key.parent, key.object = word_of(text, start, end - start), end - start, parent, _IN_A_LIST
    key.slot, key.items, key.next, workspace.key_slots[slot] = slot, 0, ROW, cursor.keys
    paths[at], cursor.paths = END_OF_PIECE, at + 1
    return ReadFault.NONE


@inline
def _slot_of(text: WritableBytes, start: int, end: int, parent: int, workspace: Workspace) -> int:
    """Where a key is in `key_slots`, or would go."""
    length, last_slot = end - start, len(workspace.key_slots) - 1
    word = word_of(text, start, length)
    slot = int(np.int64((word + np.uint64(parent) * _MIX ^ word >> np.uint64(29)) * _MIX >> np.uint64(48))) & last_slot
    while workspace.key_slots[np.uint32(slot)] != ROW:
        key = workspace.keys[np.uint32(workspace.key_slots[np.uint32(slot)])]
        is_alike = key.word == word and key.parent == parent and key.length == length
        if is_alike and (length <= SHORT or same_text(workspace.paths, key.path_end - length, text, start, length)):
            break
        slot = slot + 1 & last_slot
    return slot


@subroutine
def _find_key(text: WritableBytes, quote: int, parent: int, workspace: Workspace) -> tuple[int, int, ReadFault]:
    """Returns its index in `keys`, and its end."""
    end, after = read_string(text, quote)
    if after == MALFORMED or after_colon(text, after) == MALFORMED:
        return ROW, quote, ReadFault.NOT_JSON
    slot = np.uint32(_slot_of(text, quote + 1, end, parent, workspace))
    if workspace.key_slots[slot] == ROW:
        fault = _add_key(text, quote + 1, end, parent, int(slot), workspace)
        if fault != ReadFault.NONE:
            return ROW, quote, fault
    index: Any = np.int64(workspace.key_slots[slot])
    workspace.keys[np.uint32(workspace.cursor[0].last_key)].next = index if end + 1 == after else ROW
    return index, after, ReadFault.NONE


@inline
def _end_of_expected_key(text: WritableBytes, quote: int, index: int, parent: int, workspace: Workspace) -> int:
    """Or 0 if another is here. The processor can go on to the value while this comparison is still under way."""
    key = workspace.keys[np.uint32(index)]
    if index == ROW or key.parent != parent:
        return 0
    is_same = same_text(workspace.paths, key.path_end - key.length, text, quote + 1, key.length)
    return quote + key.length + 2 if is_same and byte_at(text, quote + key.length + 1) == QUOTE else 0


@inline
def read_key(
    text: WritableBytes, at: int, parent: int, serial: int, workspace: Workspace
) -> tuple[int, int, ReadFault]:
    """A key of the object with this serial number. Returns its index in `keys`, and where its value starts."""
    cursor = workspace.cursor[0]
    if cursor.row_keys == MAX_ROW_ENTRIES:
        return ROW, at, ReadFault.ROW_TOO_LONG
    cursor.row_keys += 1
    if byte_at(text, at) != QUOTE:
        return ROW, at, ReadFault.NOT_JSON
    index: Any = np.int64(workspace.keys[np.uint32(cursor.last_key)].next)
    after = _end_of_expected_key(text, at, index, parent, workspace)
    if not after:
        index, after, fault = _find_key(text, at, parent, workspace)
        if fault != ReadFault.NONE:
            return ROW, at, fault
    after = after_colon(text, after)
    if after == MALFORMED:
        return ROW, at, ReadFault.NOT_JSON
    key, cursor.last_key = workspace.keys[np.uint32(index)], index
    if key.object == serial:  # Of a key that is repeated in one object, the last counts.
        for value in range(key.first_value, key.end_value):
            workspace.values[value].field = ABSENT
    key.object, key.first_value, key.end_value = serial, cursor.values, ABSENT
    return index, after, ReadFault.NONE


@inline
def note_name(index: int, workspace: Workspace) -> ReadFault:
    """A key has a value that holds no others, so it names a field or else is ignored."""
    key, cursor = workspace.keys[np.uint32(index)], workspace.cursor[0]
    is_first, key.end_value = key.end_value == ABSENT, cursor.values
    if key.field != ABSENT:
        cursor.known = True
        return ReadFault.NONE
    cursor.ignored_keys += is_first
    return ignore(workspace.paths, key.path_start, key.path_end, key.path_hash, False, workspace)


@inline
def read_leaf(text: WritableBytes, at: int, field: int, workspace: Workspace) -> tuple[int, ReadFault]:
    """Any value but a list or an object. Returns its end."""
    cursor, opening = workspace.cursor[0], byte_at(text, at)
    end, after = read_value(text, at)
    if end == MALFORMED:
        return at, ReadFault.NOT_JSON
    if field != ABSENT and opening != NULL:
        if cursor.values == len(workspace.values):
            return at, ReadFault.OVER_CAPACITY
        value = workspace.values[np.uint32(cursor.values)]
        value.field, value.start, value.end, value.is_number = (
            field,
            at + (opening == QUOTE),
            end,
            starts_number(opening),
        )
        value.next = cursor.values = cursor.values + 1
    return after, ReadFault.NONE


@inline
def _outermost_field(key: int, workspace: Workspace) -> int:
    while workspace.keys[key].parent != ROW:
        key = workspace.keys[key].parent
    return int(workspace.keys[key].field)


@subroutine
def find_values(text: WritableBytes, at: int, key: int, workspace: Workspace) -> tuple[int, ReadFault]:
    """Add to `workspace.values` all those inside this key's value, or inside a ROW. Returns where that ends."""
    cursor = workspace.cursor[0]
    depth = outermost = int(key != ROW)
    parent, serial = key, _IN_A_LIST  # Of the list or the object that is being read.
    while True:
        fault, is_leaf = ReadFault.NONE, not is_opening(byte_at(text, at))
        if is_leaf:
            at, fault = read_leaf(text, at, workspace.keys[np.uint32(key)].field, workspace)
        elif depth > MAX_DEPTH:
            cursor.field = _outermost_field(key, workspace)
            return at, ReadFault.TOO_DEEP
        else:
            workspace.levels[depth].key, workspace.levels[depth].object = parent, serial
            cursor.objects += 1
            depth, parent, serial = depth + 1, key, cursor.objects if byte_at(text, at) == OPEN_OBJECT else _IN_A_LIST
            at = skip_space(text, at + 1)
        if fault == ReadFault.NONE and (is_leaf or (is_closing(byte_at(text, at)) and key != ROW)):
            fault = note_name(key, workspace)
        if fault != ReadFault.NONE or depth == outermost:
            return at, fault

        at = next_item(text, at) if is_leaf else at
        while at != MALFORMED and is_closing(byte_at(text, at)):
            if (byte_at(text, at) == CLOSE_OBJECT) == (serial == _IN_A_LIST):
                return at, ReadFault.NOT_JSON
            depth, key, workspace.keys[parent].end_value = depth - 1, parent, cursor.values
            if depth == outermost:
                return at + 1, ReadFault.NONE
            at, parent, serial = next_item(text, at + 1), workspace.levels[depth].key, workspace.levels[depth].object
        if at == MALFORMED:
            return at, ReadFault.NOT_JSON
        if serial != _IN_A_LIST:
            key, at, fault = read_key(text, at, parent, serial, workspace)
            if fault != ReadFault.NONE:
                return at, fault
