"""The steps by which every encoder's kernel begins and ends a request and its parts."""

from fmserve.features.entry_writer import add_row
from fmserve.features.vocabulary import MISSING_ROW, Vocabulary
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import inline
from fmserve.kernels.hash_table import ABSENT


@inline
def begin_request(workspace: Workspace, index: int) -> None:
    cursor, request = workspace.cursor[0], workspace.requests[index]
    if index == 0:
        cursor.entries, cursor.parts, cursor.ignored = 0, 0, 0
    request.first_part, request.ignored_end = cursor.parts, cursor.ignored
    cursor.known, cursor.listed, cursor.field, cursor.pair = workspace.beside_ads, 0, ABSENT, ABSENT
    cursor.context = cursor.serial = cursor.serial + 1


@inline
def end_part(vocabulary: Vocabulary, workspace: Workspace, fill_missing: bool) -> ReadFault:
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
        if (
            is_missing
            and add_row(workspace, field, vocabulary.fields[field, MISSING_ROW], 1.0, False) != ReadFault.NONE
        ):
            return ReadFault.OVER_CAPACITY
    if cursor.parts + 1 == len(workspace.part_starts):
        return ReadFault.OVER_CAPACITY
    cursor.parts, cursor.serial = cursor.parts + 1, cursor.serial + 1
    workspace.part_starts[cursor.parts] = cursor.entries
    return ReadFault.NONE


@inline
def end_request(workspace: Workspace, index: int, count: int, fault: ReadFault) -> None:
    """`count` is its rows or, with a fault, the candidate at fault. Such a request gives back its parts and entries."""
    cursor, request = workspace.cursor[0], workspace.requests[index]
    if fault == ReadFault.NONE and count > 0 and cursor.ignored > request.ignored_end and not cursor.known:
        count, fault = ABSENT, ReadFault.NOTHING_KNOWN
    request.rows, request.ignored_end, request.fault = count, cursor.ignored, fault.value
    if fault != ReadFault.NONE:
        request.rows, request.candidate, request.field, request.pair = 0, count, cursor.field, cursor.pair
        cursor.parts, cursor.entries = request.first_part, workspace.part_starts[request.first_part]
