"""From candidates as columns, such as {"ad": [1, 2], "size": ["a", "b"]}, to the entries that their rows would give."""

import numpy as np

from fmserve.features.json.objects import ROW, begin_keys, find_values, note_name, read_key, read_leaf
from fmserve.features.json.rows import add_values
from fmserve.features.json.tokens import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    OPEN_LIST,
    is_opening,
    next_item,
    skip_space,
)
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.request_parts import end_part
from fmserve.features.text.json_strings import MALFORMED
from fmserve.features.workspace import ALL_CANDIDATES, ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import byte_at

_NOT_A_LIST = -1  # In place of a column's length.


@inline
def _next_item_unless(fault: ReadFault, text: WritableBytes, at: int) -> tuple[int, ReadFault]:
    at = next_item(text, at) if fault == ReadFault.NONE else at
    return at, ReadFault.NOT_JSON if at == MALFORMED and fault == ReadFault.NONE else fault


@inline
def _read_column(text: WritableBytes, at: int, key: int, workspace: Workspace) -> tuple[int, int, ReadFault]:
    """Returns its end and its length."""
    cursor, field, count = workspace.cursor[0], workspace.keys[key].field, 0
    if byte_at(text, at) != OPEN_LIST:
        at, fault = find_values(text, at, key, workspace)
        return at, _NOT_A_LIST, fault
    at = skip_space(text, at + 1)
    is_named = byte_at(text, at) == CLOSE_LIST
    while byte_at(text, at) != CLOSE_LIST:
        first = cursor.values
        if field == ABSENT or is_opening(byte_at(text, at)):
            at, fault = find_values(text, at, key, workspace)
        else:
            (at, fault), is_named = read_leaf(text, at, field, workspace), True
        at, fault = _next_item_unless(fault, text, at)
        if fault != ReadFault.NONE:
            return at, count, fault
        while first < cursor.values:
            workspace.values[np.uint32(first)].candidate, first = count, first + 1
        count += 1
    return at + 1, count, note_name(key, workspace) if is_named else ReadFault.NONE


@inline
def _find_columns(text: WritableBytes, at: int, workspace: Workspace) -> tuple[int, int, ReadFault]:
    """Fill `workspace.values` and `columns`. Returns the object's end, and how many keys it has."""
    cursor = workspace.cursor[0]
    begin_keys(workspace)
    serial = cursor.objects = cursor.objects + 1
    at, count = skip_space(text, at + 1), 0
    while byte_at(text, at) != CLOSE_OBJECT:
        key, at, fault = read_key(text, at, ROW, serial, workspace)
        if fault == ReadFault.NONE:
            at, workspace.keys[key].items, fault = _read_column(text, at, key, workspace)
            workspace.keys[key].end_value, workspace.columns[count], count = cursor.values, key, count + 1
        at, fault = _next_item_unless(fault, text, at)
        if fault != ReadFault.NONE:
            return at, count, fault
    return at + 1, count, ReadFault.NONE


@inline
def _check_lengths(columns: int, workspace: Workspace) -> tuple[int, ReadFault]:
    """Returns the count of candidates."""
    count = int(workspace.keys[workspace.columns[0]].items) if columns else 0
    for column in range(columns):
        key = workspace.keys[workspace.columns[column]]
        if key.items == _NOT_A_LIST or key.items != count:
            workspace.cursor[0].field = key.field
            return count, ReadFault.NOT_A_COLUMN if key.items == _NOT_A_LIST else ReadFault.UNEQUAL_COLUMNS
    return count, ReadFault.TOO_MANY_CANDIDATES if count > MAX_CANDIDATES else ReadFault.NONE


@subroutine
def read_columns(text: WritableBytes, at: int, workspace: Workspace) -> tuple[int, int, ReadFault]:
    """Returns the object's end, and its count of candidates or the one at fault."""
    end, count, fault = _find_columns(text, at, workspace)
    if fault == ReadFault.NONE:
        count, fault = _check_lengths(count, workspace)
    if fault != ReadFault.NONE:
        return end, ALL_CANDIDATES, fault
    first_values, value_count = workspace.first_values, workspace.cursor[0].values
    for candidate in range(count):
        first_values[candidate] = value_count
    for index in range(value_count - 1, -1, -1):
        value = workspace.values[np.uint32(index)]
        if value.field != ABSENT:
            value.next, first_values[np.uint32(value.candidate)] = first_values[np.uint32(value.candidate)], index
    for candidate in range(count):
        fault = add_values(text, np.int64(first_values[candidate]), MAX_ROW_ENTRIES, workspace)  # type: ignore[arg-type]
        if fault == ReadFault.NONE:
            fault = end_part(workspace, True)
        elif fault == ReadFault.ROW_TOO_LONG:
            workspace.cursor[0].field = ABSENT
        if fault != ReadFault.NONE:
            return end, candidate, fault
    return end, count, ReadFault.NONE
