"""From a row's JSON object, flat or nested, to the values that it gives the model's fields.

The rules for nested values are in `nested_values.py`.
"""

from typing import Any

import numpy as np

from fmserve.features.entry_writer import ignore
from fmserve.features.json.tokens import (
    CLOSE_OBJECT,
    COLON,
    MALFORMED,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    is_closing,
    next_item,
    next_unquotable,
    read_string,
    read_value,
    skip_space,
    starts_number,
)
from fmserve.features.limits import MAX_DEPTH, MAX_PATH_BYTES, MAX_ROW_ENTRIES
from fmserve.features.text.values import POINT
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT, find, hash_of, same_text, word_of
from fmserve.kernels.intrinsics import byte_at, int32_at

_IN_COLUMN = 2  # The depth of a column's items.
_BETWEEN_STRINGS = int.from_bytes(b'","', "little")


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
) -> tuple[int, ReadFault]:
    """Append it to `keys`. Returns where its value starts."""
    cursor = workspace.cursor[0]
    if cursor.keys == MAX_ROW_ENTRIES:
        return at, ReadFault.ROW_TOO_LONG
    key = workspace.keys[cursor.keys]
    key.start, key.object, key.parent, key.first_value, key.listed = at + 1, first_key, parent, cursor.values, False
    key.end, at = read_string(text, at) if byte_at(text, at) == QUOTE else (MALFORMED, MALFORMED)
    if at == MALFORMED or byte_at(text, skip_space(text, at)) != COLON:
        return at, ReadFault.NOT_JSON
    key.path_length = key.end - key.start
    if parent != ABSENT:
        key.path_length += workspace.keys[parent].path_length + 1
        if key.path_length > MAX_PATH_BYTES:
            return at, ReadFault.PATH_TOO_LONG
        _write_path(text, key, workspace)
    path, start = _path_of(text, key, workspace)
    key.field = find(vocabulary.names, path, start, np.int64(key.path_length), 0)  # type: ignore[arg-type]
    _replace_earlier(text, cursor.keys, workspace)
    cursor.keys += 1
    at = skip_space(text, skip_space(text, at) + 1)
    return at, ReadFault.NOT_JSON if is_closing(byte_at(text, at)) else ReadFault.NONE


@inline
def _keep(start: int, end: int, is_number: bool, field: int, candidate: int, value: Any) -> None:
    value.field, value.start, value.end, value.is_number, value.candidate = field, start, end, is_number, candidate


@inline
def _keep_strings(text: WritableBytes, at: int, field: int, candidate: int, workspace: Workspace) -> tuple[int, int]:
    """A shortcut through a column, for as long as another string follows at once. Returns `at` and `candidate`."""
    count = workspace.cursor[0].values
    while count < len(workspace.values):
        end = next_unquotable(text, at + 1)
        if int32_at(text, end) & 0xFFFFFF != _BETWEEN_STRINGS:
            break
        _keep(at + 1, end, False, field, candidate, workspace.values[count])
        count, candidate, at = count + 1, candidate + 1, end + 2
    workspace.cursor[0].values = count
    return at, candidate


@inline
def _read_leaf(
    text: WritableBytes, at: int, field: int, candidate: int, as_columns: bool, workspace: Workspace
) -> tuple[int, ReadFault]:
    """Returns where the next item starts."""
    cursor, opening = workspace.cursor[0], byte_at(text, at)
    end, following = read_value(text, at)
    if end == MALFORMED:
        return at, ReadFault.NOT_JSON
    if field != ABSENT and opening != NULL:
        if cursor.values == (len(workspace.values) if as_columns else MAX_ROW_ENTRIES):
            return at, ReadFault.OVER_CAPACITY if as_columns else ReadFault.ROW_TOO_LONG
        _keep(at + (opening == QUOTE), end, starts_number(opening), field, candidate, workspace.values[cursor.values])
        cursor.values += 1
    return next_item(text, following), ReadFault.NONE


@subroutine
def find_values(
    text: WritableBytes, at: int, as_columns: bool, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[int, int, ReadFault]:
    """Fill `workspace.keys` and `values` from the object that opens here. Returns its end, and the keys ignored.

    `as_columns` says that each of its own keys has a list, with an item for each candidate.
    """
    cursor = workspace.cursor[0]
    cursor.keys = cursor.values = depth = ignored = candidate = 0
    key, first_key = ABSENT, ABSENT  # The key that this value is under, and its object's first one. A list has none.
    while True:
        byte, fault, is_leaf = byte_at(text, at), ReadFault.NONE, False
        if is_closing(byte):
            if (byte == CLOSE_OBJECT) != (first_key != ABSENT):
                return at, ignored, ReadFault.NOT_JSON
            if depth == 1:
                return at + 1, ignored, ReadFault.NONE
            depth, at = depth - 1, next_item(text, at + 1)
            key, first_key = workspace.levels[depth].key, workspace.levels[depth].object
            workspace.keys[key].candidates = candidate
            candidate = 0 if depth == 1 else candidate + (depth == _IN_COLUMN)
        elif as_columns and depth == 1 and byte != OPEN_LIST:
            cursor.field, fault = workspace.keys[key].field, ReadFault.NOT_A_COLUMN
        elif byte in (OPEN_LIST, OPEN_OBJECT):
            if depth > MAX_DEPTH + as_columns:
                cursor.field = workspace.keys[workspace.levels[1].key].field
                return at, ignored, ReadFault.TOO_DEEP
            workspace.levels[depth].key, workspace.levels[depth].object = key, first_key
            depth, first_key, at = depth + 1, cursor.keys if byte == OPEN_OBJECT else ABSENT, skip_space(text, at + 1)
            is_leaf = key != ABSENT and is_closing(byte_at(text, at))
        else:
            field = workspace.keys[key].field
            if as_columns and depth == _IN_COLUMN and byte == QUOTE and field != ABSENT:
                at, candidate = _keep_strings(text, at, field, candidate, workspace)
            at, fault = _read_leaf(text, at, field, candidate, as_columns, workspace)
            is_leaf, candidate = fault == ReadFault.NONE, candidate + (depth == _IN_COLUMN)

        if at == MALFORMED:
            return at, ignored, ReadFault.NOT_JSON
        if is_leaf and workspace.keys[key].field != ABSENT:
            cursor.known = True
        elif is_leaf and not workspace.keys[key].listed:
            path, start = _path_of(text, workspace.keys[key], workspace)
            fault = ignore(path, start, start + workspace.keys[key].path_length, False, workspace)
            workspace.keys[key].listed, ignored = True, ignored + 1
        if fault == ReadFault.NONE and first_key != ABSENT and not is_closing(byte_at(text, at)):
            key = cursor.keys
            at, fault = _read_key(text, at, first_key, workspace.levels[depth - 1].key, vocabulary, workspace)
        if fault != ReadFault.NONE:
            return at, ignored, fault
