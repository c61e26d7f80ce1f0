"""From requests' JSON to their entries, without a Python object for any value."""

from fmserve.features.json_rows import Pattern, is_pattern, read_alike, read_row
from fmserve.features.json_text import CLOSE_LIST, OPEN_LIST, OPEN_OBJECT, next_item, skip_space
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.parts import LOOKUPS_AT_ONCE, begin_request, end_part, end_request, look_up_from
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import END_OF_PIECE, Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import byte_at


@inline
def _read_candidates(
    text: WritableBytes, at: int, beside_object: bool, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[int, Fault]:
    cursor = workspace.cursor[0]
    count, has_pattern, pattern = 0, False, Pattern(0, 0, 0, 0)
    while byte_at(text, at) != CLOSE_LIST:
        if count == MAX_CANDIDATES:
            return ABSENT, Fault.TOO_MANY_CANDIDATES
        is_alike, end = read_alike(text, at, pattern, vocabulary, workspace) if has_pattern else (False, at)
        if is_alike:
            fault = end_part(vocabulary, workspace, False)
        else:
            first, is_object = cursor.entries, byte_at(text, at) == OPEN_OBJECT
            end, fault = read_row(text, at, vocabulary, workspace)
            if fault == Fault.NONE:  # A row made of pairs alone lists all of its entries itself.
                fault = end_part(vocabulary, workspace, beside_object or is_object)
            has_pattern = is_object and is_pattern(vocabulary, workspace)
            pattern = Pattern(at, end, first, cursor.entries - first)
        if fault != Fault.NONE:
            return count, fault
        count, at = count + 1, next_item(text, end)
    return count, Fault.NONE


@inline
def _read_request(
    text: WritableBytes, features: int, candidates: int, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[int, Fault]:
    """Add the parts of the pieces at these two places. Returns the count of rows, or the candidate at fault."""
    if byte_at(text, candidates) not in (OPEN_LIST, END_OF_PIECE):
        return ABSENT, Fault.NOT_A_LIST
    is_object = workspace.beside_ads or byte_at(text, features) == OPEN_OBJECT
    fault = (
        Fault.NONE if byte_at(text, features) == END_OF_PIECE else read_row(text, features, vocabulary, workspace)[1]
    )
    if fault == Fault.NONE:
        fault = end_part(vocabulary, workspace, False)
    if fault != Fault.NONE:
        return ABSENT, fault
    if byte_at(text, candidates) == END_OF_PIECE:
        return 1, end_part(vocabulary, workspace, is_object)
    return _read_candidates(text, skip_space(text, candidates + 1), is_object, vocabulary, workspace)


@kernel
def encode_requests(
    text: WritableBytes, piece_lengths: WritableInts, most_rows: int, vocabulary: Vocabulary, workspace: Workspace
) -> int:
    """Fill `workspace` from a working text that holds two pieces a request: its `features` and its `candidates`.

    Stops once it has `most_rows` rows, and returns how many requests it took.
    """
    taken, rows, at, looked_up = 0, 0, 0, 0
    while 2 * taken < len(piece_lengths) and rows < most_rows:
        candidates = at + piece_lengths[2 * taken] + 1
        begin_request(workspace, taken)
        count, fault = _read_request(text, at, candidates, vocabulary, workspace)
        end_request(workspace, taken, count, fault)
        at = candidates + piece_lengths[2 * taken + 1] + 1
        taken, rows = taken + 1, rows + workspace.requests[taken].rows
        is_last = 2 * taken == len(piece_lengths) or rows >= most_rows
        if is_last or workspace.cursor[0].entries - looked_up >= LOOKUPS_AT_ONCE:
            looked_up = look_up_from(text, vocabulary, workspace, looked_up)
    return taken
