"""The steps by which every encoder's kernel begins and ends a request and its parts."""

from fmserve.features.adding import add_row, look_up
from fmserve.features.vocabulary import MISSING_ROW, Vocabulary
from fmserve.features.workspace import PENDING, Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline
from fmserve.kernels.hash_table import ABSENT, SHORT, prefetch_record

# Late enough that what was prefetched has come, and soon enough that it is still at hand.
LOOKUPS_AT_ONCE = 256
_RECORDS_AHEAD = 16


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
    for index in range(len(workspace.filled_fields) if fill_missing else 0):
        field = workspace.filled_fields[index]
        state = workspace.fields[field]
        is_missing = state.given_in != cursor.serial and state.shared_in != cursor.context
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


@inline
def look_up_from(text: WritableBytes, vocabulary: Vocabulary, workspace: Workspace, first: int) -> int:
    """Find the rows that are PENDING. Returns where the entries end."""
    end: int = workspace.cursor[0].entries
    for index in range(first, end):
        ahead = workspace.entries[min(index + _RECORDS_AHEAD, end - 1)]
        if ahead.length > SHORT and ahead.row == PENDING:
            prefetch_record(vocabulary.values, ahead.bucket, ahead.word, ahead.length, ahead.field)
        if workspace.entries[index].row == PENDING:
            look_up(text, vocabulary, workspace.entries[index])
    return end
