"""The encoder for rows that come as columns of texts, or of lists of texts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import RequestError, TooLargeError
from fmserve.features.columns.cells import CELL, MEMBER, NUMERAL, TEXT, Cells, encode_cells, fill_cells, look_up_cells
from fmserve.features.encoder import Encoded, Encoder
from fmserve.features.entries import ENTRY
from fmserve.features.lookups import LOOKUPS_AT_ONCE
from fmserve.features.text.json_strings import MOST_ESCAPED_BYTES
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import SPARE
from fmserve.features.vocabulary import MAX_ROWS, Vocabulary
from fmserve.features.workspace import Capacity
from fmserve.kernels.compiling import read_only
from fmserve.kernels.hash_table import ABSENT

_MAX_TEXT_BYTES = (1 << 31) - 1 - SPARE  # A span is two int32.


class Lists(NamedTuple):
    """Row i has the values from `starts[i]` to `starts[i + 1]`."""

    values: Texts
    starts: NDArray[np.int64]


class Coded(NamedTuple):
    """Row i has `values[codes[i]]`. Each value is looked up once, however many rows have it.

    It is not for a field with a separator, whose pieces `capacity_for_cells` reckons from the length of the text.
    """

    values: Texts
    codes: NDArray[np.int32]


EncoderColumn = Texts | Lists | Coded  # The empty text is missing.


class ColumnEncoder(Encoder[Sequence[Cells]]):
    def encode(self, requests: Sequence[Cells], most_rows: int) -> Encoded:
        taken, rows = 0, 0
        while taken < min(len(requests), len(self.workspace.requests)) and rows < most_rows:
            rows += encode_cells(requests[taken], taken, self.workspace_address)
            taken += 1
        return self._encoded(taken)


def capacity_for_cells(cells: Cells, most_rows: int, vocabulary: Vocabulary) -> Capacity:
    """Capacity for any `most_rows` of these rows, as one request."""
    pieces = len(cells.text) if vocabulary.has_separator_column else 0  # Between separators.
    entries = len(cells.items) + pieces + most_rows * len(vocabulary.fields)
    # Every pair may be listed as ignored, and a row number such as 1e19 grows when it is spelt out.
    ignored = 0 if cells.has_fields else len(cells.text) + 24 * len(cells.items)
    return Capacity(requests=1, parts=most_rows + 1, entries=entries, text_bytes=MOST_ESCAPED_BYTES * ignored)


def cells_of_columns(vocabulary: Vocabulary, count: int, columns: Mapping[int, EncoderColumn]) -> Cells:
    """`count` rows, from a column for each of some fields."""
    values = [column if isinstance(column, Texts) else column.values for column in columns.values()]
    text, items = _joined_text(values), np.empty(sum(texts.count for texts in values), CELL)
    starts, scratch = np.zeros((len(columns), count + 1), np.int32), np.empty(LOOKUPS_AT_ONCE, ENTRY)
    used, text_bytes = 0, 0
    for (field, column), texts, own_starts in zip(columns.items(), values, starts, strict=True):
        own, row_starts = items[used : used + texts.count], _row_starts(column, count, vocabulary.field_name(field))
        np.add(row_starts, used, out=own_starts[: len(row_starts)])
        text_bytes = fill_cells(own, texts.offsets, text_bytes, field, MEMBER if isinstance(column, Lists) else TEXT)
        if isinstance(column, Coded):
            look_up_cells(text, own, vocabulary, scratch)
        used += len(own)
    is_coded = np.array([isinstance(column, Coded) for column in columns.values()])
    return Cells(text, items, read_only(starts, np.int32), read_only(is_coded, np.uint8), True, 0, count)


def cells_of_pairs(
    vocabulary: Vocabulary,
    features: Texts,
    x: NDArray[np.float64],
    starts: NDArray[np.int64],
    fields: NDArray[np.integer] | None = None,
) -> Cells:
    """Rows of pairs, laid out as `Lists`. For a model without a vocabulary, each feature must be digits.

    With `fields`, they are a field-aware model's triples.
    """
    text, items, count = _joined_text([features]), np.empty(features.count, CELL), len(starts) - 1
    fill_cells(items, features.offsets, 0, ABSENT, TEXT if len(vocabulary.fields) else NUMERAL)
    items["x"] = x
    if fields is not None:
        items["field"] = np.minimum(fields.astype(np.int64), MAX_ROWS)
    row_starts = read_only(_row_starts(Lists(features, starts), count, "pairs")[None], np.int32)
    return Cells(text, items, row_starts, read_only(np.zeros(1), np.uint8), False, 0, count)


def _joined_text(values: Sequence[Texts]) -> NDArray[np.uint8]:
    pieces = [texts.data[texts.offsets[0] : texts.offsets[-1]] for texts in values]
    if sum(map(len, pieces)) > _MAX_TEXT_BYTES:
        raise TooLargeError(f"more than the limit of {_MAX_TEXT_BYTES:,} bytes of text", (), "too_long")
    return np.concatenate([*pieces, np.zeros(SPARE, np.uint8)])


def _row_starts(column: EncoderColumn, rows: int, name: str) -> NDArray[np.integer]:
    """Where each row's cells start. They are checked, because the kernel trusts them."""
    starts: NDArray[np.integer]
    if isinstance(column, Texts):
        starts, fits = np.arange(rows + 1, dtype=np.int32), column.count == rows
    elif isinstance(column, Coded):
        starts = column.codes
        fits = len(starts) == rows and starts.min(initial=0) >= 0 and starts.max(initial=-1) < column.values.count
    else:
        starts = column.starts
        fits = len(starts) == rows + 1 and np.diff(starts, prepend=0, append=column.values.count).min() >= 0
    if not fits:
        raise RequestError(f"expected a column of {rows:,} rows, each within its values", ["candidates", name])
    return starts
