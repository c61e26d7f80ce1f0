"""What a hashed FM's margin differs by from a plain FM's.

A hasher sums the entries that land on one row, so they form no pair with each other. That leaves the linear term and
every other pair as they are, and so

    φ = the plain FM's φ − Σ (vᵢ·vᵢ) xᵢxⱼ        over the entries i < j that have the same row

Those are found with a small hash table of the context's entries and of one ad's.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import Entries, EntryArray, end_of_parts, record
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES
from fmserve.kernels.compiling import FloatMatrix, WritableDoubles, WritableLongs, array_type, inline, kernel

# A slot is in use while its `mark` is at least that of the part being read. Marks only rise, so none is ever cleared,
# and a context's is above those of all its ads.
_SLOT = record(mark="i8", x="f8", row="i8")
_MOST_SLOTS = 2 << MAX_ROW_ENTRIES.bit_length()
_SLOTS_AN_ENTRY = 32  # So that a search nearly always ends at its first slot.


class RowTable(NamedTuple):
    V: FloatMatrix
    slots: Annotated[NDArray[np.void], array_type(_SLOT, writable=True)]
    context_mark: WritableLongs  # One number: the latest.


def new_row_table(V: NDArray[np.float32]) -> RowTable:
    return RowTable(V, np.zeros(_MOST_SLOTS, _SLOT), np.zeros(1, np.int64))


@inline
def slot_count_for(entries: int) -> int:
    """How much of the table to use, so that few entries stay in the processor's cache."""
    count = _SLOTS_AN_ENTRY
    while count < min(_SLOTS_AN_ENTRY * entries, _MOST_SLOTS):
        count *= 2
    return count


@inline
def find_row(table: RowTable, slot_count: int, mark: int, row: int) -> tuple[float, int]:
    """(v·v) times the sum of the xs that the table has for this row, and the free slot where the search ended."""
    slot, total = row * 0x9E3779B1 >> 16 & slot_count - 1, 0.0
    while table.slots[np.uint32(slot)].mark >= mark:
        if table.slots[slot].row == row:
            for factor in range(table.V.shape[1]):
                total += table.slots[slot].x * table.V[row, factor] * table.V[row, factor]
        slot = slot + 1 & slot_count - 1
    return total, slot


@inline
def enter_part(table: RowTable, slot_count: int, mark: int, items: EntryArray) -> float:
    """Enter its entries. Returns the pairs that they form with those of the same row, in it or in the context."""
    excess = 0.0
    for i in range(len(items)):
        row, x = items[i].row + 0, items[i].x
        if row >= 0:
            collided, place = find_row(table, slot_count, mark, row)
            slot = table.slots[np.uint32(place)]
            slot.mark, slot.row, slot.x, excess = mark, row, x, excess + collided * x
    return excess


@inline
def begin_context(table: RowTable) -> int:
    """Empty the table. Returns the context's mark, below which there is room for those of its candidates."""
    table.context_mark[0] += MAX_CANDIDATES + 1
    return int(table.context_mark[0])


@kernel
def subtract_collisions(table: RowTable, entries: Entries, requests: int, margins: WritableDoubles) -> None:
    """From the margins that the plain FM gave these requests."""
    starts, items, done = entries.part_starts, entries.items, 0
    for request in range(requests):
        first, end, longest = entries.requests[request].first_part, end_of_parts(entries, request), 0
        if first == end:
            continue
        for part in range(first + 1, end):
            longest = max(longest, starts[part + 1] - starts[part])
        slot_count, mark = slot_count_for(starts[first + 1] - starts[first] + longest), begin_context(table)
        shared = enter_part(table, slot_count, mark, items[starts[first] : starts[first + 1]])
        for part in range(first + 1, end):
            margins[done] -= shared + enter_part(
                table, slot_count, mark - end + part, items[starts[part] : starts[part + 1]]
            )
            done += 1
