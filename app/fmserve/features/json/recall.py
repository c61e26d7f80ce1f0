"""A candidate that was seen lately is not read again, and its family does not sum it again.

It is known by its JSON, which is compared in full, so it gets the very same score. When the memory is full, all of it
is forgotten. While few candidates recur, most requests are not searched for them.

An ad's *shape* is all that matters of it but its values. The first ad of a shape in a request gets its entries, which
are checked against the request's `features`. A later one needs only its sums, and is counted as a copy of the first.
"""

from typing import Any

import numpy as np

from fmserve.features.entry_writer import add_row
from fmserve.features.json.rows import read_row
from fmserve.features.json.tokens import is_opening, next_item, skip_brackets
from fmserve.features.recent_ads import KEPT_ENTRY, LINE_BITS, LINE_BYTES, RECENT_AD, RecentAds
from fmserve.features.request_parts import blank_part, end_part
from fmserve.features.text.json_strings import MALFORMED
from fmserve.features.vocabulary import is_hashed
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import Bytes, WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import hash_of
from fmserve.kernels.intrinsics import byte_at, copy_bytes, high_product, prefetch, same_bytes, word_at

_LONGEST_AD_BYTES = 8 << 10
_SLOTS_AHEAD = 6
_MORE_BYTES = 160  # Past an ad's text, this much is fetched with it: as a rule, all that its family needs.
_AD_BYTES, _ENTRY_BYTES = RECENT_AD.itemsize, KEPT_ENTRY.itemsize
_LINE_MASK = (1 << LINE_BITS) - 1
_OPENS_FIELD, _UNSEEN, _FLAG_BITS = 1, 2, 2
# After a run of candidates of which too few were found, several times as many are passed over.
_RUN, _LEAST_FOUND, _PASSED_OVER = 1000, 200, 10_000
_MIX_A, _MIX_B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


@inline
def _mix(one: np.uint64, other: np.uint64) -> np.uint64:
    return np.uint64(one * other ^ high_product(one, other))


@inline
def _hash(text: Bytes, start: int, end: int) -> np.uint32:
    """The last 16 bytes may overlap the others. A text of under 8 takes in some of what follows it."""
    state, last = np.uint64(0), max(end - 16, start)
    for at in range(start, last, 16):
        state = np.uint64(5) * state ^ _mix(word_at(text, at) ^ _MIX_A, word_at(text, at + 8) ^ _MIX_B)
    state = np.uint64(5) * state ^ _mix(word_at(text, last) ^ _MIX_A, word_at(text, max(end - 8, start)) ^ _MIX_B)
    return np.uint32(state >> np.uint64(32))


@inline
def _slot_of(hashed: int, recent: RecentAds) -> int:
    slot = int(np.int64(hashed)) & len(recent.slots) - 1
    while recent.slots[np.uint64(slot)] and np.uint32(recent.slots[np.uint64(slot)] ^ hashed) > _LINE_MASK:
        slot = slot + 1 & len(recent.slots) - 1
    return slot


@inline
def _text_at(index: int) -> int:
    return _AD_BYTES * (index + 1)


@inline
def _sums_at(index: int, recent: RecentAds) -> int:
    return int(_text_at(index) + recent.ads[np.uint64(index)].text_length + 7) >> 3


@inline
def _first_entry(index: int, workspace: Workspace) -> int:
    return (8 * (_sums_at(index, workspace.recent_ads) + workspace.ad_width) + _ENTRY_BYTES - 1) // _ENTRY_BYTES


@inline
def _needs_entries(workspace: Workspace) -> bool:
    """Whether the family reads those of an ad that it has summed."""
    return workspace.ad_width == 0 or is_hashed(workspace.vocabulary)


@inline
def forget_if_full(recent: RecentAds) -> None:
    """Only between batches, since a batch's parts point into the memory."""
    state = recent.state[0]
    if state.is_full:
        for slot in range(len(recent.slots)):
            recent.slots[slot] = 0
        state.ads, state.used_bytes, state.is_full = 0, 0, False


@inline
def _find_ad(upcoming: Any, workspace: Workspace) -> None:
    """Find the ad that has this candidate's hash, and start to fetch it into the processor's cache."""
    recent = workspace.recent_ads
    start = LINE_BYTES * (recent.slots[np.uint64(_slot_of(upcoming.hash, recent))] & _LINE_MASK)
    upcoming.ad = start // _AD_BYTES
    size = _AD_BYTES + upcoming.end - upcoming.start + _MORE_BYTES * (1 + _needs_entries(workspace))
    for at in range(start, start + size if start else 0, LINE_BYTES):
        prefetch(recent.text, at)


@subroutine
def find_upcoming(text: Bytes, at: int, workspace: Workspace) -> int:
    """Fill `upcoming` from the first of a list of rows, for as many as are worth it. Returns their count."""
    recent, state, count = workspace.recent_ads, workspace.recent_ads.state[0], 0
    if state.tried >= _RUN:
        state.to_pass_over = _PASSED_OVER if state.found * _RUN < _LEAST_FOUND * state.tried else 0
        state.tried = state.found = 0
    while state.to_pass_over <= 0 and count < len(recent.upcoming) and is_opening(byte_at(text, at)):
        end = skip_brackets(text, at)
        if end == MALFORMED:
            break
        upcoming, count = recent.upcoming[np.uint64(count)], count + 1
        upcoming.start, upcoming.end, upcoming.hash = at, end, _hash(text, at, end)
        prefetch(recent.slots, 4 * (upcoming.hash & len(recent.slots) - 1))
        if count > _SLOTS_AHEAD:  # Reading the text between the fetches hides their waits.
            _find_ad(recent.upcoming[count - 1 - _SLOTS_AHEAD], workspace)
        at = next_item(text, end)
        if at == MALFORMED:
            break
    for index in range(max(count - _SLOTS_AHEAD, 0), count):
        _find_ad(recent.upcoming[index], workspace)
    state.tried += count
    return count


@inline
def _mark_of(ad: Any, workspace: Workspace) -> Any:
    return workspace.shapes[ad.shape >> np.uint64(32) & np.uint64(len(workspace.shapes) - 1)]


@inline
def _add_copy(index: int, mark: Any, workspace: Workspace) -> bool:
    """Add a part that has no entries, beside an earlier one of the same shape. Says whether it could."""
    cursor, earlier = workspace.cursor[0], workspace.parts[np.uint32(mark.part)]
    has_lost_fills = earlier.fill_slot != 0 and workspace.fills[earlier.fill_slot - 1].part != mark.filled_by
    if _needs_entries(workspace) or has_lost_fills or cursor.parts == len(workspace.parts):
        return False
    part = blank_part(workspace)
    part.fill_slot, part.sums_at, part.is_summed = earlier.fill_slot, _sums_at(index, workspace.recent_ads), True
    earlier.copies, cursor.parts = earlier.copies + 1, cursor.parts + 1
    workspace.part_starts[np.uint64(cursor.parts)] = cursor.entries
    return True


@inline
def _add_kept_entries(index: int, workspace: Workspace) -> bool:
    """Says whether it did. On a fault it adds none, since only reading the ad can say where that is."""
    cursor, ad, first = workspace.cursor[0], workspace.recent_ads.ads[index], _first_entry(index, workspace)
    for entry in range(first, first + ad.entry_count):
        kept = workspace.recent_ads.entries[np.uint32(entry)]
        field, flags = kept.field_and_flags >> _FLAG_BITS, kept.field_and_flags
        fault = add_row(workspace, field, kept.row, kept.x, flags & _OPENS_FIELD != 0, flags & _UNSEEN != 0)
        if fault != ReadFault.NONE:
            cursor.entries, cursor.serial = workspace.part_starts[cursor.parts], cursor.serial + 1
            return False
    cursor.known = ad.names_a_field
    return True


@inline
def _keep_text(text: Bytes, upcoming: Any, recent: RecentAds) -> int:
    """If it is worth keeping and fits, copy it before reading changes it. Returns its ad's index, or else 0."""
    state, place = recent.state[0], np.int64(upcoming.hash >> 8) & len(recent.seen_once) - 1
    is_again, recent.seen_once[place] = recent.seen_once[place] == np.int32(upcoming.hash), upcoming.hash
    if not is_again or upcoming.end - upcoming.start > _LONGEST_AD_BYTES:
        return 0
    index = int(state.used_bytes + LINE_BYTES) // _AD_BYTES
    end = _text_at(index) + upcoming.end - upcoming.start
    state.is_full |= 2 * state.ads >= len(recent.slots) or end > len(recent.text)
    if state.is_full:
        return 0
    copy_bytes(text, upcoming.start, upcoming.end, recent.text, _text_at(index))
    return index


@inline
def _reserve(upcoming: Any, index: int, names_a_field: bool, workspace: Workspace) -> None:
    """Give the part that has just ended a slot, and room for its entries and its sums."""
    recent, cursor, state = workspace.recent_ads, workspace.cursor[0], workspace.recent_ads.state[0]
    part, ad, slot = workspace.parts[cursor.parts - 1], recent.ads[index], _slot_of(upcoming.hash, recent)
    ad.text_length, ad.is_ready = upcoming.end - upcoming.start, False
    ad.entry_count = cursor.entries - workspace.part_starts[cursor.parts - 1] - part.fill_count
    ad.names_a_field, ad.ignores = names_a_field, cursor.ignored_hash != 0
    ad.shape = cursor.ignored_hash + np.uint64(2 * byte_at(recent.text, _text_at(index)) + names_a_field)
    state.used_bytes = _ENTRY_BYTES * (_first_entry(index, workspace) + ad.entry_count) - 1 & -LINE_BYTES
    state.is_full = state.used_bytes + LINE_BYTES > len(recent.text)
    if not state.is_full:
        state.ads += recent.slots[slot] == 0
        recent.slots[slot] = upcoming.hash & ~_LINE_MASK | _AD_BYTES * index // LINE_BYTES
        part.sums_at, part.new_ad = _sums_at(index, recent), index


@inline
def read_upcoming(text: WritableBytes, index: int, fill_missing: bool, workspace: Workspace) -> tuple[int, ReadFault]:
    """Add the part of an upcoming candidate. Returns its end."""
    recent = workspace.recent_ads
    upcoming = recent.upcoming[np.uint64(index)]
    ad, start, end = recent.ads[np.uint32(upcoming.ad)], upcoming.start, upcoming.end
    is_found = ad.is_ready and ad.text_length == end - start
    is_found = is_found and same_bytes(recent.text, _text_at(upcoming.ad), text, start, end - start)
    recent.state[0].found += is_found
    mark = _mark_of(ad, workspace)
    is_alike = is_found and mark.hash == ad.shape and mark.context == workspace.cursor[0].context
    if is_alike and _add_copy(upcoming.ad, mark, workspace):
        return end, ReadFault.NONE
    # Only reading an ad lists the names that it ignores.
    return _add_whole(text, upcoming, is_found, is_alike or (is_found and not ad.ignores), fill_missing, workspace)


@subroutine
def _add_whole(
    text: WritableBytes, upcoming: Any, is_found: bool, may_recall: bool, fill_missing: bool, workspace: Workspace
) -> tuple[int, ReadFault]:
    """Add a candidate's part with all its entries, which are recalled or else read."""
    recent, cursor = workspace.recent_ads, workspace.cursor[0]
    ad = recent.ads[upcoming.ad]
    new_ad, was_known = 0 if ad.is_ready else _keep_text(text, upcoming, recent), cursor.known
    cursor.known = False
    is_recalled = may_recall and _add_kept_entries(upcoming.ad, workspace)
    at, fault = (upcoming.end, ReadFault.NONE) if is_recalled else read_row(text, upcoming.start, workspace)
    names_a_field, cursor.known = cursor.known, cursor.known | was_known
    if fault == ReadFault.NONE:
        fault = end_part(workspace, fill_missing)
    if fault == ReadFault.NONE and is_found:
        part, mark = workspace.parts[cursor.parts - 1], _mark_of(ad, workspace)
        part.sums_at, part.is_summed = _sums_at(upcoming.ad, recent), True
        mark.hash, mark.context, mark.part = ad.shape, cursor.context, cursor.parts - 1
        mark.filled_by = workspace.fills[max(part.fill_slot - 1, 0)].part
    elif fault == ReadFault.NONE and new_ad:
        _reserve(upcoming, new_ad, names_a_field, workspace)
    return at, fault


@inline
def remember_ads(workspace: Workspace) -> None:
    """Once the family has scored the batch, and so has written the new ads' sums."""
    recent = workspace.recent_ads
    for index in range(workspace.cursor[0].parts):
        part = workspace.parts[index]
        if not part.new_ad:
            continue
        ad, fields = recent.ads[part.new_ad], np.uint64(0)  # The order of its fields does not matter.
        for offset in range(ad.entry_count):
            entry = workspace.entries[workspace.part_starts[index] + offset]
            kept = recent.entries[_first_entry(part.new_ad, workspace) + offset]
            flags = _OPENS_FIELD * entry.opens_field | _UNSEEN * entry.unseen
            kept.x, kept.row, kept.field_and_flags = entry.x, entry.row, entry.field << _FLAG_BITS | flags
            fields += hash_of(np.uint64(kept.field_and_flags) * _MIX_B, 0, 0)
        ad.shape, ad.is_ready = fields + _mix(ad.shape ^ _MIX_A, _MIX_B), True
