"""An encoder's scratch arrays, which requests are read into, and the faults that reading can meet."""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.entries import ENTRY, REQUEST, EntryArray, RequestArray, record
from fmserve.features.limits import MAX_ROW_ENTRIES
from fmserve.features.vocabulary import MISSING_ROW, Vocabulary
from fmserve.kernels.compiling import Ints, WritableBytes, WritableInts, WritableWords, array_type, read_only
from fmserve.kernels.hash_table import ABSENT

# Ends each piece of JSON in a batch's text. Valid JSON never holds it, before its escapes are undone or after.
END_OF_PIECE = 0xFF
# Starts a row number among the ignored names, each of which ends with END_OF_PIECE. UTF-8 never holds it either.
ROW_NUMBER_MARK = 0xFE
PENDING = -2


class Fault(IntEnum):
    NONE = 0
    NOT_A_ROW = 1
    NOT_A_LIST = 2
    NOT_A_PAIR = 3
    NOT_A_CATEGORY = 4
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


# One key of a JSON object, with the span of its value.
MEMBER = record(field="i4", start="i4", end="i4")
# Where a value stands in the text, less its quotes.
SPAN = record(start="i4", end="i4")
# Every part gets a new serial number, so marks made with one never need clearing.
FIELD_STATE = record(given_in="i8", shared_in="i8", member_in="i8", given_rows="i8", member="i4", in_catalog="?")
CURSOR = record(
    values="i8", entries="i8", parts="i8", ignored="i8", serial="i8", context="i8", known="?", field="i4", pair="i4"
)


class Workspace(NamedTuple):
    """Scratch space for one model and one thread. It is overwritten by each batch."""

    entries: EntryArray  # These three are the arrays of `Entries`.
    part_starts: WritableInts
    requests: RequestArray
    ignored: WritableBytes
    recently_ignored: WritableWords
    members: Annotated[NDArray[np.void], array_type(MEMBER, writable=True)]
    spans: Annotated[NDArray[np.void], array_type(SPAN, writable=True)]  # Of the last object's `cursor.values` entries.
    fields: Annotated[NDArray[np.void], array_type(FIELD_STATE, writable=True)]
    cursor: Annotated[NDArray[np.void], array_type(CURSOR, writable=True)]
    filled_fields: Ints  # A row that lacks one of these gets that field's missing row.
    row_count: int  # The model's.
    beside_ads: bool  # Whether the rest of each row comes from the catalog.


class Capacity(NamedTuple):
    """How much a workspace can hold."""

    requests: int
    parts: int
    entries: int
    text_bytes: int


def new_workspace(vocabulary: Vocabulary, row_count: int, capacity: Capacity) -> Workspace:
    """Memory is only reserved here. It is used as far as batches fill it."""
    return Workspace(
        entries=np.empty(capacity.entries + 1, ENTRY),  # An entry is written before it is known to fit.
        part_starts=np.zeros(capacity.parts + 1, np.int32),
        requests=np.empty(capacity.requests, REQUEST),
        ignored=np.empty(capacity.text_bytes, np.uint8),
        recently_ignored=np.zeros(256, np.uint64),
        members=np.empty(MAX_ROW_ENTRIES, MEMBER),
        spans=np.empty(MAX_ROW_ENTRIES, SPAN),
        fields=np.zeros(len(vocabulary.fields), FIELD_STATE),
        cursor=np.zeros(1, CURSOR),
        filled_fields=read_only(np.flatnonzero(vocabulary.fields[:, MISSING_ROW] != ABSENT), np.int32),
        row_count=row_count,
        beside_ads=False,
    )
