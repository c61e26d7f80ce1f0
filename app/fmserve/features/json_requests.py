"""From requests' JSON to rows of V, without a Python object for any value.

Every step returns a Fault. A request with one gives back the room that it took and leaves the others untouched.
"""

from fmserve.features.adding import fill_missing, look_up
from fmserve.features.json_rows import read_alike, read_object, read_pairs
from fmserve.features.json_text import CLOSE_LIST, OPEN_LIST, OPEN_OBJECT, next_item, skip_space
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import END_OF_PIECE, PENDING, Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT, SHORT, prefetch_record
from fmserve.kernels.intrinsics import byte_at

_LOOKUPS_AT_ONCE = 256
_RECORDS_AHEAD = 16


@inline
def _read_request(
    text: WritableBytes, at: int, candidates: int, vocabulary: Vocabulary, row_count: int, workspace: Workspace
) -> tuple[int, Fault]:
    """Add the parts of the pieces at `at` and `candidates`. Returns the count of rows, or the candidate at fault."""
    cursor = workspace.cursor[0]
    cursor.context = cursor.serial + 1
    has_list = byte_at(text, candidates) != END_OF_PIECE
    if has_list and byte_at(text, candidates) != OPEN_LIST:
        return ABSENT, Fault.NOT_A_LIST
    context_is_object = workspace.beside_ads or byte_at(text, at) == OPEN_OBJECT
    candidate, pattern = ABSENT, (ABSENT, 0, 0, 0)
    while True:
        if cursor.parts + 1 == len(workspace.part_starts):
            return candidate, Fault.OVER_CAPACITY
        start, first = at, cursor.entries
        at = read_alike(text, start, pattern, vocabulary, workspace) if pattern[0] != ABSENT else ABSENT
        if at == ABSENT:
            cursor.serial += 1
            at, opening, fault = start, byte_at(text, start), Fault.NONE
            if opening == OPEN_OBJECT:
                at, fault = read_object(text, skip_space(text, start + 1), vocabulary, workspace)
            elif opening == OPEN_LIST:
                at, fault = read_pairs(text, skip_space(text, start + 1), vocabulary, row_count, workspace)
            elif opening != END_OF_PIECE:
                fault = Fault.NOT_A_ROW
            # A row made of pairs alone lists all of its entries itself.
            if fault == Fault.NONE and candidate != ABSENT and (context_is_object or opening == OPEN_OBJECT):
                fault = fill_missing(vocabulary, workspace)
            if fault != Fault.NONE:
                return candidate, fault
            is_pattern = opening == OPEN_OBJECT and candidate != ABSENT
            pattern = start if is_pattern else ABSENT, at, first, cursor.entries - first
        cursor.parts += 1
        workspace.part_starts[cursor.parts] = cursor.entries

        if candidate == ABSENT:
            at = skip_space(text, candidates + 1) if has_list else candidates
        elif has_list:
            at = next_item(text, at)
        else:
            return 1, Fault.NONE
        candidate += 1
        if byte_at(text, at) == CLOSE_LIST:
            return candidate, Fault.NONE
        if candidate == MAX_CANDIDATES:
            return ABSENT, Fault.TOO_MANY_CANDIDATES


@inline
def _look_up_all(text: WritableBytes, vocabulary: Vocabulary, workspace: Workspace, first: int) -> None:
    end = workspace.cursor[0].entries
    for index in range(first, end):
        ahead = workspace.entries[min(index + _RECORDS_AHEAD, end - 1)]
        if ahead.length > SHORT and ahead.row == PENDING:
            prefetch_record(vocabulary.values, ahead.bucket, ahead.word, ahead.length, ahead.field)
        if workspace.entries[index].row == PENDING:
            look_up(text, vocabulary, workspace, index)


@kernel
def encode_requests(
    text: WritableBytes,
    piece_lengths: WritableInts,
    most_rows: int,
    vocabulary: Vocabulary,
    row_count: int,
    workspace: Workspace,
) -> int:
    """Fill `workspace` from a working text that holds two pieces a request: its `features` and its `candidates`.

    Stops once it has `most_rows` rows, and returns how many requests it took.
    """
    cursor = workspace.cursor[0]
    cursor.entries, cursor.parts, cursor.ignored = 0, 0, 0
    taken, rows, at, looked_up = 0, 0, 0, 0
    while 2 * taken < len(piece_lengths) and rows < most_rows:
        request = workspace.requests[taken]
        request.first_part, first_ignored = cursor.parts, cursor.ignored
        cursor.known, cursor.field, cursor.pair = workspace.beside_ads, ABSENT, ABSENT
        candidates = at + piece_lengths[2 * taken] + 1
        count, fault = _read_request(text, at, candidates, vocabulary, row_count, workspace)
        if fault == Fault.NONE and count > 0 and cursor.ignored > first_ignored and not cursor.known:
            count, fault = ABSENT, Fault.NOTHING_KNOWN
        request.rows, request.ignored_end, request.fault = count, cursor.ignored, fault.value
        if fault != Fault.NONE:
            request.rows, request.candidate, request.field, request.pair = 0, count, cursor.field, cursor.pair
            cursor.parts, cursor.entries = request.first_part, workspace.part_starts[request.first_part]
        at = candidates + piece_lengths[2 * taken + 1] + 1
        taken, rows = taken + 1, rows + request.rows
        # Late enough that what was prefetched has come, and soon enough that it is still at hand.
        if cursor.entries - looked_up >= _LOOKUPS_AT_ONCE or 2 * taken == len(piece_lengths) or rows >= most_rows:
            _look_up_all(text, vocabulary, workspace, looked_up)
            looked_up = cursor.entries
    return taken
