"""From candidates as columns, such as {"ad": [1, 2], "size": ["a", "b"]}, to the entries that their rows would give."""

from fmserve.features.adding import add_value
from fmserve.features.json_objects import find_values
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.parts import end_part
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import ALL_CANDIDATES, Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT


@inline
def _list_columns(workspace: Workspace) -> tuple[int, Fault]:
    """Fill `workspace.columns` from the object's own keys. Returns their count."""
    cursor, count = workspace.cursor[0], 0
    for index in range(cursor.keys):
        key = workspace.keys[index]
        if key.parent != ABSENT:
            continue
        if key.candidates != workspace.keys[0].candidates:
            cursor.field = key.field
            return count, Fault.UNEQUAL_COLUMNS
        if count > 0:
            workspace.columns[count - 1].end = key.first_value
        workspace.columns[count].next, workspace.columns[count].end = key.first_value, cursor.values
        count += 1
    return count, Fault.NONE


@inline
def _add_candidate(
    text: WritableBytes, candidate: int, column_count: int, vocabulary: Vocabulary, workspace: Workspace
) -> Fault:
    cursor = workspace.cursor[0]
    first = cursor.entries
    for index in range(column_count):
        column = workspace.columns[index]
        while column.next < column.end and workspace.values[column.next].candidate == candidate:
            value = workspace.values[column.next]
            column.next += 1
            if value.field == ABSENT:
                continue
            fault = add_value(text, value.start, value.end, value.is_number, value.field, vocabulary, workspace)
            if fault != Fault.NONE:
                cursor.field = value.field
                return fault
    return Fault.ROW_TOO_LONG if cursor.entries - first > MAX_ROW_ENTRIES else end_part(vocabulary, workspace, True)


@subroutine
def read_columns(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, int, Fault]:
    """Returns the object's end, and its count of candidates or the one at fault."""
    end, _, fault = find_values(text, at, True, vocabulary, workspace)
    if fault != Fault.NONE:
        return end, ALL_CANDIDATES, fault
    column_count, fault = _list_columns(workspace)
    count = int(workspace.keys[0].candidates) if column_count else 0
    if fault != Fault.NONE or count > MAX_CANDIDATES:
        return end, ALL_CANDIDATES, Fault.TOO_MANY_CANDIDATES if fault == Fault.NONE else fault
    for candidate in range(count):
        fault = _add_candidate(text, candidate, column_count, vocabulary, workspace)
        if fault != Fault.NONE:
            return end, candidate, fault
    return end, count, Fault.NONE
