"""An encoder's scratch arrays, which requests are read into, and the faults that reading can meet."""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.features.entries import ENTRY, REQUEST, EntryArray, RequestArray, record
from fmserve.features.limits import MAX_DEPTH, MAX_IGNORED, MAX_PATH_BYTES, MAX_ROW_ENTRIES
from fmserve.features.vocabulary import MISSING_ROW, Vocabulary
from fmserve.kernels.compiling import Ints, WritableBytes, WritableInts, array_type, read_only
from fmserve.kernels.hash_table import ABSENT

# Ends each piece of JSON in a batch's text. Valid JSON never holds it, before its escapes are undone or after.
END_OF_PIECE = 0xFF
# Starts a row number among the ignored names, each of which ends with END_OF_PIECE. UTF-8 never holds it either.
ROW_NUMBER_MARK = 0xFE
PENDING = -2
_MOST_RECENT = 1 << 14  # 256 KiB, which stays in a core's own cache.
ALL_CANDIDATES = -2  # In place of the candidate at fault.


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


# A key in a row's JSON. `object` is the index of the first key beside it, and `parent` that of the key above it.
KEY = record(
    start="i4",
    end="i4",
    object="i4",
    parent="i4",
    slot="i4",
    field="i4",
    path_length="i4",
    first_value="i4",
    candidates="i4",  # The length of a column.
    listed="?",
)
# A string, number or boolean of one of the model's fields, with its span in the text, less its quotes. `candidate`
# counts only in columns, and the last two only in a pattern.
VALUE = record(field="i4", start="i4", end="i4", candidate="i4", is_number="?", is_category_text="?", opens_field="?")
# The values of one column that are yet to be added.
COLUMN = record(next="i4", end="i4")
# Where to go on once a list or an object closes.
LEVEL = record(key="i4", object="i4")
# Every part gets a new serial number, so marks made with one never need clearing. `context` is that of `features`.
LISTED = record(hash="u8", context="i8")
# A short category that was found lately: its text as a word, its field and length as a label, and its row.
RECENT = record(word="u8", label="i4", row="i4")
FIELD_STATE = record(given_in="i8", shared_in="i8", given_rows="i8", in_catalog="?")
CURSOR = record(
    entries="i8",  # Each of these seven says how much is in use of the workspace's array of that name.
    parts="i8",
    ignored="i8",
    listed="i8",
    keys="i8",
    values="i8",
    unshared_fields="i8",
    serial="i8",
    context="i8",
    known="?",  # Whether the request has named anything that the model has.
    field="i4",  # These two place a fault.
    pair="i4",
)


class Workspace(NamedTuple):
    """Scratch space for one model and one thread. It is overwritten by each batch."""

    entries: EntryArray  # These three are the arrays of `Entries`.
    part_starts: WritableInts
    requests: RequestArray
    ignored: WritableBytes
    listed: Annotated[NDArray[np.void], array_type(LISTED, writable=True)]  # A hash set of the ignored names.
    keys: Annotated[NDArray[np.void], array_type(KEY, writable=True)]  # These six hold the JSON object being read.
    key_slots: WritableInts  # A hash table of the indices of `keys`.
    values: Annotated[NDArray[np.void], array_type(VALUE, writable=True)]
    levels: Annotated[NDArray[np.void], array_type(LEVEL, writable=True)]
    path: WritableBytes
    columns: Annotated[NDArray[np.void], array_type(COLUMN, writable=True)]
    fields: Annotated[NDArray[np.void], array_type(FIELD_STATE, writable=True)]
    cursor: Annotated[NDArray[np.void], array_type(CURSOR, writable=True)]
    recent: Annotated[NDArray[np.void], array_type(RECENT, writable=True)]  # It outlasts the batch.
    pending: WritableInts  # The indices of the entries that are being looked up.
    filled_fields: Ints  # A row that lacks one of these gets that field's missing row.
    unshared_fields: WritableInts  # Those of them that `features` lacks.
    row_count: int  # The model's.
    numbered_fields: int  # If the model takes [field, row, x], how many fields it has. Otherwise 0.
    beside_ads: bool  # Whether the rest of each row comes from the catalog.


class Capacity(NamedTuple):
    """How much a workspace can hold."""

    requests: int
    parts: int
    entries: int
    text_bytes: int


class BesideAds(NamedTuple):
    """How to encode rows of which a catalog's ad gives one part, and a request the rest."""

    refused_fields: ArrayLike = ()  # The catalog gives them, so `features` may not.
    unfilled_fields: ArrayLike = ()  # Their rows for missing values are added when the other part is encoded.


def new_workspace(
    vocabulary: Vocabulary, row_count: int, capacity: Capacity, numbered_fields: int, beside_ads: BesideAds | None
) -> Workspace:
    """Memory is only reserved here. It is used as far as batches fill it."""
    fields, is_filled = np.zeros(len(vocabulary.fields), FIELD_STATE), vocabulary.fields[:, MISSING_ROW] != ABSENT
    if beside_ads is not None:
        fields["in_catalog"][np.asarray(beside_ads.refused_fields, np.intp)] = True
        is_filled[np.asarray(beside_ads.unfilled_fields, np.intp)] = False
    return Workspace(
        entries=np.empty(capacity.entries + 1, ENTRY),  # An entry is written before it is known to fit.
        part_starts=np.zeros(capacity.parts + 1, np.int32),
        requests=np.empty(capacity.requests, REQUEST),
        ignored=np.empty(capacity.text_bytes, np.uint8),
        listed=np.zeros(2 << MAX_IGNORED.bit_length(), LISTED),
        keys=np.empty(MAX_ROW_ENTRIES, KEY),
        key_slots=np.empty(1 << MAX_ROW_ENTRIES.bit_length(), np.int32),
        values=np.empty(max(capacity.entries, MAX_ROW_ENTRIES), VALUE),
        levels=np.empty(MAX_DEPTH + 2, LEVEL),  # A column's list is no part of its values.
        path=np.empty(MAX_PATH_BYTES + 8, np.uint8),
        columns=np.empty(MAX_ROW_ENTRIES, COLUMN),
        fields=fields,
        cursor=np.zeros(1, CURSOR),
        recent=np.zeros(min(1 << (capacity.entries // 8).bit_length(), _MOST_RECENT), RECENT),
        pending=np.empty(capacity.entries + 1, np.int32),
        filled_fields=read_only(np.flatnonzero(is_filled), np.int32),
        unshared_fields=np.empty(len(vocabulary.fields), np.int32),
        row_count=row_count,
        numbered_fields=numbered_fields,
        beside_ads=beside_ads is not None,
    )
