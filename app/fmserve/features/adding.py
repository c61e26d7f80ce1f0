"""From one value to one entry of a batch. Each step returns a Fault."""

import math
from typing import Any

import numpy as np

from fmserve.features.json_text import NULL, OPEN_LIST, OPEN_OBJECT, QUOTE, starts_number
from fmserve.features.limits import MAX_X
from fmserve.features.values import SPARE, ZERO, category_of_number, category_of_text, parse_number, skip_digits
from fmserve.features.vocabulary import (
    BUCKETS,
    CATEGORY,
    END_EDGE,
    FIRST_EDGE,
    KIND,
    MISSING_ROW,
    RARE_ROW,
    ROW,
    Vocabulary,
    end_of_field,
)
from fmserve.features.workspace import END_OF_PIECE, PENDING, ROW_NUMBER_MARK, Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline
from fmserve.kernels.hash_table import ABSENT, find, find_in, hash_of, prefetch_bucket, word_of
from fmserve.kernels.intrinsics import byte_at

_ROW_NUMBER_DIGITS = 20  # Enough for any 64-bit hash.


@inline
def find_field(text: WritableBytes, start: int, end: int, vocabulary: Vocabulary) -> int:
    return find(vocabulary.names, text, start, end - start, 0)


@inline
def _add(workspace: Workspace, field: int, row: int, x: float, given: bool) -> Fault:
    """Append an entry. `given` says that the request holds a value of this field."""
    cursor = workspace.cursor[0]
    if cursor.entries == len(workspace.entries):
        return Fault.OVER_CAPACITY
    entry = workspace.entries[cursor.entries]
    cursor.entries += 1
    entry.field, entry.row, entry.x, entry.unseen, entry.opens_field = field, row, x, False, False
    if given:
        state = workspace.fields[field]
        entry.opens_field = state.given_in != cursor.serial
        state.given_in = cursor.serial
        if cursor.serial == cursor.context:
            state.shared_in = cursor.context
            if state.in_catalog:
                return Fault.IN_CATALOG
        elif state.shared_in == cursor.context:
            return Fault.IN_BOTH
    return Fault.NONE


@inline
def begin_lookup(text: WritableBytes, start: int, end: int, field: int, vocabulary: Vocabulary, entry: Any) -> None:
    word = word_of(text, start, end - start)
    entry.row, entry.start, entry.length, entry.word = PENDING, start, end - start, word
    entry.bucket = prefetch_bucket(vocabulary.values, word, end - start, field)


@inline
def look_up(text: WritableBytes, vocabulary: Vocabulary, workspace: Workspace, index: int) -> None:
    entry = workspace.entries[index]
    entry.row = find_in(vocabulary.values, entry.bucket, entry.word, text, entry.start, entry.length, entry.field)
    if entry.row == ABSENT:
        entry.row, entry.unseen = vocabulary.fields[entry.field, RARE_ROW], True


@inline
def _add_category(
    text: WritableBytes, start: int, end: int, field: int, x: float, vocabulary: Vocabulary, workspace: Workspace
) -> Fault:
    index = workspace.cursor[0].entries
    fault = _add(workspace, field, PENDING, x, True)
    if fault == Fault.NONE:
        begin_lookup(text, start, end, field, vocabulary, workspace.entries[index])
        if start >= len(text) - SPARE:  # The next number may overwrite this one.
            look_up(text, vocabulary, workspace, index)
    return fault


@inline
def entry_of_number(value: float, field: int, vocabulary: Vocabulary) -> tuple[int, float]:
    """The row and the x."""
    if vocabulary.fields[field, KIND] != BUCKETS or math.isnan(value):
        return vocabulary.fields[field, ROW], value
    low, high = vocabulary.fields[field, FIRST_EDGE], vocabulary.fields[field, END_EDGE]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if vocabulary.edges[middle] <= value else (low, middle)
    return vocabulary.fields[field, ROW] + low - vocabulary.fields[field, FIRST_EDGE], 1.0


@inline
def _add_number(value: float, field: int, vocabulary: Vocabulary, workspace: Workspace) -> Fault:
    if math.isnan(value):
        return Fault.NOT_A_NUMBER
    row, x = entry_of_number(value, field, vocabulary)
    return _add(workspace, field, row, x, True) if abs(x) <= MAX_X else Fault.X_TOO_LARGE


@inline
def add_value(
    text: WritableBytes, start: int, end: int, field: int, vocabulary: Vocabulary, workspace: Workspace
) -> Fault:
    """Add a JSON value that `read_value` has passed over. A missing one adds nothing."""
    first = byte_at(text, start)
    start += first == QUOTE
    if start == end or first == NULL:
        return Fault.NONE
    if vocabulary.fields[field, KIND] != CATEGORY:
        return _add_number(parse_number(text, start, end), field, vocabulary, workspace)
    if first == QUOTE:
        start, end = category_of_text(text, start, end)
    elif starts_number(first):
        start, end = category_of_number(text, start, end)
        if start < 0:
            return Fault.EXPONENT_TOO_LARGE
    elif first in (OPEN_LIST, OPEN_OBJECT):
        return Fault.NOT_A_CATEGORY
    return _add_category(text, start, end, field, 1.0, vocabulary, workspace)


@inline
def ignore(text: WritableBytes, start: int, end: int, is_row_number: bool, workspace: Workspace) -> Fault:
    """List a name for the reply. Most repeats are dropped here, and Python drops the rest."""
    cursor = workspace.cursor[0]
    hashed = hash_of(word_of(text, start, end - start), end - start, 2 * cursor.context + is_row_number)
    if workspace.recently_ignored[hashed >> np.uint64(56)] != hashed:
        if cursor.ignored + end - start + 2 > len(workspace.ignored):
            return Fault.OVER_CAPACITY
        workspace.recently_ignored[hashed >> np.uint64(56)] = hashed
        workspace.ignored[cursor.ignored] = ROW_NUMBER_MARK
        cursor.ignored += is_row_number
        for at in range(start, end + 1):
            workspace.ignored[cursor.ignored] = text[at] if at < end else END_OF_PIECE
            cursor.ignored += 1
    return Fault.NONE


@inline
def add_row_number(text: WritableBytes, start: int, end: int, x: float, row_count: int, workspace: Workspace) -> Fault:
    if not starts_number(byte_at(text, start)):
        return Fault.NOT_A_ROW_NUMBER
    start, end = category_of_number(text, start, end)
    if start < 0 or end - start > _ROW_NUMBER_DIGITS or skip_digits(text, start, end) < end:
        return Fault.NOT_A_ROW_NUMBER
    row = 0
    for at in range(start, end):
        row = min(10 * row + byte_at(text, at) - ZERO, row_count)
    if row < row_count:
        workspace.cursor[0].known = True
    elif ignore(text, start, end, True, workspace) != Fault.NONE:
        return Fault.OVER_CAPACITY
    return _add(workspace, ABSENT, row if row < row_count else ABSENT, x, False)


@inline
def add_name(
    text: WritableBytes, start: int, end: int, x: float, vocabulary: Vocabulary, workspace: Workspace
) -> Fault:
    cursor = workspace.cursor[0]
    field_end = end_of_field(text, start, end)
    field = cursor.field = find_field(text, start, field_end, vocabulary)
    cursor.known |= field != ABSENT
    if field != ABSENT and field_end == end and vocabulary.fields[field, KIND] != CATEGORY:
        return _add_number(x, field, vocabulary, workspace)
    if abs(x) > MAX_X:
        return Fault.X_TOO_LARGE
    if field == ABSENT:  # A pair is an entry as its trainer saw it, so this one still counts in N.
        fault = ignore(text, start, field_end, False, workspace)
        return _add(workspace, ABSENT, ABSENT, x, False) if fault == Fault.NONE else fault
    if field_end + 1 == end:
        row = vocabulary.fields[field, MISSING_ROW]
        return _add(workspace, field, row, x, True) if row != ABSENT else Fault.NONE
    start, end = category_of_text(text, min(field_end + 1, end), end)
    return _add_category(text, start, end, field, x, vocabulary, workspace)


@inline
def fill_missing(vocabulary: Vocabulary, workspace: Workspace) -> Fault:
    cursor = workspace.cursor[0]
    for index in range(len(workspace.filled_fields)):
        field = workspace.filled_fields[index]
        state = workspace.fields[field]
        is_missing = state.given_in != cursor.serial and state.shared_in != cursor.context
        if is_missing and _add(workspace, field, vocabulary.fields[field, MISSING_ROW], 1.0, False) != Fault.NONE:
            return Fault.OVER_CAPACITY
    return Fault.NONE
