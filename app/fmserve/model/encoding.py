"""From requests' JSON to rows of V, without a Python object for any value.

Every step returns a Fault. A request with one gives back the room that it took and leaves the others untouched.
"""

import math

import numpy as np

from fmserve.model.batch import END_OF_PIECE, PENDING, ROW_NUMBER_MARK, Batch, Fault
from fmserve.model.jit import WritableBytes, WritableInts, inline, kernel
from fmserve.model.json_text import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    TOO_DEEP,
    next_item,
    read_string,
    read_value,
    skip_space,
    starts_number,
)
from fmserve.model.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES, MAX_X
from fmserve.model.lookup import ABSENT, find, hash_of, prefetch_record, prefetch_slot
from fmserve.model.machine import byte_at
from fmserve.model.values import SPARE, ZERO, category_of_number, category_of_text, parse_number, skip_digits
from fmserve.model.vocabulary import (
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

_ROW_NUMBER_DIGITS = 20  # Enough for any 64-bit hash.


@inline
def _add(batch: Batch, field: int, row: int, x: float, given: bool) -> Fault:
    """Append an entry. `given` says that the request holds a value of this field."""
    cursor = batch.cursor[0]
    if cursor.entries == len(batch.entries):
        return Fault.NO_ROOM
    entry = batch.entries[cursor.entries]
    cursor.entries += 1
    entry.field, entry.row, entry.x, entry.unseen, entry.opens_field = field, row, x, False, False
    if given:
        state = batch.fields[field]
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
def _look_up(text: WritableBytes, vocabulary: Vocabulary, batch: Batch, index: int) -> None:
    entry = batch.entries[index]
    entry.row = find(vocabulary.values, text, entry.start, entry.length, entry.field, entry.hash)
    if entry.row == ABSENT:
        entry.row, entry.unseen = vocabulary.fields[entry.field, RARE_ROW], True


@inline
def _add_category(
    text: WritableBytes, start: int, end: int, field: int, x: float, vocabulary: Vocabulary, batch: Batch
) -> Fault:
    index = batch.cursor[0].entries
    fault = _add(batch, field, PENDING, x, True)
    if fault == Fault.NONE:
        entry = batch.entries[index]
        entry.start, entry.length, entry.hash = start, end - start, hash_of(text, start, end - start, field)
        prefetch_slot(vocabulary.values, entry.hash)
        if start >= len(text) - SPARE:  # The next number may overwrite this one.
            _look_up(text, vocabulary, batch, index)
    return fault


@inline
def _add_number(value: float, field: int, vocabulary: Vocabulary, batch: Batch) -> Fault:
    if math.isnan(value):
        return Fault.NOT_A_NUMBER
    row = vocabulary.fields[field, ROW]
    if vocabulary.fields[field, KIND] == BUCKETS:
        low, high = vocabulary.fields[field, FIRST_EDGE], vocabulary.fields[field, END_EDGE]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if vocabulary.edges[middle] <= value else (low, middle)
        row, value = row + low - vocabulary.fields[field, FIRST_EDGE], 1.0
    return _add(batch, field, row, value, True) if abs(value) <= MAX_X else Fault.X_TOO_LARGE


@inline
def _add_value(text: WritableBytes, start: int, end: int, field: int, vocabulary: Vocabulary, batch: Batch) -> Fault:
    """Add a JSON value that `read_value` has passed over. A missing one adds nothing."""
    first = byte_at(text, start)
    start += first == QUOTE
    if start == end or first == NULL:
        return Fault.NONE
    if vocabulary.fields[field, KIND] != CATEGORY:
        return _add_number(parse_number(text, start, end), field, vocabulary, batch)
    if first == QUOTE:
        start, end = category_of_text(text, start, end)
    elif starts_number(first):
        start, end = category_of_number(text, start, end)
        if start < 0:
            return Fault.EXPONENT_TOO_LARGE
    elif first in (OPEN_LIST, OPEN_OBJECT):
        return Fault.NOT_A_CATEGORY
    return _add_category(text, start, end, field, 1.0, vocabulary, batch)


@inline
def _ignore(text: WritableBytes, start: int, end: int, is_row_number: bool, batch: Batch) -> Fault:
    """List a name for the reply. Most repeats are dropped here, and Python drops the rest."""
    cursor = batch.cursor[0]
    hashed = hash_of(text, start, end - start, 2 * cursor.context + is_row_number)
    if batch.recently_ignored[hashed >> np.uint64(56)] != hashed:
        if cursor.ignored + end - start + 2 > len(batch.ignored):
            return Fault.NO_ROOM
        batch.recently_ignored[hashed >> np.uint64(56)] = hashed
        batch.ignored[cursor.ignored] = ROW_NUMBER_MARK
        cursor.ignored += is_row_number
        for at in range(start, end + 1):
            batch.ignored[cursor.ignored] = text[at] if at < end else END_OF_PIECE
            cursor.ignored += 1
    return Fault.NONE


@inline
def _find_field(text: WritableBytes, start: int, end: int, vocabulary: Vocabulary) -> int:
    return find(vocabulary.names, text, start, end - start, 0, hash_of(text, start, end - start, 0))


@inline
def _read_object(text: WritableBytes, at: int, vocabulary: Vocabulary, batch: Batch) -> tuple[int, Fault]:
    cursor = batch.cursor[0]
    # Values are read only after all the keys, because a repeated key replaces its earlier value, valid or not.
    members, others = 0, 0
    while byte_at(text, at) != CLOSE_OBJECT:
        if members + others == MAX_ROW_ENTRIES:
            return at, Fault.ROW_TOO_LONG
        key = at + 1
        key_end, at = read_string(text, at)
        start = skip_space(text, skip_space(text, at) + 1)
        end, at = read_value(text, start)
        field = _find_field(text, key, key_end, vocabulary)
        if at == TOO_DEEP:
            cursor.field = field
            return at, Fault.TOO_DEEP
        if field == ABSENT:
            others += 1
            if _ignore(text, key, key_end, False, batch) != Fault.NONE:
                return at, Fault.NO_ROOM
        else:
            state = batch.fields[field]
            if state.member_in != cursor.serial:
                state.member_in, state.member = cursor.serial, members
                members += 1
            member = batch.members[state.member]
            member.field, member.start, member.end = field, start, end
        at = next_item(text, at)

    cursor.known |= members > 0
    most_entries = cursor.entries + MAX_ROW_ENTRIES - others
    for index in range(members):
        member = batch.members[index]
        field, start, end = member.field, member.start, member.end
        in_list = byte_at(text, start) == OPEN_LIST and vocabulary.fields[field, KIND] == CATEGORY
        following = skip_space(text, start + 1) if in_list else ABSENT
        while not in_list or byte_at(text, following) != CLOSE_LIST:
            if in_list:
                start = following
                end, following = read_value(text, start)
                following = next_item(text, following)
            fault = _add_value(text, start, end, field, vocabulary, batch)
            if fault != Fault.NONE or cursor.entries > most_entries:
                cursor.field = field
                return at, Fault.ROW_TOO_LONG if fault == Fault.NONE else fault
            if not in_list:
                break
    return at + 1, Fault.NONE


@inline
def _add_row_number(text: WritableBytes, start: int, end: int, x: float, row_count: int, batch: Batch) -> Fault:
    if not starts_number(byte_at(text, start)):
        return Fault.NOT_A_ROW_NUMBER
    start, end = category_of_number(text, start, end)
    if start < 0 or end - start > _ROW_NUMBER_DIGITS or skip_digits(text, start, end) < end:
        return Fault.NOT_A_ROW_NUMBER
    row = 0
    for at in range(start, end):
        row = min(10 * row + byte_at(text, at) - ZERO, row_count)
    if row < row_count:
        batch.cursor[0].known = True
    elif _ignore(text, start, end, True, batch) != Fault.NONE:
        return Fault.NO_ROOM
    return _add(batch, ABSENT, row if row < row_count else ABSENT, x, False)


@inline
def _add_name(text: WritableBytes, start: int, end: int, x: float, vocabulary: Vocabulary, batch: Batch) -> Fault:
    cursor = batch.cursor[0]
    field_end = end_of_field(text, start, end)
    field = cursor.field = _find_field(text, start, field_end, vocabulary)
    cursor.known |= field != ABSENT
    if field != ABSENT and field_end == end and vocabulary.fields[field, KIND] != CATEGORY:
        return _add_number(x, field, vocabulary, batch)
    if abs(x) > MAX_X:
        return Fault.X_TOO_LARGE
    if field == ABSENT:  # A pair is an entry as its trainer saw it, so this one still counts in N.
        fault = _ignore(text, start, field_end, False, batch)
        return _add(batch, ABSENT, ABSENT, x, False) if fault == Fault.NONE else fault
    if field_end + 1 == end:
        row = vocabulary.fields[field, MISSING_ROW]
        return _add(batch, field, row, x, True) if row != ABSENT else Fault.NONE
    start, end = category_of_text(text, min(field_end + 1, end), end)
    return _add_category(text, start, end, field, x, vocabulary, batch)


@inline
def _read_pairs(
    text: WritableBytes, at: int, vocabulary: Vocabulary, row_count: int, batch: Batch
) -> tuple[int, Fault]:
    cursor = batch.cursor[0]
    while byte_at(text, at) != CLOSE_LIST:
        cursor.pair += 1
        if cursor.pair == MAX_ROW_ENTRIES:
            return at, Fault.ROW_TOO_LONG
        if byte_at(text, at) != OPEN_LIST:
            return at, Fault.NOT_A_PAIR
        start = skip_space(text, at + 1)
        if byte_at(text, start) != QUOTE and not starts_number(byte_at(text, start)):
            return at, Fault.NOT_A_PAIR
        end, at = read_value(text, start)
        x_start = next_item(text, at)
        if not starts_number(byte_at(text, x_start)):
            return at, Fault.NOT_A_PAIR
        x_end, at = read_value(text, x_start)
        at = skip_space(text, at)
        if byte_at(text, at) != CLOSE_LIST:
            return at, Fault.NOT_A_PAIR
        x = parse_number(text, x_start, x_end)
        if math.isnan(x):
            fault = Fault.NOT_A_NUMBER
        elif len(vocabulary.fields) == 0:
            fault = _add_row_number(text, start, end, x, row_count, batch) if abs(x) <= MAX_X else Fault.X_TOO_LARGE
        elif byte_at(text, start) == QUOTE:
            fault = _add_name(text, start + 1, end, x, vocabulary, batch)
        else:
            fault = Fault.NOT_A_NAME
        if fault != Fault.NONE:
            return at, fault
        cursor.field = ABSENT
        at = next_item(text, at + 1)
    cursor.pair = ABSENT
    return at + 1, Fault.NONE


@inline
def _fill_missing(vocabulary: Vocabulary, batch: Batch) -> Fault:
    cursor = batch.cursor[0]
    for index in range(len(batch.filled_fields)):
        field = batch.filled_fields[index]
        state = batch.fields[field]
        is_missing = state.given_in != cursor.serial and state.shared_in != cursor.context
        if is_missing and _add(batch, field, vocabulary.fields[field, MISSING_ROW], 1.0, False) != Fault.NONE:
            return Fault.NO_ROOM
    return Fault.NONE


@inline
def _read_request(
    text: WritableBytes, at: int, candidates: int, vocabulary: Vocabulary, row_count: int, batch: Batch
) -> tuple[int, Fault]:
    """Add the parts of the pieces at `at` and `candidates`. Returns the count of rows, or the candidate at fault."""
    cursor = batch.cursor[0]
    cursor.context = cursor.serial + 1
    has_list = byte_at(text, candidates) != END_OF_PIECE
    if has_list and byte_at(text, candidates) != OPEN_LIST:
        return ABSENT, Fault.NOT_A_LIST
    context_is_object = batch.beside_ads or byte_at(text, at) == OPEN_OBJECT
    candidate = ABSENT
    while True:
        if cursor.parts + 1 == len(batch.part_starts):
            return candidate, Fault.NO_ROOM
        cursor.serial += 1
        opening, fault = byte_at(text, at), Fault.NONE
        if opening == OPEN_OBJECT:
            at, fault = _read_object(text, skip_space(text, at + 1), vocabulary, batch)
        elif opening == OPEN_LIST:
            at, fault = _read_pairs(text, skip_space(text, at + 1), vocabulary, row_count, batch)
        elif opening != END_OF_PIECE:
            fault = Fault.NOT_A_ROW
        # A row made of pairs alone lists all of its entries itself.
        if fault == Fault.NONE and candidate != ABSENT and (context_is_object or opening == OPEN_OBJECT):
            fault = _fill_missing(vocabulary, batch)
        if fault != Fault.NONE:
            return candidate, fault
        cursor.parts += 1
        batch.part_starts[cursor.parts] = cursor.entries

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


@kernel
def encode_requests(
    text: WritableBytes,
    piece_lengths: WritableInts,
    most_rows: int,
    vocabulary: Vocabulary,
    row_count: int,
    batch: Batch,
) -> int:
    """Fill `batch` from a working text that holds two pieces a request: its `features` and its `candidates`.

    Stops once it has `most_rows` rows, and returns how many requests it took.
    """
    cursor = batch.cursor[0]
    cursor.entries, cursor.parts, cursor.ignored = 0, 0, 0
    taken, rows, at = 0, 0, 0
    while 2 * taken < len(piece_lengths) and rows < most_rows:
        request = batch.requests[taken]
        request.first_part, first_ignored = cursor.parts, cursor.ignored
        cursor.known, cursor.field, cursor.pair = batch.beside_ads, ABSENT, ABSENT
        candidates = at + piece_lengths[2 * taken] + 1
        count, fault = _read_request(text, at, candidates, vocabulary, row_count, batch)
        if fault == Fault.NONE and count > 0 and cursor.ignored > first_ignored and not cursor.known:
            count, fault = ABSENT, Fault.NOTHING_KNOWN
        request.rows, request.ignored_end, request.fault = count, cursor.ignored, fault.value
        if fault != Fault.NONE:
            request.rows, request.candidate, request.field, request.pair = 0, count, cursor.field, cursor.pair
            cursor.parts, cursor.entries = request.first_part, batch.part_starts[request.first_part]
        at = candidates + piece_lengths[2 * taken + 1] + 1
        taken, rows = taken + 1, rows + request.rows

    for index in range(cursor.entries):
        if batch.entries[index].row == PENDING:
            prefetch_record(vocabulary.values, batch.entries[index].hash)
    for index in range(cursor.entries):
        if batch.entries[index].row == PENDING:
            _look_up(text, vocabulary, batch, index)
    return taken
