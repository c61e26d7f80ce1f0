"""Cells: some rows' values as the column encoder takes them, and the kernels that read them."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import EntryArray, record
from fmserve.features.entry_writer import add_pair, add_row, add_value, write_value
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.lookups import LOOKUPS_AT_ONCE, look_up, look_up_from
from fmserve.features.request_parts import begin_request, end_part, end_request
from fmserve.features.vocabulary import Vocabulary, separator_of
from fmserve.features.workspace import PENDING, ReadFault, Workspace, WorkspaceAddress
from fmserve.kernels.compiling import Bytes, IntMatrix, Longs, WritableBytes, array_type, inline, kernel
from fmserve.kernels.hash_table import ABSENT, prefetch_bucket
from fmserve.kernels.intrinsics import prefetch

# One value, with its span in the text. In a row of pairs, the span is the feature, and `field` is ABSENT or a triple's.
CELL = record(x="f8", start="i4", end="i4", field="i4", kind="i4")
# A NUMERAL is a pair's row number. An empty TEXT is a missing value. An empty MEMBER of a list is the string "", which
# is a value in some models.
# One that was FOUND has been looked up already: `start` is its row, and `end` says whether its value was unseen.
TEXT, NUMERAL, FOUND, MEMBER = range(4)
CellArray = Annotated[NDArray[np.void], array_type(CELL, writable=True)]
_CELL_BYTES = CELL.itemsize
_ROWS_AHEAD, _BYTES_AHEAD = 4, 128


class Cells(NamedTuple):
    """Rows for one vocabulary. They are scored as the candidates of a request that has no `features`."""

    text: WritableBytes  # A working text.
    items: CellArray
    starts: IntMatrix  # Column c gives row r the items from `starts[c, r]` to `starts[c, r + 1]`.
    is_coded: Bytes  # For each column, whether it gives only the item at `starts[c, r]`, which rows may share.
    has_fields: bool  # If not, its one column holds pairs.
    first: int  # These rows are scored. A fault's place counts from `first`.
    end: int


@inline
def _add_values(cells: Cells, row: int, workspace: Workspace) -> ReadFault:
    cursor = workspace.cursor[0]
    first, at, ahead = cursor.entries, np.uint64(row), np.uint64(min(row + _ROWS_AHEAD, cells.end))
    for column in range(len(cells.starts)):
        # A row's cells are a column apart, too far for the processor to foresee.
        prefetch(cells.items, _CELL_BYTES * cells.starts[column, ahead])
        prefetch(cells.starts, 4 * (column * cells.starts.shape[1] + row) + _BYTES_AHEAD)
        index = np.int64(cells.starts[column, at])
        end = index + 1 if cells.is_coded[column] else cells.starts[column, np.uint64(row + 1)]
        while index < end:
            cell, index, fault = cells.items[np.uint64(index)], index + 1, ReadFault.NONE
            if cell.kind == FOUND:
                fault = add_row(workspace, cell.field, cell.start, cell.x, True, cell.end != 0)
            elif cell.start < cell.end or cell.kind == MEMBER:
                prefetch(cells.text, cell.end + _BYTES_AHEAD)
                fault = add_value(cells.text, cell.start, cell.end, False, cell.field, workspace)
            if fault != ReadFault.NONE or cursor.entries - first > MAX_ROW_ENTRIES:
                cursor.field = cell.field
                return ReadFault.ROW_TOO_LONG if fault == ReadFault.NONE else fault
    return ReadFault.NONE


@inline
def _add_pairs(cells: Cells, row: int, workspace: Workspace) -> ReadFault:
    cursor = workspace.cursor[0]
    for index in range(cells.starts[0, row], cells.starts[0, row + 1]):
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
    if end_part(workspace, False) != ReadFault.NONE:  # That of `features`.
        return ABSENT, ReadFault.OVER_CAPACITY
    for candidate in range(count):
        row = cells.first + candidate
        fault = _add_values(cells, row, workspace) if cells.has_fields else _add_pairs(cells, row, workspace)
        if fault == ReadFault.NONE:
            fault = end_part(workspace, cells.has_fields)
        if fault != ReadFault.NONE:
            return candidate, fault
        if candidate == count - 1 or workspace.cursor[0].entries - looked_up >= LOOKUPS_AT_ONCE:
            looked_up = look_up_from(cells.text, workspace, looked_up)
    return count, ReadFault.NONE


@kernel
def encode_cells(cells: Cells, index: int, workspace: WorkspaceAddress) -> int:
    """Add request `index` of a batch, and return its count of rows."""
    begin_request(workspace, index)
    count, fault = _read_parts(cells, workspace)
    end_request(workspace, index, count, fault)
    return int(workspace.requests[index].rows)


@kernel
def fill_cells(cells: CellArray, offsets: Longs, start: int, field: int, kind: int) -> int:
    """A cell for each of some texts, whose copy is at `start` in the working text. Returns where that copy ends."""
    shift: int = start - offsets[0]
    for index in range(len(cells)):
        cell = cells[index]
        cell.kind, cell.field, cell.start, cell.end = kind, field, offsets[index] + shift, offsets[index + 1] + shift
    return int(offsets[len(cells)] + shift)


@kernel
def look_up_cells(text: WritableBytes, cells: CellArray, vocabulary: Vocabulary, scratch: EntryArray) -> None:
    """Make FOUND each TEXT cell that gives one entry. Any other is left for `encode_cells` to split, skip or refuse.

    A group's buckets are all fetched before any is read, so that the waits for memory overlap.
    """
    for first in range(0, len(cells), len(scratch)):
        group = cells[first : first + len(scratch)]
        for index in range(len(group)):
            cell, entry = group[index], scratch[index]
            if cell.start == cell.end or separator_of(vocabulary, cell.field):
                continue
            if write_value(text, cell.start, cell.end, False, cell.field, vocabulary, entry) == ReadFault.NONE:
                cell.kind = FOUND
                if entry.row == PENDING:
                    prefetch_bucket(vocabulary.values, entry.word, entry.length, entry.field)
        for index in range(len(group)):
            cell, entry = group[index], scratch[index]
            if cell.kind == FOUND:
                if entry.row == PENDING:
                    look_up(text, vocabulary, entry)
                cell.start, cell.end, cell.x = entry.row, entry.unseen, entry.x
