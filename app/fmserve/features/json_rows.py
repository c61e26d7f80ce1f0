"""From one row's JSON to its entries. Each reader returns where the JSON goes on."""

from typing import Any, NamedTuple

from fmserve.features.adding import add_pair, add_value, ignore, is_spelt_out, write_value
from fmserve.features.json_text import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    FALSE,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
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
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.features.values import parse_number
from fmserve.features.vocabulary import CATEGORY, KIND, Vocabulary
from fmserve.features.workspace import Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline
from fmserve.kernels.hash_table import ABSENT, find, same_text
from fmserve.kernels.intrinsics import byte_at


class Pattern(NamedTuple):
    """The last object that was parsed: its span in the text, and its entries. `workspace.spans` has its values."""

    start: int
    end: int
    first_entry: int
    entry_count: int


@inline
def read_row(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
    if byte_at(text, at) == OPEN_OBJECT:
        return _read_object(text, skip_space(text, at + 1), vocabulary, workspace)
    if byte_at(text, at) == OPEN_LIST:
        return _read_pairs(text, skip_space(text, at + 1), vocabulary, workspace)
    return at, Fault.NOT_A_ROW


@inline
def _read_object(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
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
        field = find(vocabulary.names, text, key, key_end - key, 0)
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
            opening = byte_at(text, start)
            start = end if opening == NULL else start + (opening == QUOTE)
            if opening in (OPEN_LIST, OPEN_OBJECT) and vocabulary.fields[field, KIND] == CATEGORY:
                fault = Fault.NOT_A_CATEGORY
            else:
                fault = add_value(text, start, end, starts_number(opening), field, vocabulary, workspace)
            if fault != Fault.NONE or cursor.entries - first + others > MAX_ROW_ENTRIES:
                cursor.field = field
                return at, Fault.ROW_TOO_LONG if fault == Fault.NONE else fault
            if cursor.entries > first + cursor.values:
                span = workspace.spans[cursor.values]
                span.start, span.end = start, end
                cursor.values += 1
            if not in_list:
                break
    return at + 1, Fault.NONE


@inline
def _read_pairs(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
    cursor = workspace.cursor[0]
    while byte_at(text, at) != CLOSE_LIST:
        cursor.pair += 1
        if cursor.pair == MAX_ROW_ENTRIES:
            return at, Fault.ROW_TOO_LONG
        if byte_at(text, at) != OPEN_LIST:
            return at, Fault.NOT_A_PAIR
        start = skip_space(text, at + 1)
        is_name = byte_at(text, start) == QUOTE
        if not is_name and not starts_number(byte_at(text, start)):
            return at, Fault.NOT_A_PAIR
        end, at = read_value(text, start)
        x_start = next_item(text, at)
        if not starts_number(byte_at(text, x_start)):
            return at, Fault.NOT_A_PAIR
        x_end, at = read_value(text, x_start)
        at = skip_space(text, at)
        if byte_at(text, at) != CLOSE_LIST:
            return at, Fault.NOT_A_PAIR
        fault = add_pair(text, start + is_name, end, is_name, parse_number(text, x_start, x_end), vocabulary, workspace)
        if fault != Fault.NONE:
            return at, fault
        cursor.field = ABSENT
        at = next_item(text, at + 1)
    cursor.pair = ABSENT
    return at + 1, Fault.NONE


@inline
def _read_plain_value(
    text: WritableBytes, start: int, field: int, vocabulary: Vocabulary, entry: Any
) -> tuple[bool, int]:
    """Write the entry if a string without escapes, a number without an exponent, true or false starts here."""
    if byte_at(text, start - 1) == QUOTE:
        end, is_number = next_quote_or_backslash(text, start), False
        is_plain = end > start and byte_at(text, end) == QUOTE
    else:
        is_number = starts_number(byte_at(text, start))
        is_plain = is_number or byte_at(text, start) in (TRUE, FALSE)
        end = skip_word(text, start) if is_plain else start
    if not is_plain or write_value(text, start, end, is_number, field, vocabulary, entry) != Fault.NONE:
        return False, end
    return not (is_number and is_spelt_out(text, entry)), end


@inline
def read_alike(
    text: WritableBytes, at: int, pattern: Pattern, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[bool, int]:
    """Read a candidate if it differs from the pattern in nothing but plain values. Says first whether it did.

    Most are alike, since one program wrote them all. The gaps between their values are then compared and not parsed,
    and all that was checked or filled in for the pattern holds for them too.
    """
    cursor, gap = workspace.cursor[0], pattern.start
    first, values = cursor.entries, cursor.values
    if first + pattern.entry_count >= len(workspace.entries):
        return False, at
    for index in range(values):
        span, like = workspace.spans[index], workspace.entries[pattern.first_entry + index]
        if span.start <= gap or not same_text(text, gap, text, at, span.start - gap):
            return False, at
        start, gap, entry = at + span.start - gap, span.end, workspace.entries[first + index]
        field, entry.opens_field = like.field, like.opens_field
        is_plain, at = _read_plain_value(text, start, field, vocabulary, entry)
        if not is_plain:
            return False, at
    if not same_text(text, gap, text, at, pattern.end - gap):
        return False, at
    for index in range(values, pattern.entry_count):  # The rows of missing values.
        workspace.entries[first + index] = workspace.entries[pattern.first_entry + index]
    cursor.entries = first + pattern.entry_count
    return True, at + pattern.end - gap
