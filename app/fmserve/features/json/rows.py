"""From one row's JSON to its entries. Each reader returns where the JSON goes on."""

import numpy as np

from fmserve.features.entry_writer import add_pair, add_value
from fmserve.features.json.objects import ROW, begin_keys, find_values
from fmserve.features.json.tokens import (
    CLOSE_LIST,
    OPEN_LIST,
    OPEN_OBJECT,
    next_item,
    read_value,
    skip_number,
    skip_space,
    starts_number,
)
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.features.text.json_strings import MALFORMED, QUOTE
from fmserve.features.text.values import parse_number
from fmserve.features.vocabulary import MAX_ROWS
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import byte_at


@subroutine
def read_row(text: WritableBytes, at: int, workspace: Workspace) -> tuple[int, ReadFault]:
    workspace.cursor[0].ignored_hash = 0
    if byte_at(text, at) == OPEN_OBJECT:
        return _read_object(text, at, workspace)
    if byte_at(text, at) == OPEN_LIST:
        return _read_pairs(text, skip_space(text, at + 1), workspace)
    return at, ReadFault.NOT_A_ROW


@inline
def _read_object(text: WritableBytes, at: int, workspace: Workspace) -> tuple[int, ReadFault]:
    """Values are added only after all the keys are read, as a repeated key replaces its earlier value, valid or not."""
    cursor = workspace.cursor[0]
    begin_keys(workspace)
    at, fault = find_values(text, at, ROW, workspace)
    if cursor.values > MAX_ROW_ENTRIES:
        return at, ReadFault.ROW_TOO_LONG
    if fault != ReadFault.NONE:
        return at, fault
    return at, add_values(text, 0, MAX_ROW_ENTRIES - cursor.ignored_keys, workspace)


@subroutine
def add_values(text: WritableBytes, index: int, most_entries: int, workspace: Workspace) -> ReadFault:
    """Add one row's `workspace.values`, the first of which is at this index."""
    cursor = workspace.cursor[0]
    most_entries += cursor.entries
    while index < cursor.values:
        value = workspace.values[np.uint64(index)]
        index = value.next
        if value.field != ABSENT:
            fault = add_value(text, value.start, value.end, value.is_number, value.field, workspace)
            if fault != ReadFault.NONE or cursor.entries > most_entries:
                cursor.field = value.field
                return ReadFault.ROW_TOO_LONG if fault == ReadFault.NONE else fault
    return ReadFault.NONE


@subroutine
def _read_number(text: WritableBytes, at: int) -> tuple[float, int]:
    """Also returns where the next item starts, or MALFORMED if no number is here."""
    end = skip_number(text, at)
    return (0.0, MALFORMED) if end == MALFORMED else (parse_number(text, at, end), next_item(text, end))


@inline
def _read_pair(text: WritableBytes, at: int, workspace: Workspace) -> tuple[int, ReadFault]:
    """Or a triple, from its first item."""
    field = ABSENT
    if workspace.numbered_fields:
        number, at = _read_number(text, at)
        if at == MALFORMED or not (number >= 0 and number % 1 == 0):
            return at, ReadFault.NOT_A_PAIR
        field = int(min(number, MAX_ROWS))
    start, is_name, x = at, byte_at(text, at) == QUOTE, 0.0
    end, at = read_value(text, at) if is_name or starts_number(byte_at(text, at)) else (MALFORMED, MALFORMED)
    if at != MALFORMED:
        at = next_item(text, at)
    if at != MALFORMED:
        x, at = _read_number(text, at)
    if at == MALFORMED or byte_at(text, at) != CLOSE_LIST:
        return at, ReadFault.NOT_A_PAIR
    return at + 1, add_pair(text, start + is_name, end, is_name, field, x, workspace)


@inline
def _read_pairs(text: WritableBytes, at: int, workspace: Workspace) -> tuple[int, ReadFault]:
    cursor = workspace.cursor[0]
    while byte_at(text, at) != CLOSE_LIST:
        cursor.pair += 1
        if cursor.pair == MAX_ROW_ENTRIES:
            return at, ReadFault.ROW_TOO_LONG
        if byte_at(text, at) != OPEN_LIST:
            return at, ReadFault.NOT_A_PAIR
        at, fault = _read_pair(text, skip_space(text, at + 1), workspace)
        if fault != ReadFault.NONE:
            return at, fault
        cursor.field, at = ABSENT, next_item(text, at)
        if at == MALFORMED:
            return at, ReadFault.NOT_JSON
    cursor.pair = ABSENT
    return at + 1, ReadFault.NONE
