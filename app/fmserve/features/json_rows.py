"""From one row's JSON to its entries. Each reader starts inside the brackets, and returns where the JSON goes on."""

import math

from fmserve.features.adding import (
    add_name,
    add_row_number,
    add_value,
    begin_lookup,
    entry_of_number,
    find_field,
    ignore,
)
from fmserve.features.json_text import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    FALSE,
    OPEN_LIST,
    QUOTE,
    TOO_DEEP,
    TRUE,
    next_item,
    next_quote_or_backslash,
    read_string,
    read_value,
    skip_space,
    skip_word,
    starts_number,
)
from fmserve.features.limits import MAX_ROW_ENTRIES, MAX_X
from fmserve.features.values import category_of_number, category_of_text, parse_number
from fmserve.features.vocabulary import CATEGORY, KIND, Vocabulary
from fmserve.features.workspace import Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline
from fmserve.kernels.hash_table import ABSENT, same_text
from fmserve.kernels.intrinsics import byte_at

# The last candidate that `read_object` read: where its text starts and ends, its first entry, and how many it has.
Pattern = tuple[int, int, int, int]


@inline
def read_object(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
    cursor = workspace.cursor[0]
    # Values are read only after all the keys, because a repeated key replaces its earlier value, valid or not.
    members, others = 0, 0
    while byte_at(text, at) != CLOSE_OBJECT:
        if members + others == MAX_ROW_ENTRIES:
            return at, Fault.ROW_TOO_LONG
        key = at + 1
        key_end, at = read_string(text, at)
        start = skip_space(text, skip_space(text, at) + 1)
        end, at = read_value(text, start)
        field = find_field(text, key, key_end, vocabulary)
        if at == TOO_DEEP:
            cursor.field = field
            return at, Fault.TOO_DEEP
        if field == ABSENT:
            others += 1
            if ignore(text, key, key_end, False, workspace) != Fault.NONE:
                return at, Fault.OVER_CAPACITY
        else:
            state = workspace.fields[field]
            if state.member_in != cursor.serial:
                state.member_in, state.member = cursor.serial, members
                members += 1
            member = workspace.members[state.member]
            member.field, member.start, member.end = field, start, end
        at = next_item(text, at)

    cursor.known |= members > 0
    first, cursor.values = cursor.entries, 0
    for index in range(members):
        member = workspace.members[index]
        field, start, end = member.field, member.start, member.end
        following = skip_space(text, start + 1) if byte_at(text, start) == OPEN_LIST else ABSENT
        # In a numeric field, the only list that is not a fault is the empty one.
        in_list = following != ABSENT and (
            vocabulary.fields[field, KIND] == CATEGORY or byte_at(text, following) == CLOSE_LIST
        )
        while not in_list or byte_at(text, following) != CLOSE_LIST:
            if in_list:
                start = following
                end, following = read_value(text, start)
                following = next_item(text, following)
            fault = add_value(text, start, end, field, vocabulary, workspace)
            if fault != Fault.NONE or cursor.entries - first + others > MAX_ROW_ENTRIES:
                cursor.field = field
                return at, Fault.ROW_TOO_LONG if fault == Fault.NONE else fault
            if cursor.entries > first + cursor.values:
                span = workspace.spans[cursor.values]
                span.start, span.end = start + (byte_at(text, start) == QUOTE), end
                cursor.values += 1
            if not in_list:
                break
    return at + 1, Fault.NONE


@inline
def read_pairs(
    text: WritableBytes, at: int, vocabulary: Vocabulary, row_count: int, workspace: Workspace
) -> tuple[int, Fault]:
    cursor = workspace.cursor[0]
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
            fault = add_row_number(text, start, end, x, row_count, workspace) if abs(x) <= MAX_X else Fault.X_TOO_LARGE
        elif byte_at(text, start) == QUOTE:
            fault = add_name(text, start + 1, end, x, vocabulary, workspace)
        else:
            fault = Fault.NOT_A_NAME
        if fault != Fault.NONE:
            return at, fault
        cursor.field = ABSENT
        at = next_item(text, at + 1)
    cursor.pair = ABSENT
    return at + 1, Fault.NONE


@inline
def read_alike(text: WritableBytes, at: int, pattern: Pattern, vocabulary: Vocabulary, workspace: Workspace) -> int:
    """Read a candidate that differs from the pattern in nothing but plain values, or return ABSENT and add nothing.

    Most do, since one program wrote them all. The text between their values is then compared and not parsed, and all
    that was checked or filled in for the pattern holds for them too. This reader starts at the bracket.
    """
    between, pattern_end, first, count = pattern
    cursor = workspace.cursor[0]
    added, values = cursor.entries, cursor.values
    if added + count > len(workspace.entries):
        return ABSENT
    for index in range(values):
        span, like, entry = workspace.spans[index], workspace.entries[first + index], workspace.entries[added + index]
        field, length = like.field, span.start - between
        if length <= 0 or not same_text(text, between, text, at, length):
            return ABSENT
        start, between = at + length, span.end
        is_string, opening = byte_at(text, start - 1) == QUOTE, byte_at(text, start)
        if is_string:
            at = next_quote_or_backslash(text, start)
            if at == start or byte_at(text, at) != QUOTE:
                return ABSENT
        elif starts_number(opening) or opening in (TRUE, FALSE):
            at = skip_word(text, start)
        else:
            return ABSENT
        entry.field, entry.x, entry.unseen, entry.opens_field = field, 1.0, False, like.opens_field
        if vocabulary.fields[field, KIND] == CATEGORY:
            is_number = not is_string and starts_number(opening)
            start, end = category_of_number(text, start, at) if is_number else category_of_text(text, start, at)
            if not 0 <= start < at:  # It has an exponent.
                return ABSENT
            begin_lookup(text, start, end, field, vocabulary, entry)
        else:
            entry.row, entry.x = entry_of_number(parse_number(text, start, at), field, vocabulary)
            if not abs(entry.x) <= MAX_X:
                return ABSENT
    if not same_text(text, between, text, at, pattern_end - between):
        return ABSENT
    for index in range(values, count):
        workspace.entries[added + index] = workspace.entries[first + index]
    cursor.entries = added + count
    return at + pattern_end - between
