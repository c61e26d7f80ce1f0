"""From requests' JSON to their entries, without a Python object for any value."""

from fmserve.features.json.columns import read_columns
from fmserve.features.json.recall import find_upcoming, forget_if_full, read_upcoming
from fmserve.features.json.rows import read_row
from fmserve.features.json.tokens import CLOSE_LIST, OPEN_LIST, OPEN_OBJECT, next_item, skip_space
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.lookups import LOOKUPS_AT_ONCE, look_up_from
from fmserve.features.request_parts import begin_request, end_part, end_request
from fmserve.features.text.json_strings import MALFORMED
from fmserve.features.text.pieces import END_OF_PIECE
from fmserve.features.text.values import SPARE
from fmserve.features.workspace import ReadFault, Workspace, WorkspaceAddress
from fmserve.kernels.compiling import WritableBytes, WritableIntMatrix, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import byte_at, copy_bytes


@inline
def _read_rows(text: WritableBytes, at: int, beside_object: bool, workspace: Workspace) -> tuple[int, int, ReadFault]:
    """From the first of a list of rows. Returns the list's end, and its count or the candidate at fault."""
    count, upcoming = 0, find_upcoming(text, at, workspace)
    while at != MALFORMED and byte_at(text, at) != CLOSE_LIST:
        if count == MAX_CANDIDATES:
            return at, ABSENT, ReadFault.TOO_MANY_CANDIDATES
        fill_missing = beside_object or byte_at(text, at) == OPEN_OBJECT  # A row of pairs lists all its entries itself.
        if count < upcoming:
            end, fault = read_upcoming(text, count, fill_missing, workspace)
        else:
            end, fault = read_row(text, at, workspace)
            fault = end_part(workspace, fill_missing) if fault == ReadFault.NONE else fault
        if fault != ReadFault.NONE:
            return at, count, fault
        count, at = count + 1, next_item(text, end)
    workspace.recent_ads.state[0].to_pass_over -= count
    return at + 1, count, ReadFault.NOT_JSON if at == MALFORMED else ReadFault.NONE


@inline
def _read_request(text: WritableBytes, features: int, candidates: int, workspace: Workspace) -> tuple[int, ReadFault]:
    """Add the parts of the pieces at these two places. Returns the count of rows, or the candidate at fault."""
    if byte_at(text, candidates) not in (OPEN_LIST, OPEN_OBJECT, END_OF_PIECE):
        return ABSENT, ReadFault.NOT_A_LIST
    is_object = workspace.beside_ads or byte_at(text, features) == OPEN_OBJECT
    end, fault = (features, ReadFault.NONE) if features + 1 == candidates else read_row(text, features, workspace)
    if fault == ReadFault.NONE:
        fault = end_part(workspace, False) if end + 1 == candidates else ReadFault.NOT_JSON
    if fault != ReadFault.NONE:
        return ABSENT, fault
    if byte_at(text, candidates) == END_OF_PIECE:
        return 1, end_part(workspace, is_object)
    if byte_at(text, candidates) == OPEN_OBJECT:
        end, count, fault = read_columns(text, candidates, workspace)
    else:
        end, count, fault = _read_rows(text, skip_space(text, candidates + 1), is_object, workspace)
    return count, ReadFault.NOT_JSON if fault == ReadFault.NONE and byte_at(text, end) != END_OF_PIECE else fault


@inline
def _copy_piece(text: WritableBytes, start: int, end: int, workspace: Workspace, to: int) -> int:
    """Returns where the next one may go."""
    to = copy_bytes(text, start, end, workspace.text, to)
    workspace.text[to] = END_OF_PIECE
    return to + 1


@kernel
def encode_requests(text: WritableBytes, spans: WritableIntMatrix, most_rows: int, workspace: WorkspaceAddress) -> int:
    """Fill `workspace` from `JsonRows`. Stops once it has `most_rows` rows or is full, and returns how many it took.

    Reading changes a text, so each request is first copied. Once the values of the earlier ones have been looked up,
    their room is used again, and so stays in the processor's cache.
    """
    taken, rows, at, looked_up, fault = 0, 0, 0, 0, ReadFault.NONE
    forget_if_full(workspace.recent_ads)
    while True:
        is_done = taken == min(len(spans), len(workspace.requests)) or rows >= most_rows
        is_done |= fault == ReadFault.OVER_CAPACITY
        size = 0 if is_done else spans[taken, 1] - spans[taken, 0] + spans[taken, 3] - spans[taken, 2] + 2
        room = len(workspace.text) - SPARE
        if taken and (is_done or at + size > room or workspace.cursor[0].entries - looked_up >= LOOKUPS_AT_ONCE):
            at, looked_up = 0, look_up_from(workspace.text, workspace, looked_up)
        if is_done:
            return taken
        begin_request(workspace, taken)
        count, fault = ABSENT, ReadFault.OVER_CAPACITY
        if size <= room:
            features, candidates = at, _copy_piece(text, spans[taken, 0], spans[taken, 1], workspace, at)
            at = _copy_piece(text, spans[taken, 2], spans[taken, 3], workspace, candidates)
            count, fault = _read_request(workspace.text, features, candidates, workspace)
        end_request(workspace, taken, count, fault)
        taken, rows = taken + 1, rows + workspace.requests[taken].rows
