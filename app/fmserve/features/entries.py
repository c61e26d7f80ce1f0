"""Entries: what every encoder writes and every family of models reads.

A request becomes *parts*: its `features`, then each candidate (or one empty stand-in when it has none). A part is a
run of entries, each a row of the model's weights and an x. A request with a fault has no part and no rows.

A candidate's part has its own entries, and then its *fills*: the rows for the fields that its whole row lacks.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.by_address import address_type, by_address
from fmserve.kernels.compiling import WritableDoubles, WritableInts, array_type, inline


def record(**members: str) -> np.dtype[np.void]:
    return np.dtype(list(members.items()), align=True)


# A family reads `row`, `x` and `field`. `row` is ABSENT for an entry that has no weights, and `field` for one that has
# no field. `opens_field` marks the first value that a part gives for a field. The rest is for the lookup.
ENTRY = record(
    x="f8", word="u8", bucket="i8", row="i4", field="i4", start="i4", length="i4", opens_field="?", unseen="?"
)
# `rows` is how many scores it gets. The last three place a fault, and are ABSENT where they do not apply.
REQUEST = record(first_part="i4", rows="i4", fault="i4", candidate="i4", field="i4", pair="i4")
# What spares work for a family that has an `ad_width`. Any other family need only score each part's entries.
PART = record(
    fill_count="i4",  # Its last entries are this many fills.
    # 0 if it lacks no field. Otherwise the place, up to FILL_SLOTS, where the family keeps the context joined with
    # these fills. A part that has a slot and no fills of its own has those of the last part that had that slot.
    fill_slot="i4",
    sums_at="i4",  # 0, or where in `ad_sums` the sums of its own entries are kept from one batch to another.
    is_summed="?",  # Whether they are there already. If not, the family writes them there.
    # The last two are the encoder's. A part that `is_summed` may leave its own entries out, unless they are hashed. An
    # earlier part with the same fields then counts for it.
    copies="i4",
    new_ad="i4",
)
FILL_SLOTS = 64

EntryArray = Annotated[NDArray[np.void], array_type(ENTRY, writable=True)]
PartArray = Annotated[NDArray[np.void], array_type(PART, writable=True)]
RequestArray = Annotated[NDArray[np.void], array_type(REQUEST, writable=True)]


class EntryArrays(NamedTuple):
    """One batch. The arrays are the encoder's, which overwrites them with the next."""

    items: EntryArray
    part_starts: WritableInts  # Part p is items[part_starts[p]:part_starts[p + 1]].
    requests: RequestArray
    parts: PartArray
    ad_sums: WritableDoubles


_ADDRESS = address_type(EntryArrays)
Entries = Annotated[EntryArrays, _ADDRESS]


def new_entries(
    items: EntryArray, part_starts: WritableInts, requests: RequestArray, parts: PartArray, ad_sums: WritableDoubles
) -> Entries:
    return by_address(EntryArrays(items, part_starts, requests, parts, ad_sums), _ADDRESS)


@inline
def end_of_parts(entries: Entries, request: int) -> int:
    """The part after the last one that the request's scores need."""
    first_part, rows = entries.requests[request].first_part, entries.requests[request].rows
    return int(first_part + rows + (rows > 0))
