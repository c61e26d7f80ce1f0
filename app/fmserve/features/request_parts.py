"""The steps by which every encoder's kernel begins and ends a request and its parts."""

from typing import Any

import numpy as np

from fmserve.features.entries import FILL_SLOTS
from fmserve.features.entry_writer import add_row
from fmserve.features.text.pieces import END_OF_PIECE
from fmserve.features.vocabulary import MISSING_ROW
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import inline, subroutine
from fmserve.kernels.hash_table import ABSENT, hash_of

_FIELD_BITS = 62


@inline
def begin_request(workspace: Workspace, index: int) -> None:
    cursor, request = workspace.cursor[0], workspace.requests[index]
    if index == 0:
        cursor.entries = cursor.parts = cursor.ignored = cursor.ignoring = cursor.faults = 0
    request.first_part = cursor.parts
    cursor.known, cursor.listed, cursor.field, cursor.pair = workspace.beside_ads, 0, ABSENT, ABSENT
    cursor.context = cursor.serial = cursor.serial + 1


@inline
def _list_unshared_fields(workspace: Workspace) -> None:
    cursor, count = workspace.cursor[0], 0
    for index in range(len(workspace.filled_fields)):
        field = workspace.unshared_fields[count] = workspace.filled_fields[index]
        workspace.fields[field].bit = 1 << count if count < _FIELD_BITS else 0
        count += workspace.fields[field].shared_in != cursor.context
    cursor.unshared_fields = count


@inline
def _add_fills(part: Any, workspace: Workspace) -> ReadFault:
    """Candidates that lack the same fields share one part's fills, if their family can."""
    cursor, first = workspace.cursor[0], workspace.cursor[0].entries
    bits = np.uint64(cursor.given_bits)
    slot = np.int64(hash_of(bits, 0, 0) >> np.uint64(32)) % FILL_SLOTS
    last, has_all_bits = workspace.fills[slot], cursor.unshared_fields <= _FIELD_BITS
    if has_all_bits and cursor.given_bits == (1 << cursor.unshared_fields) - 1:
        return ReadFault.NONE
    if has_all_bits and workspace.ad_width and last.context == cursor.context and last.hash == bits:
        part.fill_slot = slot + 1
        return ReadFault.NONE
    last.context, last.hash, last.part = cursor.context, bits, cursor.parts
    for index in range(cursor.unshared_fields):
        field = workspace.unshared_fields[index]
        if workspace.fields[field].given_in != cursor.serial:
            row = workspace.vocabulary.fields[field, MISSING_ROW]
            if add_row(workspace, field, row, 1.0, False, False) != ReadFault.NONE:
                return ReadFault.OVER_CAPACITY
    part.fill_count, part.fill_slot = cursor.entries - first, slot + 1 if cursor.entries > first else 0
    return ReadFault.NONE


@inline
def blank_part(workspace: Workspace) -> Any:
    """The next one, for which there must be room."""
    part = workspace.parts[np.uint64(workspace.cursor[0].parts)]
    part.fill_count, part.fill_slot, part.sums_at, part.is_summed = 0, 0, 0, False
    part.copies, part.new_ad = 0, 0
    return part


@subroutine
def end_part(workspace: Workspace, fill_missing: bool) -> ReadFault:
    """`fill_missing` adds the missing row of each field that neither this part nor `features` gave."""
    cursor = workspace.cursor[0]
    if cursor.parts == len(workspace.parts):
        return ReadFault.OVER_CAPACITY
    part = blank_part(workspace)
    if cursor.serial == cursor.context:
        _list_unshared_fields(workspace)
    if fill_missing and _add_fills(part, workspace) != ReadFault.NONE:
        return ReadFault.OVER_CAPACITY
    cursor.parts, cursor.serial, cursor.given_bits = cursor.parts + 1, cursor.serial + 1, 0
    workspace.part_starts[cursor.parts] = cursor.entries
    return ReadFault.NONE


@inline
def end_request(workspace: Workspace, index: int, count: int, fault: ReadFault) -> None:
    """`count` is its rows or, with a fault, the candidate at fault. Such a request gives back its parts and entries."""
    cursor, request = workspace.cursor[0], workspace.requests[index]
    if fault == ReadFault.NONE and count > 0 and cursor.listed > 0 and not cursor.known:
        count, fault = ABSENT, ReadFault.NOTHING_KNOWN
    if cursor.listed > 0:
        workspace.ignored[cursor.ignored - 1] = ord("]")
    workspace.ignored[cursor.ignored], cursor.ignored = END_OF_PIECE, cursor.ignored + 1
    request.rows, request.fault = count, fault.value
    if fault == ReadFault.NONE:
        cursor.ignoring += cursor.listed > 0
    else:
        cursor.faults += 1
        request.rows, request.candidate, request.field, request.pair = 0, count, cursor.field, cursor.pair
        cursor.parts, cursor.entries = request.first_part, workspace.part_starts[request.first_part]
