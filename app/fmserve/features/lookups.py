"""Finds the rows of entries that are PENDING.

A vocabulary's table spreads even the commonest values over many megabytes, so a search of it mostly waits for the TLB
and for memory. The values found lately are therefore kept close together, in `recent_values`, and the others are
searched for many at a time. A hashed vocabulary has no table: see `hashing.py`.
"""

from typing import Any

import numpy as np

from fmserve.features.hashing import hash_entry
from fmserve.features.text.values import category_of_text
from fmserve.features.vocabulary import CANONICAL, RARE_ROW, Vocabulary, is_hashed, spelling_of
from fmserve.features.workspace import PENDING, RECENT_VALUE, Workspace
from fmserve.kernels.compiling import WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT, SHORT, find, find_in, prefetch_bucket, prefetch_record, word_of
from fmserve.kernels.intrinsics import prefetch

LOOKUPS_AT_ONCE = 256  # Soon enough that the entries and their text are still in the processor's cache.
_GROUP = 32
_CACHE_LINE_BYTES, _RECENT_BYTES = 64, RECENT_VALUE.itemsize
_MIX = np.uint64(0x9E3779B97F4A7C15)


@inline
def _label(entry: Any) -> int:
    """With a short text's word, this is the whole key. It is never 0, which marks an empty slot."""
    return int(16 * entry.field + min(entry.length, SHORT + 1) + 1)


@inline
def _recent_slot(entry: Any, workspace: Workspace) -> np.uint64:
    mixed = (entry.word ^ entry.word >> np.uint64(29)) + np.uint64(_label(entry))
    return np.uint64(mixed * _MIX >> np.uint64(50) & np.uint64(len(workspace.recent_values) - 1))


@inline
def _fetch_bucket(vocabulary: Vocabulary, entry: Any) -> None:
    """And the one after it, into which it may have spilt."""
    entry.bucket = prefetch_bucket(vocabulary.values, entry.word, entry.length, entry.field)
    prefetch(vocabulary.values.slots, entry.bucket + _CACHE_LINE_BYTES)


@subroutine
def _find_respelt(text: WritableBytes, vocabulary: Vocabulary, entry: Any) -> None:
    start, end = category_of_text(text, np.int64(entry.start), np.int64(entry.start + entry.length))  # type: ignore[arg-type]
    if end - start != entry.length or (entry.length <= SHORT and word_of(text, start, end - start) != entry.word):
        entry.start, entry.length = start, end - start
        entry.row = find(vocabulary.values, text, start, end - start, np.int64(entry.field))  # type: ignore[arg-type]


@inline
def _find_row(text: WritableBytes, vocabulary: Vocabulary, entry: Any) -> bool:
    """Says whether it was found as it is spelt. A vocabulary holds only the one spelling of each category."""
    entry.row = find_in(vocabulary.values, entry.bucket, entry.word, text, entry.start, entry.length, entry.field)
    if entry.row != ABSENT:
        return True
    if spelling_of(vocabulary, entry.field) == CANONICAL:
        _find_respelt(text, vocabulary, entry)
    if entry.row == ABSENT:
        entry.row, entry.unseen = vocabulary.fields[entry.field, RARE_ROW], True
    return False


@subroutine
def look_up(text: WritableBytes, vocabulary: Vocabulary, entry: Any) -> None:
    if is_hashed(vocabulary):
        hash_entry(text, vocabulary, entry)
    else:
        _fetch_bucket(vocabulary, entry)
        _find_row(text, vocabulary, entry)


@inline
def _find_recent(first: int, end: int, workspace: Workspace) -> int:
    """List the other entries in `workspace.pending`, and count them. A branch on a hit would be mispredicted."""
    entries, count = workspace.entries[first:end], 0
    for index in range(len(entries)):  # Each turn of the next loop waits for the last, so its reads could not overlap.
        entries[index].bucket = _recent_slot(entries[index], workspace)
        prefetch(workspace.recent_values, _RECENT_BYTES * entries[index].bucket)
    for index in range(len(entries)):
        entry = entries[index]
        if entry.row == PENDING:
            recent = workspace.recent_values[np.uint64(entry.bucket)]
            is_missed = (recent.word != entry.word) | (recent.label != _label(entry))
            entry.row, workspace.pending[np.uint64(count)] = recent.row, first + index
            count += is_missed
    return count


@subroutine
def look_up_from(text: WritableBytes, workspace: Workspace, first: int) -> int:
    """Look up the entries from `first` on. Returns where they end.

    A processor overlaps only the waits that are close together in its code. So each step has a short loop of its own
    over a group of entries, and a group takes one step at each turn.
    """
    end: int = workspace.cursor[0].entries
    vocabulary = workspace.vocabulary
    if is_hashed(vocabulary):
        for index in range(first, end):
            if workspace.entries[np.uint32(index)].row == PENDING:
                hash_entry(text, vocabulary, workspace.entries[np.uint32(index)])
        return end
    count, entries, pending = _find_recent(first, end, workspace), workspace.entries, workspace.pending
    for group in range(0, count + 2 * _GROUP, _GROUP):
        for index in range(group, min(group + _GROUP, count)):
            _fetch_bucket(vocabulary, entries[np.uint32(pending[np.uint64(index)])])
        for index in range(max(group - _GROUP, 0), min(group, count)):
            entry = entries[np.uint32(pending[np.uint64(index)])]
            if entry.length > SHORT:
                prefetch_record(vocabulary.values, entry.bucket, entry.word, entry.length, entry.field)
        for index in range(max(group - 2 * _GROUP, 0), min(group - _GROUP, count)):
            entry = entries[np.uint32(pending[np.uint64(index)])]
            if _find_row(text, vocabulary, entry) and entry.length <= SHORT:
                recent = workspace.recent_values[_recent_slot(entry, workspace)]
                recent.word, recent.label, recent.row = entry.word, _label(entry), entry.row
    return end
