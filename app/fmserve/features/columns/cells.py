"""Cells: a request's values as the column encoder takes them, and the kernel that reads them."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import ENTRY, EntryArray, record
from fmserve.features.entry_writer import add_number, add_pair, add_row, add_value, ignore, name_hash, write_value
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.lookups import LOOKUPS_AT_ONCE, look_up, look_up_from
from fmserve.features.request_parts import begin_request, end_part, end_request
from fmserve.features.vocabulary import Vocabulary, separator_of
from fmserve.features.workspace import PENDING, ReadFault, Workspace, WorkspaceAddress
from fmserve.kernels.compiling import Bytes, IntMatrix, WritableBytes, array_type, inline, kernel
from fmserve.kernels.hash_table import ABSENT

# One value, with its span in the text. In a row of pairs, the span is the feature, and `field` is ABSENT or a triple's.
CELL = record(x="f8", start="i4", end="i4", field="i4", kind="i4")
# The span holds text, a number as JSON writes one, or the name of a field that the model lacks. A NUMBER is in `x`.
# One that was FOUND has been looked up already: `start` is its row, and `end` says whether its value was unseen.
# An empty TEXT is a missing value. An empty MEMBER of a list is the string "", which is a value in some models.
TEXT, NUMERAL, IGNORED, NUMBER, FOUND, MEMBER = range(6)
CellArray = Annotated[NDArray[np.void], array_type(CELL, writable=True)]


class Cells(NamedTuple):
    """One request, for one vocabulary. Part 0 is `features`, and part i + 1 is candidate i."""

    text: WritableBytes  # A working text.
    items: CellArray
    starts: IntMatrix  # Column c gives part p the items from `starts[c, p]` to `starts[c, p + 1]`.
    has_fields: Bytes  # For each part, whether it holds fields' values. If not, it holds pairs.
    names_a_field: bool  # Whether it names one of the model's fields, with or without a value.
    first: int  # These candidates are scored. A fault's place counts from `first`.
    end: int


@inline
def _add_value(text: WritableBytes, cell: Any, workspace: Workspace) -> ReadFault:
    if cell.kind == FOUND:
        return add_row(workspace, cell.field, cell.start, cell.x, True, cell.end != 0)
    if cell.kind in (TEXT, NUMERAL, MEMBER):
        if cell.start == cell.end and cell.kind != MEMBER:
            return ReadFault.NONE
        return add_value(text, cell.start, cell.end, cell.kind == NUMERAL, cell.field, workspace)
    if cell.kind == NUMBER:
        return add_number(cell.x, cell.field, workspace)
    return ignore(text, cell.start, cell.end, name_hash(text, cell.start, cell.end), False, workspace)


@inline
def _add_values(cells: Cells, part: int, workspace: Workspace) -> ReadFault:
    cursor = workspace.cursor[0]
    first, ignored = cursor.entries, 0
    for column in range(len(cells.starts)):
        for index in range(cells.starts[column, part], cells.starts[column, part + 1]):
            cell = cells.items[index]
            fault = _add_value(cells.text, cell, workspace)
            ignored += cell.kind == IGNORED
            if fault != ReadFault.NONE or cursor.entries - first + ignored > MAX_ROW_ENTRIES:
                cursor.field = cell.field
                return ReadFault.ROW_TOO_LONG if fault == ReadFault.NONE else fault
    return ReadFault.NONE


@inline
def _add_pairs(cells: Cells, part: int, workspace: Workspace) -> ReadFault:
    """Pairs are in the first column."""
    cursor = workspace.cursor[0]
    for index in range(cells.starts[0, part], cells.starts[0, part + 1]):
        cell = cells.items[index]
        cursor.pair += 1
        if cursor.pair == MAX_ROW_ENTRIES:
            return ReadFault.ROW_TOO_LONG
        fault = add_pair(cells.text, cell.start, cell.end, cell.kind == TEXT, cell.field, cell.x, workspace)
        if fault != ReadFault.NONE:
            return fault
        cursor.field = ABSENT
    cursor.pair = ABSENT
    return ReadFault.NONE


@inline
def _read_parts(cells: Cells, workspace: Workspace) -> tuple[int, ReadFault]:
    """Returns the count of rows, or the candidate at fault."""
    looked_up, count = workspace.cursor[0].entries, cells.end - cells.first
    if count > MAX_CANDIDATES:
        return ABSENT, ReadFault.TOO_MANY_CANDIDATES
    for candidate in range(-1, count):  # `features` comes first, and a fault in it has no candidate.
        is_candidate = candidate >= 0
        part = cells.first + candidate + 1 if is_candidate else 0
        fault = _add_values(cells, part, workspace) if cells.has_fields[part] else _add_pairs(cells, part, workspace)
        if fault == ReadFault.NONE:
            fault = end_part(workspace, is_candidate and cells.has_fields[0] + cells.has_fields[part] > 0)
        if fault != ReadFault.NONE:
            return candidate, fault
        if candidate == count - 1 or workspace.cursor[0].entries - looked_up >= LOOKUPS_AT_ONCE:
            looked_up = look_up_from(cells.text, workspace, looked_up)
    return count, ReadFault.NONE


@kernel
def encode_cells(cells: Cells, index: int, workspace: WorkspaceAddress) -> int:
    """Add request `index` of a batch, and return its count of rows."""
    begin_request(workspace, index)
    workspace.cursor[0].known |= cells.names_a_field
    count, fault = _read_parts(cells, workspace)
    end_request(workspace, index, count, fault)
    return int(workspace.requests[index].rows)


def look_up_cells(text: NDArray[np.uint8], cells: NDArray[np.void], vocabulary: Vocabulary) -> None:
    """Make FOUND each TEXT cell that gives one entry. Any other is left for `encode_cells` to split, skip or refuse."""
    _look_up_cells(text, cells, vocabulary, np.empty(1, ENTRY))


@kernel
def _look_up_cells(text: WritableBytes, cells: CellArray, vocabulary: Vocabulary, scratch: EntryArray) -> None:
    entry = scratch[0]
    for index in range(len(cells)):
        cell = cells[index]
        if cell.start == cell.end or separator_of(vocabulary, cell.field):
            continue
        if write_value(text, cell.start, cell.end, False, cell.field, vocabulary, entry) == ReadFault.NONE:
            if entry.row == PENDING:
                look_up(text, vocabulary, entry)
            cell.kind, cell.start, cell.end, cell.x = FOUND, entry.row, entry.unseen, entry.x
