"""From one value to one entry, for every encoder.

A `write_` function fills in an entry, and an `add_` function also appends it to the part that is being read.
"""

import math
from typing import Any

import numpy as np

from fmserve.features.hashing import takes_booleans
from fmserve.features.limits import MAX_IGNORED, MAX_X
from fmserve.features.lookups import look_up
from fmserve.features.text.doubles import spell_double
from fmserve.features.text.json_strings import COMMA, MOST_ESCAPED_BYTES, write_string
from fmserve.features.text.values import SPARE, ZERO, category_of_number, number_of_boolean, parse_number, skip_digits
from fmserve.features.vocabulary import (
    BUCKETS,
    CATEGORY,
    END_EDGE,
    EXACT,
    FIRST_EDGE,
    JAVA_DOUBLE,
    KIND,
    MISSING_ROW,
    ROW,
    Vocabulary,
    end_of_field,
    is_hashed,
    separator_of,
    spelling_of,
)
from fmserve.features.workspace import PENDING, ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT, copy_text, find, hash_of, word_of
from fmserve.kernels.intrinsics import byte_at, int32_at

_ROW_NUMBER_DIGITS = 20  # Enough for any 64-bit hash.


@inline
def _next_entry(workspace: Workspace) -> Any:
    return workspace.entries[np.uint64(workspace.cursor[0].entries)]


@inline
def _append(workspace: Workspace, entry: Any, field: int, given: bool) -> ReadFault:
    """Keep what was written to the next entry. `given` says that the request holds a value of its field."""
    cursor = workspace.cursor[0]
    if cursor.entries + 1 == len(workspace.entries):
        return ReadFault.OVER_CAPACITY
    cursor.entries += 1
    entry.opens_field = False
    if given:
        state = workspace.fields[np.uint64(field)]
        entry.opens_field = opens_field = state.given_in != cursor.serial
        if not opens_field and is_hashed(workspace.vocabulary):
            return ReadFault.SEVERAL_VALUES
        state.given_in = cursor.serial
        cursor.given_bits |= state.bit
        if cursor.serial == cursor.context:
            state.shared_in = cursor.context
            if state.in_catalog:
                return ReadFault.IN_CATALOG
        elif state.shared_in == cursor.context:
            return ReadFault.IN_BOTH
    return ReadFault.NONE


@inline
def add_row(workspace: Workspace, field: int, row: int, x: float, given: bool, unseen: bool) -> ReadFault:
    entry = _next_entry(workspace)
    entry.field, entry.row, entry.x, entry.unseen = field, row, x, unseen
    return _append(workspace, entry, field, given)


@inline
def write_category(text: WritableBytes, start: int, end: int, field: int, x: float, entry: Any) -> None:
    """Its row is left PENDING, to be looked up with many others."""
    entry.field, entry.row, entry.x, entry.unseen = field, PENDING, x, False
    entry.start, entry.length, entry.word = start, end - start, word_of(text, start, end - start)


@inline
def _write_number(value: float, field: int, vocabulary: Vocabulary, entry: Any) -> ReadFault:
    if not math.isfinite(value):
        return ReadFault.NOT_A_NUMBER
    entry.field, entry.row, entry.x, entry.unseen = field, vocabulary.fields[field, ROW], value, False
    low, high = vocabulary.fields[field, FIRST_EDGE], vocabulary.fields[field, END_EDGE]
    if vocabulary.fields[field, KIND] != BUCKETS:
        if low < high:
            entry.x = (value - vocabulary.edges[low]) / vocabulary.edges[low + 1]
        return ReadFault.NONE if abs(entry.x) <= MAX_X else ReadFault.X_TOO_LARGE
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if vocabulary.edges[middle] <= value else (low, middle)
    entry.row, entry.x = entry.row + low - vocabulary.fields[field, FIRST_EDGE], 1.0
    return ReadFault.NONE


@subroutine
def _write_numeral(
    text: WritableBytes, start: int, end: int, field: int, vocabulary: Vocabulary, entry: Any
) -> ReadFault:
    if vocabulary.fields[field, KIND] != CATEGORY:
        value = parse_number(text, start, end)
        if math.isnan(value) and takes_booleans(vocabulary, field):
            value = number_of_boolean(text, start, end)
        return _write_number(value, field, vocabulary, entry)
    if spelling_of(vocabulary, field) <= EXACT:
        start, end = category_of_number(text, start, end)
    else:
        value = parse_number(text, start, end)
        if math.isnan(value):
            return ReadFault.NOT_A_NUMBER
        start, end = spell_double(text, value, spelling_of(vocabulary, field) == JAVA_DOUBLE)
    if start < 0:
        return ReadFault.EXPONENT_TOO_LARGE
    write_category(text, start, end, field, 1.0, entry)
    if start >= len(text) - SPARE:  # It was spelt out in the spare room, where the next number may overwrite it.
        look_up(text, vocabulary, entry)
    return ReadFault.NONE


@inline
def _is_own_category(
    text: WritableBytes, start: int, end: int, is_number: bool, field: int, vocabulary: Vocabulary
) -> bool:
    """Whether a value can be looked up just as it is written."""
    takes_text = vocabulary.fields[np.uint64(field), KIND] == CATEGORY and spelling_of(vocabulary, field) <= EXACT
    return takes_text and (not is_number or skip_digits(text, start, end) == end)


@inline
def write_value(
    text: WritableBytes, start: int, end: int, is_number: bool, field: int, vocabulary: Vocabulary, entry: Any
) -> ReadFault:
    """The span holds a number as JSON writes one, or else any text. It is empty only if the field's text is EXACT."""
    if _is_own_category(text, start, end, is_number, field, vocabulary):
        write_category(text, start, end, field, 1.0, entry)
        return ReadFault.NONE
    return _write_numeral(text, start, end, field, vocabulary, entry)


@inline
def _next_piece(text: WritableBytes, start: int, end: int, separator: int) -> tuple[int, int]:
    """Where the piece that starts here ends, and where the one after it starts."""
    if separator:
        length = 1 + (separator >= 1 << 8) + (separator >= 1 << 16) + (separator >= 1 << 24)
        for at in range(start, end - length + 1):
            if int32_at(text, at) & (1 << 8 * length) - 1 == separator:
                return at, at + length
    return end, end


@inline
def add_value(
    text: WritableBytes, start: int, end: int, is_number: bool, field: int, workspace: Workspace
) -> ReadFault:
    """Most values are one category, and their code is kept apart so that it stays short."""
    vocabulary = workspace.vocabulary
    is_one_piece = start < end and not separator_of(vocabulary, field)
    if not (is_one_piece and _is_own_category(text, start, end, is_number, field, vocabulary)):
        return _add_pieces(text, start, end, is_number, field, workspace)
    entry = _next_entry(workspace)
    write_category(text, start, end, field, 1.0, entry)
    return _append(workspace, entry, field, True)


@subroutine
def _add_pieces(
    text: WritableBytes, start: int, end: int, is_number: bool, field: int, workspace: Workspace
) -> ReadFault:
    """Add each piece between the field's separators. One that means missing, as "" usually does, adds nothing."""
    vocabulary = workspace.vocabulary
    separator, following = 0 if is_number else separator_of(vocabulary, field), start
    piece_end = start - 1
    while piece_end < end:
        start = following
        piece_end, following = _next_piece(text, start, end, separator)
        if start == piece_end and spelling_of(vocabulary, field) != EXACT:
            continue
        entry = _next_entry(workspace)
        fault = write_value(text, start, piece_end, is_number, field, vocabulary, entry)
        if fault == ReadFault.NONE:
            fault = _append(workspace, entry, field, True)
        elif (
            fault == ReadFault.NOT_A_NUMBER and find(vocabulary.values, text, start, piece_end - start, field) != ABSENT
        ):
            continue
        if fault != ReadFault.NONE:
            return fault
    return ReadFault.NONE


@subroutine
def add_number(value: float, field: int, workspace: Workspace) -> ReadFault:
    fault = _write_number(value, field, workspace.vocabulary, _next_entry(workspace))
    return _append(workspace, _next_entry(workspace), field, True) if fault == ReadFault.NONE else fault


@inline
def name_hash(text: WritableBytes, start: int, end: int) -> np.uint64:
    return hash_of(word_of(text, start, end - start), end - start, 0)


@subroutine
def ignore(
    text: WritableBytes, start: int, end: int, hashed: np.uint64, is_row_number: bool, workspace: Workspace
) -> ReadFault:
    """List a name for the reply, unless it is there already or the list is full. `hashed` is its `name_hash`."""
    cursor, last_slot, out = workspace.cursor[0], len(workspace.listed) - 1, workspace.ignored
    hashed += np.uint64(is_row_number)
    cursor.ignored_hash += hashed
    slot = np.int64(hashed >> np.uint64(32)) & last_slot
    while workspace.listed[slot].context == cursor.context:
        if workspace.listed[slot].hash == hashed:
            return ReadFault.NONE
        slot = slot + 1 & last_slot
    if cursor.listed == MAX_IGNORED:
        return ReadFault.NONE
    if cursor.ignored + MOST_ESCAPED_BYTES * (end - start + 2) + len(workspace.requests) > len(out) - SPARE:
        return ReadFault.OVER_CAPACITY
    workspace.listed[slot].context, workspace.listed[slot].hash = cursor.context, hashed
    out[cursor.ignored], at = ord("["), cursor.ignored + (cursor.listed == 0)
    at = copy_text(text, start, end, out, at) if is_row_number else write_string(text, start, end, out, at)
    out[at], cursor.ignored, cursor.listed = COMMA, at + 1, cursor.listed + 1
    return ReadFault.NONE


@inline
def _add_row_number(text: WritableBytes, start: int, end: int, field: int, x: float, workspace: Workspace) -> ReadFault:
    start, end = category_of_number(text, start, end)
    if start < 0 or end - start > _ROW_NUMBER_DIGITS or skip_digits(text, start, end) < end:
        return ReadFault.NOT_A_ROW_NUMBER
    row, row_count = 0, workspace.row_count
    for at in range(start, end):
        row = min(10 * row + byte_at(text, at) - ZERO, row_count)
    if row < row_count:
        workspace.cursor[0].known = True
    elif ignore(text, start, end, name_hash(text, start, end), True, workspace) != ReadFault.NONE:
        return ReadFault.OVER_CAPACITY
    field = field if field < workspace.numbered_fields else ABSENT
    return add_row(workspace, field, row if row < row_count else ABSENT, x, False, False)


@inline
def _add_name(text: WritableBytes, start: int, end: int, x: float, workspace: Workspace) -> ReadFault:
    cursor, vocabulary = workspace.cursor[0], workspace.vocabulary
    field_end = end_of_field(text, start, end)
    field = cursor.field = find(vocabulary.names, text, start, field_end - start, 0)
    cursor.known |= field != ABSENT
    if field != ABSENT and field_end == end and vocabulary.fields[field, KIND] != CATEGORY:
        return add_number(x, field, workspace)
    if abs(x) > MAX_X:
        return ReadFault.X_TOO_LARGE
    if field == ABSENT:  # A pair is an entry as its trainer saw it, so this one still counts in N.
        fault = ignore(text, start, field_end, name_hash(text, start, field_end), False, workspace)
        return add_row(workspace, ABSENT, ABSENT, x, False, False) if fault == ReadFault.NONE else fault
    if field_end + 1 == end and spelling_of(vocabulary, field) != EXACT:
        row = vocabulary.fields[field, MISSING_ROW]
        return add_row(workspace, field, row, x, True, False) if row != ABSENT else ReadFault.NONE
    write_category(text, min(field_end + 1, end), end, field, x, _next_entry(workspace))
    return _append(workspace, _next_entry(workspace), field, True)


@inline
def add_pair(
    text: WritableBytes,
    start: int,
    end: int,
    is_name: bool,
    field: int,
    x: float,
    workspace: Workspace,
) -> ReadFault:
    """The span holds the feature: a name, or else a number as JSON writes one. `field` is a triple's, or ABSENT."""
    if (field >= 0) != (workspace.numbered_fields > 0):
        return ReadFault.NOT_A_PAIR
    if not math.isfinite(x):
        return ReadFault.NOT_A_NUMBER
    if len(workspace.fields) > 0:
        return _add_name(text, start, end, x, workspace) if is_name else ReadFault.NOT_A_NAME
    if abs(x) > MAX_X:
        return ReadFault.X_TOO_LARGE
    return ReadFault.NOT_A_ROW_NUMBER if is_name else _add_row_number(text, start, end, field, x, workspace)
