"""From a row's JSON object, flat or nested, to the values that it gives the model's fields.

A value belongs to the field that the keys above it name, joined with dots. A list adds nothing to that path.
"""

from typing import Any

import numpy as np

from fmserve.features.adding import ignore
from fmserve.features.json_text import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    next_item,
    read_string,
    read_value,
    skip_space,
    starts_number,
)
from fmserve.features.limits import MAX_DEPTH, MAX_PATH_BYTES, MAX_ROW_ENTRIES
from fmserve.features.values import POINT
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline
from fmserve.kernels.hash_table import ABSENT, find, hash_of, same_text, word_of
from fmserve.kernels.intrinsics import byte_at


@inline
def _drop_values(index: int, workspace: Workspace) -> None:
    """Those under a key that a later one of the same object replaces."""
    key, following = workspace.keys[index], index + 1
    while workspace.keys[following].object != key.object:
        following += 1
    for value in range(key.first_value, workspace.keys[following].first_value):
        workspace.values[value].field = ABSENT


@inline
def _replace_earlier(text: WritableBytes, index: int, workspace: Workspace) -> None:
    """Enter a key in `key_slots`, in the place of any that it repeats.

    A slot is in use only if the key that it names is of this row and names it in turn, so none is ever cleared.
    """
    key, last_slot = workspace.keys[index], len(workspace.key_slots) - 1
    length = key.end - key.start
    slot = np.int64(hash_of(word_of(text, key.start, length), length, key.object) >> np.uint64(32)) & last_slot
    while 0 <= workspace.key_slots[slot] < index and workspace.keys[workspace.key_slots[slot]].slot == slot:
        other = workspace.keys[workspace.key_slots[slot]]
        is_as_long = other.object == key.object and other.end - other.start == length
        if is_as_long and same_text(text, other.start, text, key.start, length):
            _drop_values(workspace.key_slots[slot], workspace)
            break
        slot = slot + 1 & last_slot
    key.slot, workspace.key_slots[slot] = slot, index


@inline
def _write_path(text: WritableBytes, key: Any, workspace: Workspace) -> None:
    """`path` holds the parent's already, unless that is one of the row's own keys, which are read in place."""
    parent = workspace.keys[key.parent]
    for offset in range(parent.path_length if parent.parent == ABSENT else 0):
        workspace.path[offset] = text[parent.start + offset]
    workspace.path[parent.path_length] = POINT
    for offset in range(key.end - key.start):
        workspace.path[parent.path_length + 1 + offset] = text[key.start + offset]


@inline
def _path_of(text: WritableBytes, key: Any, workspace: Workspace) -> tuple[WritableBytes, int]:
    """The text that holds it while its value is read, and its start there."""
    return (text, np.int64(key.start)) if key.parent == ABSENT else (workspace.path, 0)  # type: ignore[return-value]


@inline
def _read_key(
    text: WritableBytes, at: int, first_key: int, parent: int, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[int, Fault]:
    """Append it to `keys`. Returns where its value starts."""
    cursor = workspace.cursor[0]
    if cursor.keys == MAX_ROW_ENTRIES:
        return at, Fault.ROW_TOO_LONG
    key = workspace.keys[cursor.keys]
    key.start, key.object, key.parent, key.first_value, key.listed = at + 1, first_key, parent, cursor.values, False
    key.end, at = read_string(text, at)
    key.path_length = key.end - key.start
    if parent != ABSENT:
        key.path_length += workspace.keys[parent].path_length + 1
        if key.path_length > MAX_PATH_BYTES:
            return at, Fault.PATH_TOO_LONG
        _write_path(text, key, workspace)
    path, start = _path_of(text, key, workspace)
    key.field = find(vocabulary.names, path, start, np.int64(key.path_length), 0)  # type: ignore[arg-type]
    _replace_earlier(text, cursor.keys, workspace)
    cursor.keys += 1
    cursor.known |= key.field != ABSENT
    return skip_space(text, skip_space(text, at) + 1), Fault.NONE


@inline
def _keep_value(text: WritableBytes, start: int, end: int, field: int, workspace: Workspace) -> Fault:
    cursor, opening = workspace.cursor[0], byte_at(text, start)
    if opening == NULL:
        return Fault.NONE
    if cursor.values == MAX_ROW_ENTRIES:
        return Fault.ROW_TOO_LONG
    value = workspace.values[cursor.values]
    value.field, value.start, value.end = field, start + (opening == QUOTE), end
    value.is_number = starts_number(opening)
    cursor.values += 1
    return Fault.NONE


@inline
def find_values(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, int, Fault]:
    """Fill `workspace.values` from the object that opens here. Returns its end, and how many keys were ignored."""
    cursor = workspace.cursor[0]
    cursor.keys = cursor.values = depth = ignored = 0
    key, first_key = ABSENT, ABSENT  # The key that this value is under, and its object's first one. A list has none.
    while True:
        byte, fault, is_leaf = byte_at(text, at), Fault.NONE, False
        if byte in (OPEN_LIST, OPEN_OBJECT):
            if depth > MAX_DEPTH:
                cursor.field = workspace.keys[workspace.levels[1].key].field
                return at, ignored, Fault.TOO_DEEP
            workspace.levels[depth].key, workspace.levels[depth].object = key, first_key
            depth, first_key, at = depth + 1, cursor.keys if byte == OPEN_OBJECT else ABSENT, skip_space(text, at + 1)
            is_leaf = key != ABSENT and byte_at(text, at) in (CLOSE_LIST, CLOSE_OBJECT)
        elif byte in (CLOSE_LIST, CLOSE_OBJECT):
            if depth == 1:
                return at + 1, ignored, Fault.NONE
            depth, at = depth - 1, next_item(text, at + 1)
            key, first_key = workspace.levels[depth].key, workspace.levels[depth].object
        else:
            end, following = read_value(text, at)
            if workspace.keys[key].field != ABSENT:
                fault = _keep_value(text, at, end, workspace.keys[key].field, workspace)
            is_leaf, at = True, next_item(text, following)

        if is_leaf and workspace.keys[key].field == ABSENT and not workspace.keys[key].listed:
            path, start = _path_of(text, workspace.keys[key], workspace)
            fault = ignore(path, start, start + workspace.keys[key].path_length, False, workspace)
            workspace.keys[key].listed, ignored = True, ignored + 1
        if fault == Fault.NONE and first_key != ABSENT and byte_at(text, at) != CLOSE_OBJECT:
            key = cursor.keys
            at, fault = _read_key(text, at, first_key, workspace.levels[depth - 1].key, vocabulary, workspace)
        if fault != Fault.NONE:
            return at, ignored, fault
