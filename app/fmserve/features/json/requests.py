"""From requests' JSON to their entries, without a Python object for any value."""

from fmserve.features.json.columns import read_columns
from fmserve.features.json.recall import find_upcoming, forget_if_full, read_upcoming
from fmserve.features.json.rows import read_row
from fmserve.features.json.tokens import CLOSE_LIST, OPEN_LIST, OPEN_OBJECT, next_item, skip_space
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.lookups import LOOKUPS_AT_ONCE, look_up_from
from fmserve.features.request_parts import begin_request, end_part, end_request
from fmserve.features.text.json_strings import MALFORMED
from fmserve.features.workspace import END_OF_PIECE, ReadFault, Workspace, WorkspaceAddress
from fmserve.kernels.compiling import WritableBytes, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT
from fmserve.kernels.intrinsics import byte_at


@inline
def _read_rows(text: WritableBytes, at: int, beside_object: bool, workspace: Workspace) -> tuple[int, int, ReadFault]:
    """From the first of a list of rows. Returns the list's end, and its count or the candidate at fault."""
    count, upcoming = 0, find_upcoming(text, at, workspace.recent_ads)
    while at != MALFORMED and byte_at(text, at) != CLOSE_LIST:
        if count == MAX_CANDIDATES:
            return at, ABSENT, ReadFault.TOO_MANY_CANDIDATES
        fill_missing = beside_object or byte_at(text, at) == OPEN_OBJECT  # A row of pairs lists all its entries itself.
        if count < upcoming:
            end, fault = read_upcoming(text, count, upcoming, fill_missing, workspace)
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


@kernel
def encode_requests(
    text: WritableBytes, piece_lengths: WritableInts, most_rows: int, workspace: WorkspaceAddress
) -> int:
    """Fill `workspace` from a working text that holds two pieces a request: its `features` and its `candidates`.

    Stops once it has `most_rows` rows or is full, and returns how many requests it took.
    """
    taken, rows, at, looked_up = 0, 0, 0, 0
    is_last = len(piece_lengths) == 0 or most_rows <= 0
    forget_if_full(workspace.recent_ads)
    while not is_last:
        candidates = at + piece_lengths[2 * taken] + 1
        begin_request(workspace, taken)
        count, fault = _read_request(text, at, candidates, workspace)
        end_request(workspace, taken, count, fault)
        at = candidates + piece_lengths[2 * taken + 1] + 1
        taken, rows = taken + 1, rows + workspace.requests[taken].rows
        is_last = 2 * taken == len(piece_lengths) or rows >= most_rows or fault == ReadFault.OVER_CAPACITY
        if is_last or workspace.cursor[0].entries - looked_up >= LOOKUPS_AT_ONCE:
            looked_up = look_up_from(text, workspace, looked_up)
    return taken
