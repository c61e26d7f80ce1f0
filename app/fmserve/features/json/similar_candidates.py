"""A shortcut for candidates that differ from the one before, the *pattern*, in nothing but plain values.

Most do, since one program wrote them all. The gaps between their values are then compared and not parsed, and all that
was checked or filled in for the pattern holds for them too.
"""

from typing import Any

from fmserve.features.entry_writer import write_category, write_value
from fmserve.features.json.tokens import MALFORMED, NULL, QUOTE, next_item, next_unquotable, skip_word, starts_number
from fmserve.features.vocabulary import CATEGORY, KIND, Vocabulary, separator_of
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import same_text
from fmserve.kernels.intrinsics import byte_at


@inline
def _prepare_pattern(text: WritableBytes, vocabulary: Vocabulary, workspace: Workspace) -> bool:
    """Says whether any plain value in the place of one of `workspace.values` would give one entry."""
    for index in range(workspace.cursor[0].values):
        value = workspace.values[index]
        if separator_of(vocabulary, value.field):
            return False
        is_text = byte_at(text, value.start - 1) == QUOTE
        value.is_category_text = is_text and vocabulary.fields[value.field, KIND] == CATEGORY
    return True


@inline
def _read_plain_value(text: WritableBytes, start: int, like: Any, vocabulary: Vocabulary, entry: Any) -> int:
    """Write the entry of a string without escapes, a number, true or false. Returns its end, or else MALFORMED."""
    entry.opens_field, is_number = like.opens_field, False
    if like.is_category_text or byte_at(text, start - 1) == QUOTE:
        end = next_unquotable(text, start)
        if end == start or byte_at(text, end) != QUOTE:
            return MALFORMED
    else:
        end, is_number = skip_word(text, start), starts_number(byte_at(text, start))
        if end == MALFORMED or byte_at(text, start) == NULL:
            return MALFORMED
    if like.is_category_text:
        write_category(text, start, end, like.field, 1.0, entry)
        return end
    return (
        end if write_value(text, start, end, is_number, like.field, vocabulary, entry) == ReadFault.NONE else MALFORMED
    )


@inline
def _read_candidate(
    text: WritableBytes, at: int, start: int, end: int, first_entry: int, vocabulary: Vocabulary, workspace: Workspace
) -> int:
    """Returns its end, or MALFORMED if it is not like the pattern, which is from `start` to `end`."""
    gap = start
    for index in range(workspace.cursor[0].values):
        like = workspace.values[index]
        if not same_text(text, gap, text, at, like.start - gap):
            return MALFORMED
        at = _read_plain_value(text, at + like.start - gap, like, vocabulary, workspace.entries[first_entry + index])
        if at == MALFORMED:
            return MALFORMED
        gap = like.end
    return at + end - gap if same_text(text, gap, text, at, end - gap) else MALFORMED


@subroutine
def read_alike(
    text: WritableBytes, start: int, end: int, most: int, vocabulary: Vocabulary, workspace: Workspace
) -> tuple[int, int]:
    """Add the candidates that are like the object just read. Returns where the last one ends, and their count."""
    cursor, count, last_end = workspace.cursor[0], 0, end
    pattern_entry = workspace.part_starts[cursor.parts - 1]
    size = cursor.entries - pattern_entry
    room = min(
        len(workspace.part_starts) - 1 - cursor.parts, (len(workspace.entries) - 1 - cursor.entries) // (size or 1)
    )
    if not _prepare_pattern(text, vocabulary, workspace):
        return end, 0
    while count < min(most, room):
        first_entry, at = pattern_entry + (count + 1) * size, next_item(text, last_end)
        if at != MALFORMED:
            at = _read_candidate(text, at, start, end, first_entry, vocabulary, workspace)
        if at == MALFORMED:
            break
        for index in range(cursor.values, size):  # The rows of missing values.
            workspace.entries[first_entry + index] = workspace.entries[pattern_entry + index]
        count, last_end = count + 1, at
        workspace.part_starts[cursor.parts + count] = first_entry + size
    cursor.parts, cursor.entries = cursor.parts + count, cursor.entries + count * size
    return last_end, count
