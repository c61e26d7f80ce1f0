"""An encoder's scratch arrays, which requests are read into, and the faults that reading can meet."""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.features.entries import ENTRY, FILL_SLOTS, PART, REQUEST, EntryArray, PartArray, RequestArray, record
from fmserve.features.limits import MAX_CANDIDATES, MAX_DEPTH, MAX_IGNORED, MAX_ROW_ENTRIES
from fmserve.features.recent_ads import RecentAds, new_recent_ads
from fmserve.features.text.values import SPARE
from fmserve.features.vocabulary import MISSING_ROW, Vocabulary
from fmserve.kernels.by_address import address_type
from fmserve.kernels.compiling import Ints, WritableBytes, WritableInts, array_type, read_only
from fmserve.kernels.hash_table import ABSENT

PENDING = -2
_MOST_RECENT = 1 << 14  # 256 KiB, which stays in a core's own cache.
ALL_CANDIDATES = -2  # In place of the candidate at fault.
MOST_KEYS_KEPT = 6000  # From one row to the next.


class ReadFault(IntEnum):
    NONE = 0
    NOT_A_ROW = 1
    NOT_A_LIST = 2
    NOT_A_PAIR = 3
    PATH_TOO_LONG = 4
    NOT_A_NUMBER = 5
    NOT_A_ROW_NUMBER = 6
    NOT_A_NAME = 7
    X_TOO_LARGE = 8
    EXPONENT_TOO_LARGE = 9
    TOO_DEEP = 10
    IN_BOTH = 11
    IN_CATALOG = 12
    NOTHING_KNOWN = 13
    TOO_MANY_CANDIDATES = 14
    ROW_TOO_LONG = 15
    OVER_CAPACITY = 16
    NOT_A_COLUMN = 17
    UNEQUAL_COLUMNS = 18
    NOT_JSON = 19
    SEVERAL_VALUES = 20


# A key of a row's JSON, under one parent key. It is looked up in the vocabulary only when it first comes.
KEY = record(
    word="u8",  # Of its own text, which has this `length` and is the end of its path.
    path_hash="u8",
    object="i8",  # The serial number of the last object that it was in. There it gave these `values`.
    first_value="i4",
    end_value="i4",
    length="i4",
    parent="i4",
    path_start="i4",
    path_end="i4",
    field="i4",
    slot="i4",
    items="i4",  # The length of a column.
    next="i4",  # The key that last came after it, if that was written without an escape.
)
# A string, number or boolean of one of the model's fields, with its span in the text, less its quotes. `next` is the
# index of its row's next value, and `candidate` counts only in columns.
VALUE = record(field="i4", start="i4", end="i4", next="i4", candidate="i4", is_number="?")
# Where to go on once a list or an object closes.
LEVEL = record(key="i8", object="i8")
# A member of a set that is emptied for each request. Every part gets a new serial number, so marks made with one never
# need clearing. `context` is that of `features`.
MARK = record(hash="u8", context="i8")
# A MARK that also says which part made it. In a mark of a shape, `filled_by` is the part whose fills that one used.
PART_MARK = record(hash="u8", context="i8", part="i4", filled_by="i4")
# A short category that was found lately: its text as a word, its field and length as a label, and its row.
RECENT_VALUE = record(word="u8", label="i4", row="i4")
# `bit` stands for it in `Cursor.given_bits`.
FIELD_STATE = record(given_in="i8", shared_in="i8", given_rows="i8", bit="i8", in_catalog="?")
CURSOR = record(
    entries="i8",  # Each of these eight says how much is in use of the workspace's array of that name.
    parts="i8",
    ignored="i8",
    listed="i8",
    keys="i8",
    paths="i8",
    values="i8",
    unshared_fields="i8",
    ignoring="i8",  # How many of the batch's requests are scored without some of their names.
    faults="i8",
    serial="i8",
    context="i8",
    objects="i8",  # The last serial number of an object.
    last_key="i8",
    row_keys="i8",  # How many keys the row has had, and how many of those the model lacks.
    ignored_keys="i8",
    ignored_hash="u8",  # Of all the names in the row that the model lacks.
    given_bits="i8",  # Which of the unshared fields the part gives.
    known="?",  # Whether the request has named anything that the model has.
    field="i4",  # These two place a fault.
    pair="i4",
)
PartMarks = Annotated[NDArray[np.void], array_type(PART_MARK, writable=True)]


class Workspace(NamedTuple):
    """Scratch space for one model and one thread. Each batch overwrites it, except for what was seen lately."""

    vocabulary: Vocabulary
    entries: EntryArray  # These four are arrays of `Entries`.
    part_starts: WritableInts
    requests: RequestArray
    parts: PartArray
    ignored: WritableBytes  # A piece for each request: its `Ignored`.
    listed: Annotated[NDArray[np.void], array_type(MARK, writable=True)]  # Those names.
    shapes: PartMarks  # Those of some recent ads in the request.
    fills: PartMarks  # The `given_bits` of the part that last wrote each fill slot.
    text: WritableBytes  # The working text, to which the JSON of a few requests at a time is copied.
    keys: Annotated[NDArray[np.void], array_type(KEY, writable=True)]  # Those seen lately. Key 0 stands for a row.
    key_slots: WritableInts  # A hash table of their indices.
    paths: WritableBytes
    values: Annotated[NDArray[np.void], array_type(VALUE, writable=True)]  # These four hold the object being read.
    levels: Annotated[NDArray[np.void], array_type(LEVEL, writable=True)]
    columns: WritableInts  # The key of each.
    first_values: WritableInts  # Of each candidate in those columns.
    fields: Annotated[NDArray[np.void], array_type(FIELD_STATE, writable=True)]
    cursor: Annotated[NDArray[np.void], array_type(CURSOR, writable=True)]
    recent_values: Annotated[NDArray[np.void], array_type(RECENT_VALUE, writable=True)]
    recent_ads: RecentAds
    pending: WritableInts  # The indices of the entries that are being looked up.
    filled_fields: Ints  # A row that lacks one of these gets that field's missing row.
    unshared_fields: WritableInts  # Those of them that `features` lacks.
    row_count: int  # The model's.
    numbered_fields: int  # If the model takes [field, row, x], how many fields it has. Otherwise 0.
    ad_width: int  # That of the family that will score the entries, or 0 for any other use of them.
    beside_ads: bool  # Whether the rest of each row comes from the catalog.


WORKSPACE_ADDRESS = address_type(Workspace)
WorkspaceAddress = Annotated[Workspace, WORKSPACE_ADDRESS]


class Capacity(NamedTuple):
    """How much a workspace can hold."""

    requests: int
    parts: int
    entries: int
    text_bytes: int
    recent_ad_bytes: int = 0


class BesideAds(NamedTuple):
    """How to encode rows of which a catalog's ad gives one part, and a request the rest."""

    refused_fields: ArrayLike = ()  # The catalog gives them, so `features` may not.
    unfilled_fields: ArrayLike = ()  # Their rows for missing values are added when the other part is encoded.


def new_workspace(
    vocabulary: Vocabulary,
    row_count: int,
    capacity: Capacity,
    numbered_fields: int = 0,
    beside_ads: BesideAds | None = None,
    ad_width: int = 0,
) -> Workspace:
    """Memory is only reserved here. It is used as far as batches fill it."""
    fields, is_filled = np.zeros(len(vocabulary.fields), FIELD_STATE), vocabulary.fields[:, MISSING_ROW] != ABSENT
    if beside_ads is not None:
        fields["in_catalog"][np.asarray(beside_ads.refused_fields, np.intp)] = True
        is_filled[np.asarray(beside_ads.unfilled_fields, np.intp)] = False
    most_keys = min(MOST_KEYS_KEPT + MAX_ROW_ENTRIES, capacity.text_bytes) + 1
    return Workspace(
        vocabulary=vocabulary,
        entries=np.empty(capacity.entries + 1, ENTRY),  # An entry is written before it is known to fit.
        part_starts=np.zeros(capacity.parts + 1, np.int32),
        requests=np.empty(capacity.requests, REQUEST),
        parts=np.empty(capacity.parts, PART),
        ignored=np.empty(capacity.text_bytes + capacity.requests + SPARE, np.uint8),
        listed=np.zeros(2 << MAX_IGNORED.bit_length(), MARK),
        shapes=np.zeros(256, PART_MARK),
        fills=np.zeros(FILL_SLOTS, PART_MARK),
        text=np.empty(capacity.text_bytes + 2 + SPARE, np.uint8),
        keys=np.empty(most_keys, KEY),
        key_slots=np.zeros(2 << most_keys.bit_length(), np.int32),
        paths=np.empty(capacity.text_bytes, np.uint8),
        values=np.empty(max(capacity.entries, MAX_ROW_ENTRIES + 1), VALUE),
        levels=np.empty(MAX_DEPTH + 1, LEVEL),
        columns=np.empty(MAX_ROW_ENTRIES, np.int32),
        first_values=np.empty(MAX_CANDIDATES, np.int32),
        fields=fields,
        cursor=np.zeros(1, CURSOR),
        recent_values=np.zeros(min(1 << (capacity.entries // 8).bit_length(), _MOST_RECENT), RECENT_VALUE),
        recent_ads=new_recent_ads(capacity.recent_ad_bytes),
        pending=np.empty(capacity.entries + 1, np.int32),
        filled_fields=read_only(np.flatnonzero(is_filled), np.int32),
        unshared_fields=np.empty(len(vocabulary.fields), np.int32),
        row_count=row_count,
        numbered_fields=numbered_fields,
        ad_width=ad_width,
        beside_ads=beside_ads is not None,
    )
