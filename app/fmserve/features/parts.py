"""The steps by which every encoder's kernel begins and ends a request and its parts."""

from fmserve.features.adding import add_row, begin_look_up, finish_look_up
from fmserve.features.vocabulary import MISSING_ROW, Vocabulary
from fmserve.features.workspace import PENDING, Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT, SHORT, prefetch_record

LOOKUPS_AT_ONCE = 256  # Soon enough that the entries and their text are still in the processor's cache.
_GROUP = 32


@inline
def begin_request(workspace: Workspace, index: int) -> None:
    cursor, request = workspace.cursor[0], workspace.requests[index]
    if index == 0:
        cursor.entries, cursor.parts, cursor.ignored = 0, 0, 0
    request.first_part, request.ignored_end = cursor.parts, cursor.ignored
    cursor.known, cursor.listed, cursor.field, cursor.pair = workspace.beside_ads, 0, ABSENT, ABSENT
    cursor.context = cursor.serial = cursor.serial + 1


@inline
def end_part(vocabulary: Vocabulary, workspace: Workspace, fill_missing: bool) -> Fault:
    """`fill_missing` adds the missing row of each field that neither this part nor `features` gave."""
    cursor = workspace.cursor[0]
    if cursor.serial == cursor.context:
        cursor.unshared_fields = 0
        for index in range(len(workspace.filled_fields)):
            field = workspace.unshared_fields[cursor.unshared_fields] = workspace.filled_fields[index]
            cursor.unshared_fields += workspace.fields[field].shared_in != cursor.context
    for index in range(cursor.unshared_fields if fill_missing else 0):
        field = workspace.unshared_fields[index]
        is_missing = workspace.fields[field].given_in != cursor.serial
        if is_missing and add_row(workspace, field, vocabulary.fields[field, MISSING_ROW], 1.0, False) != Fault.NONE:
            return Fault.OVER_CAPACITY
    if cursor.parts + 1 == len(workspace.part_starts):
        return Fault.OVER_CAPACITY
    cursor.parts, cursor.serial = cursor.parts + 1, cursor.serial + 1
    workspace.part_starts[cursor.parts] = cursor.entries
    return Fault.NONE


@inline
def end_request(workspace: Workspace, index: int, count: int, fault: Fault) -> None:
    """`count` is its rows or, with a fault, the candidate at fault. Such a request gives back its parts and entries."""
    cursor, request = workspace.cursor[0], workspace.requests[index]
    if fault == Fault.NONE and count > 0 and cursor.ignored > request.ignored_end and not cursor.known:
        count, fault = ABSENT, Fault.NOTHING_KNOWN
    request.rows, request.ignored_end, request.fault = count, cursor.ignored, fault.value
    if fault != Fault.NONE:
        request.rows, request.candidate, request.field, request.pair = 0, count, cursor.field, cursor.pair
        cursor.parts, cursor.entries = request.first_part, workspace.part_starts[request.first_part]


@subroutine
def look_up_from(text: WritableBytes, vocabulary: Vocabulary, workspace: Workspace, first: int) -> int:
    """Find the rows that are PENDING. Returns where the entries end.

    A lookup mostly waits for memory, and a processor overlaps only the waits that are close together in its code. So
    each step has a short loop of its own over a group of entries, and a group takes one step at each turn.
    """
    end: int = workspace.cursor[0].entries
    for group in range(first, end + 2 * _GROUP, _GROUP):
        for index in range(group, min(group + _GROUP, end)):
            if workspace.entries[index].row == PENDING:
                begin_look_up(vocabulary, workspace.entries[index])
        for index in range(max(group - _GROUP, first), min(group, end)):
            entry = workspace.entries[index]
            if entry.length > SHORT and entry.row == PENDING:
                prefetch_record(vocabulary.values, entry.bucket, entry.word, entry.length, entry.field)
        for index in range(max(group - 2 * _GROUP, first), min(group - _GROUP, end)):
            if workspace.entries[index].row == PENDING:
                finish_look_up(text, vocabulary, workspace.entries[index])
    return end
