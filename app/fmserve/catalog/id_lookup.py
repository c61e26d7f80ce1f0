"""From the ids or the values in a JSON list to their numbers, without a Python object for any."""

from fmserve.features.json.tokens import (
    CLOSE_LIST,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    next_item,
    read_value,
    skip_space,
    starts_number,
)
from fmserve.features.limits import MAX_CANDIDATES
from fmserve.features.text.json_strings import QUOTE
from fmserve.features.text.pieces import END_OF_PIECE
from fmserve.features.text.values import SPARE, category_of_number, category_of_text
from fmserve.kernels.compiling import Bytes, Longs, WritableBytes, WritableInts, inline, kernel
from fmserve.kernels.hash_table import ABSENT, HashTable, find, find_in, prefetch_bucket, word_of
from fmserve.kernels.intrinsics import byte_at

NO_VALUE = -2  # In place of the number of null or "".
# In place of a list's count of ids. Any lower count is BAD_ID minus the index of the id at fault.
NOT_A_LIST, TOO_MANY, BAD_ID = -1, -2, -3


@inline
def _find_items(
    text: WritableBytes, at: int, table: HashTable, group: int, are_ids: bool, found: WritableInts, ends: WritableInts
) -> tuple[int, int]:
    """Returns how many were found and where the list goes on. Each waits in `found` and `ends` for its bucket."""
    count = 0
    while count < len(found):
        opening = byte_at(text, at)
        is_number = starts_number(opening)
        if opening != QUOTE and not is_number and (are_ids or opening in (CLOSE_LIST, OPEN_LIST, OPEN_OBJECT)):
            break
        end, after = read_value(text, at)
        start = end if opening == NULL else at + (opening == QUOTE)
        start, end = category_of_number(text, start, end) if is_number else category_of_text(text, start, end)
        if start < 0:
            break
        prefetch_bucket(table, word_of(text, start, end - start), end - start, group)
        if start == end:
            start, end = ABSENT if are_ids else NO_VALUE, ABSENT
        elif start >= len(text) - SPARE:  # The next number may overwrite this one.
            start, end = find(table, text, start, end - start, group), ABSENT
        found[count], ends[count] = start, end
        count, at = count + 1, next_item(text, after)
    for item in range(count):
        if ends[item] != ABSENT:
            start, length = found[item], ends[item] - found[item]
            word = word_of(text, start, length)
            found[item] = find_in(table, prefetch_bucket(table, word, length, group), word, text, start, length, group)
    return count, at


@kernel
def find_items(
    text: WritableBytes, at: int, table: HashTable, group: int, are_ids: bool, found: WritableInts, ends: WritableInts
) -> tuple[int, int]:
    """Look up a list's items from `at`, until it ends, `found` is full, or one cannot be an id or a value.

    Returns their count, and the place of the item or the bracket at which it stopped. `ends` is scratch.
    """
    return _find_items(text, skip_space(text, at), table, group, are_ids, found, ends)


@kernel
def find_ads(
    text: WritableBytes, lengths: WritableInts, most_ads: int, index: HashTable, ads: WritableInts, ends: WritableInts
) -> int:
    """Look up lists of ids, one to a piece, until they make `most_ads`. Returns how many lists it took.

    Each one's length is replaced by its count, and its ads are appended.
    """
    at, first, taken = 0, 0, 0
    while taken < len(lengths) and first < most_ads:
        count = 0 if byte_at(text, at) == END_OF_PIECE else NOT_A_LIST
        if byte_at(text, at) == OPEN_LIST:
            found = ads[first : first + MAX_CANDIDATES]
            count, stop = _find_items(text, skip_space(text, at + 1), index, 0, True, found, ends)
            if byte_at(text, stop) != CLOSE_LIST:
                count = TOO_MANY if count == MAX_CANDIDATES else BAD_ID - count
        at, first = at + lengths[taken] + 1, first + max(count, 0)
        lengths[taken] = count
        taken += 1
    return taken


@kernel
def find_texts(text: Bytes, offsets: Longs, index: HashTable, ads: WritableInts) -> None:
    """Look up ids that are spelt as their categories, in a working text."""
    for item in range(len(ads)):
        ads[item] = find(index, text, offsets[item], offsets[item + 1] - offsets[item], 0)
