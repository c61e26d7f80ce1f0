"""From candidates as columns, such as {"ad": [1, 2], "size": ["a", "b"]}, to the entries that their rows would give."""

from typing import Any

from fmserve.features.entry_writer import add_value, write_value
from fmserve.features.json.objects import find_values
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.features.request_parts import end_part
from fmserve.features.vocabulary import Vocabulary, separator_of
from fmserve.features.workspace import ALL_CANDIDATES, ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT


@inline
def _list_columns(workspace: Workspace) -> tuple[int, ReadFault]:
    """Fill `workspace.columns` from the object's own keys, less those that gave no value. Returns their count."""
    cursor, count, end = workspace.cursor[0], 0, workspace.cursor[0].values
    for index in range(cursor.keys):
        key = workspace.keys[index]
        if key.parent != ABSENT:
            continue
        if key.candidates != workspace.keys[0].candidates:
            cursor.field = key.field
            return count, ReadFault.UNEQUAL_COLUMNS
        if count > 0:
            workspace.columns[count - 1].end = key.first_value
            count -= workspace.columns[count - 1].next == key.first_value
        workspace.columns[count].next, workspace.columns[count].end = key.first_value, end
        count += 1
    return count - (count > 0 and workspace.columns[count - 1].next == end), ReadFault.NONE


@inline
def _is_full(column: Any, candidates: int, vocabulary: Vocabulary, workspace: Workspace) -> bool:
    """Whether it gives every candidate exactly one value, which is not empty, of one field that has no separator."""
    field, first = workspace.values[column.next].field, column.next
    if field == ABSENT or separator_of(vocabulary, field) or column.end - first != candidates:
        return False
    for candidate in range(candidates):
        value = workspace.values[first + candidate]
        if value.candidate != candidate or value.field != field or value.start == value.end:
            return False
    return True


@inline
def _add_like_first(
    text: WritableBytes, candidates: int, column_count: int, vocabulary: Vocabulary, workspace: Workspace
) -> bool:
    """A shortcut for full columns, once the first candidate has been added. Says whether it added all the rest."""
    cursor = workspace.cursor[0]
    first = workspace.part_starts[cursor.parts - 1]
    size = cursor.entries - first
    fits = cursor.parts + candidates <= len(workspace.part_starts) and first + candidates * size < len(
        workspace.entries
    )
    if not fits or size < column_count:
        return False
    for index in range(column_count):
        like, value_index = workspace.entries[first + index], workspace.columns[index].next
        field = like.field
        if field != workspace.values[value_index - 1].field or not like.opens_field:  # As when a text meant missing.
            return False
        for entry_index in range(first + size + index, first + candidates * size, size):
            value, entry = workspace.values[value_index], workspace.entries[entry_index]
            entry.opens_field, value_index = True, value_index + 1
            if write_value(text, value.start, value.end, value.is_number, field, vocabulary, entry) != ReadFault.NONE:
                return False
    for candidate in range(1, candidates):
        for index in range(column_count, size):  # The rows of missing values.
            workspace.entries[first + candidate * size + index] = workspace.entries[first + index]
        workspace.part_starts[cursor.parts + candidate] = first + (candidate + 1) * size
    cursor.parts, cursor.entries = cursor.parts + candidates - 1, first + candidates * size
    return True


@inline
def _add_candidate(
    text: WritableBytes, candidate: int, column_count: int, vocabulary: Vocabulary, workspace: Workspace
) -> ReadFault:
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
            if fault != ReadFault.NONE:
                cursor.field = value.field
                return fault
    return ReadFault.ROW_TOO_LONG if cursor.entries - first > MAX_ROW_ENTRIES else end_part(vocabulary, workspace, True)


@subroutine
def read_columns(
    text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[int, int, ReadFault]:
    """Returns the object's end, and its count of candidates or the one at fault."""
    end, _, fault = find_values(text, at, True, vocabulary, workspace)
    if fault != ReadFault.NONE:
        return end, ALL_CANDIDATES, fault
    column_count, fault = _list_columns(workspace)
    count = int(workspace.keys[0].candidates) if workspace.cursor[0].keys else 0
    if fault != ReadFault.NONE or count > MAX_CANDIDATES:
        return end, ALL_CANDIDATES, ReadFault.TOO_MANY_CANDIDATES if fault == ReadFault.NONE else fault
    are_full = True
    for index in range(column_count):
        are_full = are_full and _is_full(workspace.columns[index], count, vocabulary, workspace)
    for candidate in range(count):
        if candidate == 1 and are_full and _add_like_first(text, count, column_count, vocabulary, workspace):
            break
        fault = _add_candidate(text, candidate, column_count, vocabulary, workspace)
        if fault != ReadFault.NONE:
            return end, candidate, fault
    return end, count, ReadFault.NONE
