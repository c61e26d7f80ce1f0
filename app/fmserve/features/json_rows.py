"""From one row's JSON to its entries. Each reader returns where the JSON goes on."""

from typing import Any, NamedTuple

from fmserve.features.adding import add_pair, add_value, is_spelt_out, write_value
from fmserve.features.json_objects import find_values
from fmserve.features.json_text import (
    CLOSE_LIST,
    FALSE,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    TRUE,
    next_item,
    next_quote_or_backslash,
    read_value,
    skip_space,
    skip_word,
    starts_number,
)
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.features.values import parse_number
from fmserve.features.vocabulary import MAX_ROWS, Vocabulary, separator_of
from fmserve.features.workspace import Fault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline
from fmserve.kernels.hash_table import ABSENT, same_text
from fmserve.kernels.intrinsics import byte_at


class Pattern(NamedTuple):
    """The last object that was parsed: its span in the text, and its entries. `workspace.values` has its values."""

    start: int
    end: int
    first_entry: int
    entry_count: int


@inline
def read_row(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
    if byte_at(text, at) == OPEN_OBJECT:
        return _read_object(text, at, vocabulary, workspace)
    if byte_at(text, at) == OPEN_LIST:
        return _read_pairs(text, skip_space(text, at + 1), vocabulary, workspace)
    return at, Fault.NOT_A_ROW


@inline
def _read_object(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
    """Leaves in `workspace.values` those that gave an entry."""
    # Values are added only after all the keys are read, as a repeated key replaces its earlier value, valid or not.
    at, ignored, fault = find_values(text, at, vocabulary, workspace)
    if fault != Fault.NONE:
        return at, fault
    cursor = workspace.cursor[0]
    first, found, cursor.values = cursor.entries, cursor.values, 0
    for index in range(found):
        value, before = workspace.values[index], cursor.entries
        if value.field == ABSENT:
            continue
        fault = add_value(text, value.start, value.end, value.is_number, value.field, vocabulary, workspace)
        if fault != Fault.NONE or cursor.entries - first + ignored > MAX_ROW_ENTRIES:
            cursor.field = value.field
            return at, Fault.ROW_TOO_LONG if fault == Fault.NONE else fault
        if cursor.entries > before:
            workspace.values[cursor.values] = value
            cursor.values += 1
    return at, Fault.NONE


@inline
def _read_field_number(text: WritableBytes, at: int) -> tuple[int, int]:
    """A triple's field, or ABSENT if no whole number is here, and where the next item starts."""
    end = skip_word(text, at)
    field = parse_number(text, at, end) if starts_number(byte_at(text, at)) else -1.0
    return int(min(field, MAX_ROWS)) if field >= 0 and field % 1 == 0 else ABSENT, next_item(text, end)


@inline
def _read_pairs(text: WritableBytes, at: int, vocabulary: Vocabulary, workspace: Workspace) -> tuple[int, Fault]:
    cursor = workspace.cursor[0]
    while byte_at(text, at) != CLOSE_LIST:
        cursor.pair += 1
        if cursor.pair == MAX_ROW_ENTRIES:
            return at, Fault.ROW_TOO_LONG
        if byte_at(text, at) != OPEN_LIST:
            return at, Fault.NOT_A_PAIR
        field, start = ABSENT, skip_space(text, at + 1)
        if workspace.numbered_fields:
            field, start = _read_field_number(text, start)
            if field == ABSENT:
                return at, Fault.NOT_A_PAIR
        is_name = byte_at(text, start) == QUOTE
        if not is_name and not starts_number(byte_at(text, start)):
            return at, Fault.NOT_A_PAIR
        end, at = read_value(text, start)
        x_start = next_item(text, at)
        if not starts_number(byte_at(text, x_start)):
            return at, Fault.NOT_A_PAIR
        x_end = skip_word(text, x_start)
        at = skip_space(text, x_end)
        if byte_at(text, at) != CLOSE_LIST:
            return at, Fault.NOT_A_PAIR
        x = parse_number(text, x_start, x_end)
        fault = add_pair(text, start + is_name, end, is_name, field, x, vocabulary, workspace)
        if fault != Fault.NONE:
            return at, fault
        cursor.field = ABSENT
        at = next_item(text, at + 1)
    cursor.pair = ABSENT
    return at + 1, Fault.NONE


@inline
def is_pattern(vocabulary: Vocabulary, workspace: Workspace) -> bool:
    """Whether each value in the place of one of the last object's would give one entry."""
    separators = 0
    for index in range(workspace.cursor[0].values):
        separators |= separator_of(vocabulary, workspace.values[index].field)
    return separators == 0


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
        span, like = workspace.values[index], workspace.entries[pattern.first_entry + index]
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
