"""A candidate that was seen lately is not read again, and its family does not sum it again.

It is known by its JSON, which is compared in full, so it gets the very same score. When the memory is full, all of it
is forgotten. While few candidates recur, most requests are not searched for them.
"""

from typing import Any

import numpy as np

from fmserve.features.entry_writer import add_row
from fmserve.features.json.rows import read_row
from fmserve.features.json.tokens import is_opening, next_item, skip_brackets
from fmserve.features.recent_ads import KEPT_ENTRY, RECENT_AD, RecentAds
from fmserve.features.request_parts import end_part
from fmserve.features.text.json_strings import MALFORMED
from fmserve.features.workspace import ReadFault, Workspace
from fmserve.kernels.compiling import Bytes, WritableBytes, inline, subroutine
from fmserve.kernels.hash_table import ABSENT, copy_text, same_text
from fmserve.kernels.intrinsics import byte_at, high_product, prefetch, word_at

_LONGEST_AD_BYTES = 8 << 10
_ADS_AHEAD = 6
_LINE_BYTES, _SLOT_BYTES, _ENTRY_BYTES = 64, RECENT_AD.itemsize, KEPT_ENTRY.itemsize
_OPENS_FIELD, _UNSEEN, _FLAG_BITS = 1, 2, 2
# After a run of candidates of which too few were found, several times as many are passed over.
_RUN, _LEAST_FOUND, _PASSED_OVER = 1000, 200, 10_000
_MIX_A, _MIX_B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


@inline
def _hash(text: Bytes, start: int, end: int) -> np.uint32:
    state, at = np.uint64(0), start
    while at < end:
        one = word_at(text, max(min(at, end - 16), start)) ^ _MIX_A
        other = word_at(text, max(min(at + 8, end - 8), start)) ^ _MIX_B * np.uint64(end - at)
        state, at = state + (one * other ^ high_product(one, other)), at + 16
    return np.uint32(state >> np.uint64(32))


@inline
def _slot_of(hashed: int, recent: RecentAds) -> int:
    slot = np.int64(hashed) & len(recent.slots) - 1
    while recent.slots[slot].text_length and recent.slots[slot].hash != hashed:
        slot = slot + 1 & len(recent.slots) - 1
    return slot  # type: ignore[return-value]


@inline
def _entries_at(ad: Any) -> int:
    """In bytes. Its text is followed by room for `copy_text`."""
    return int(ad.text_at + ad.text_length + 7 + _ENTRY_BYTES) & -_ENTRY_BYTES


@inline
def _prefetch_ad(recent: RecentAds, index: int) -> None:
    ad = recent.slots[recent.upcoming[index].slot]
    for at in range(ad.text_at, _entries_at(ad) + _ENTRY_BYTES * ad.entry_count if ad.is_ready else 0, _LINE_BYTES):
        prefetch(recent.text, at)


@inline
def forget_if_full(recent: RecentAds) -> None:
    """Only between batches, since a batch's parts point into the memory."""
    state = recent.state[0]
    if state.is_full:
        for slot in range(len(recent.slots)):
            recent.slots[slot].text_length, recent.slots[slot].is_ready = 0, False
        state.ads, state.used_bytes, state.is_full = 0, 0, False


@subroutine
def find_upcoming(text: Bytes, at: int, recent: RecentAds) -> int:
    """Fill `recent.upcoming` from the first of a list of rows, for as many as are worth it. Returns their count."""
    state, count = recent.state[0], 0
    if state.tried >= _RUN:
        state.to_pass_over = _PASSED_OVER if state.found * _RUN < _LEAST_FOUND * state.tried else 0
        state.tried = state.found = 0
    while state.to_pass_over <= 0 and count < len(recent.upcoming) and is_opening(byte_at(text, at)):
        end = skip_brackets(text, at)
        if end == MALFORMED:
            break
        upcoming, count = recent.upcoming[count], count + 1
        upcoming.start, upcoming.end, upcoming.hash = at, end, _hash(text, at, end)
        prefetch(recent.slots, _SLOT_BYTES * (upcoming.hash & len(recent.slots) - 1))
        at = next_item(text, end)
        if at == MALFORMED:
            break
    for index in range(count):
        recent.upcoming[index].slot = _slot_of(recent.upcoming[index].hash, recent)
        if index < _ADS_AHEAD:
            _prefetch_ad(recent, index)
    state.tried += count
    return count


@inline
def _are_listed(ignored_hash: np.uint64, workspace: Workspace) -> bool:
    """Whether an earlier candidate of this request had just these ignored names. If not, this one must be read."""
    mark = workspace.listed_rows[np.int64(ignored_hash >> np.uint64(32)) & len(workspace.listed_rows) - 1]
    was_marked = bool(mark.context == workspace.cursor[0].context and mark.hash == ignored_hash)
    mark.context, mark.hash = workspace.cursor[0].context, ignored_hash
    return was_marked


@inline
def _add_kept_entries(ad: Any, workspace: Workspace) -> bool:
    """Says whether it did. On a fault it adds none, since only reading the ad can say where that is."""
    cursor, first = workspace.cursor[0], _entries_at(ad) // _ENTRY_BYTES
    for index in range(first, first + ad.entry_count):
        kept = workspace.recent_ads.entries[np.uint32(index)]
        field, flags = kept.field_and_flags >> _FLAG_BITS, kept.field_and_flags
        fault = add_row(workspace, field, kept.row, kept.x, flags & _OPENS_FIELD != 0, flags & _UNSEEN != 0)
        if fault != ReadFault.NONE:
            cursor.entries, cursor.serial = workspace.part_starts[cursor.parts], cursor.serial + 1
            return False
    cursor.known = ad.names_a_field
    return True


@inline
def _keep_text(text: Bytes, upcoming: Any, recent: RecentAds) -> int:
    """If it is worth keeping and fits, copy it before reading changes it. Returns where to, or else 0."""
    state, place = recent.state[0], np.int64(upcoming.hash >> 8) & len(recent.seen_once) - 1
    is_again, recent.seen_once[place] = recent.seen_once[place] == np.int32(upcoming.hash), upcoming.hash
    if not is_again or upcoming.end - upcoming.start > _LONGEST_AD_BYTES:
        return 0
    at = int(state.used_bytes + _LINE_BYTES)
    state.is_full |= 2 * state.ads >= len(recent.slots) or at + upcoming.end - upcoming.start + 8 > len(recent.text)
    if state.is_full:
        return 0
    copy_text(text, upcoming.start, upcoming.end, recent.text, at)
    return at


@inline
def _reserve(upcoming: Any, text_at: int, names_a_field: bool, workspace: Workspace) -> None:
    """Give the part that has just ended a slot, and room for its entries and its sums."""
    recent, cursor, state = workspace.recent_ads, workspace.cursor[0], workspace.recent_ads.state[0]
    part, slot = workspace.parts[cursor.parts - 1], _slot_of(upcoming.hash, recent)
    ad = recent.slots[slot]
    state.ads += ad.text_length == 0
    ad.hash, ad.text_at, ad.text_length, ad.is_ready = upcoming.hash, text_at, upcoming.end - upcoming.start, False
    ad.entry_count = cursor.entries - workspace.part_starts[cursor.parts - 1] - part.fill_count
    sums_at = _entries_at(ad) + _ENTRY_BYTES * ad.entry_count + _LINE_BYTES - 1 & -_LINE_BYTES
    ad.sums_at, ad.ignored_hash, ad.names_a_field = sums_at // 8, cursor.ignored_hash, names_a_field
    state.used_bytes = sums_at + 8 * workspace.ad_width - 1 & -_LINE_BYTES
    state.is_full = state.used_bytes + _LINE_BYTES > len(recent.text)
    if not state.is_full:
        part.sums_at, part.recent_slot = ad.sums_at, slot


@subroutine
def read_upcoming(
    text: WritableBytes, index: int, count: int, fill_missing: bool, workspace: Workspace
) -> tuple[int, ReadFault]:
    """Add the part of one of `count` upcoming candidates. Returns its end."""
    recent, cursor = workspace.recent_ads, workspace.cursor[0]
    upcoming = recent.upcoming[index]
    ad, start, end = recent.slots[upcoming.slot], upcoming.start, upcoming.end
    if index + _ADS_AHEAD < count:
        _prefetch_ad(recent, index + _ADS_AHEAD)
    is_found = (
        ad.is_ready and ad.text_length == end - start and same_text(recent.text, ad.text_at, text, start, end - start)
    )
    recent.state[0].found += is_found
    is_recalled = is_found and (ad.ignored_hash == 0 or _are_listed(ad.ignored_hash, workspace))
    text_at, was_known = 0 if ad.is_ready else _keep_text(text, upcoming, recent), cursor.known
    cursor.known = False
    is_recalled = is_recalled and _add_kept_entries(ad, workspace)
    at, fault = (end, ReadFault.NONE) if is_recalled else read_row(text, start, workspace)
    names_a_field, cursor.known = cursor.known, cursor.known | was_known
    if fault == ReadFault.NONE:
        fault = end_part(workspace, fill_missing)
    if fault == ReadFault.NONE and is_found:
        workspace.parts[cursor.parts - 1].sums_at, workspace.parts[cursor.parts - 1].is_summed = ad.sums_at, True
    elif fault == ReadFault.NONE and text_at:
        _reserve(upcoming, text_at, names_a_field, workspace)
    return at, fault


@inline
def remember_ads(workspace: Workspace) -> None:
    """Once the family has scored the batch, and so has written the new ads' sums."""
    recent = workspace.recent_ads
    for index in range(workspace.cursor[0].parts):
        part = workspace.parts[index]
        if part.recent_slot == ABSENT or recent.slots[part.recent_slot].sums_at != part.sums_at:  # It came again.
            continue
        ad = recent.slots[part.recent_slot]
        for offset in range(ad.entry_count):
            entry = workspace.entries[workspace.part_starts[index] + offset]
            kept = recent.entries[_entries_at(ad) // _ENTRY_BYTES + offset]
            flags = _OPENS_FIELD * entry.opens_field | _UNSEEN * entry.unseen
            kept.x, kept.row, kept.field_and_flags = entry.x, entry.row, entry.field << _FLAG_BITS | flags
        ad.is_ready = True
