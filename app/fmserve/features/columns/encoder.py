"""The encoder for requests that come as columns of texts, of numbers, or of lists of those."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.errors import RequestError, TooLargeError
from fmserve.features.columns.cells import (
    CELL,
    IGNORED,
    MEMBER,
    NUMBER,
    NUMERAL,
    TEXT,
    Cells,
    encode_cells,
    look_up_cells,
)
from fmserve.features.encoder import EncodedRequest, Encoder
from fmserve.features.json.python_rows import widen
from fmserve.features.text.json_strings import MOST_ESCAPED_BYTES
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import SPARE, working_text
from fmserve.features.vocabulary import CATEGORY, KIND, MAX_ROWS, Vocabulary
from fmserve.features.workspace import Capacity
from fmserve.kernels.compiling import read_only
from fmserve.kernels.hash_table import ABSENT

Values = Texts | NDArray[Any]  # An array holds numbers or booleans. NaN and the empty text are missing.
_MAX_TEXT_BYTES = (1 << 31) - 1 - SPARE  # A span is two int32.


class Lists(NamedTuple):
    """Row i has the values from `starts[i]` to `starts[i + 1]`."""

    values: Values
    starts: NDArray[np.int64]


class Coded(NamedTuple):
    """Row i has `values[codes[i]]`. Each value is looked up once, however many rows have it.

    It is not for a field with a separator, whose pieces `capacity_for_cells` reckons from the length of the text.
    """

    values: Texts
    codes: NDArray[np.int32]


EncoderColumn = Values | Lists | Coded


class ColumnEncoder(Encoder[Cells]):
    def encode(self, requests: Sequence[Cells], most_rows: int) -> list[EncodedRequest]:
        taken, rows = 0, 0
        while taken < min(len(requests), len(self.workspace.requests)) and rows < most_rows:
            rows += encode_cells(requests[taken], taken, self.workspace_address)
            taken += 1
        return self._outcomes(taken)


def capacity_for_cells(cells: Cells, most_rows: int, vocabulary: Vocabulary) -> Capacity:
    """Capacity for any `most_rows` of these candidates, as one request."""
    pieces = len(cells.text) if vocabulary.has_separator_column else 0  # Between separators.
    entries = len(cells.items) + pieces + most_rows * len(vocabulary.fields)
    names = cells.items[cells.items["kind"] == IGNORED]
    # Every cell may be listed as ignored, and a row number such as 1e19 grows when it is spelt out.
    ignored = len(cells.text) + 24 * len(cells.items) + int((names["end"] - names["start"]).sum())
    return Capacity(requests=1, parts=most_rows + 1, entries=entries, text_bytes=MOST_ESCAPED_BYTES * ignored)


def cells_of_columns(
    vocabulary: Vocabulary,
    count: int,
    columns: Mapping[str, EncoderColumn],
    shared: Mapping[str, EncoderColumn] | None = None,
) -> Cells:
    """`count` candidates, with a row each in `columns`. A `shared` column has one row, which is part of them all."""
    given = [(name, column, True) for name, column in (shared or {}).items()]
    given += [(name, column, False) for name, column in columns.items()]
    items = np.empty(sum(max(_length(_values(column)), count, 1) for _, column, _ in given), CELL)
    starts = np.zeros((len(given), count + 2), np.int32)
    texts: list[NDArray[np.uint8]] = []
    used, text_bytes, names_a_field = 0, 0, False
    for index, (name, column, is_shared) in enumerate(given):
        place = "features" if is_shared else "candidates"
        row_starts = _row_starts(column, 1 if is_shared else count, [place, name])
        field = vocabulary.names.find(name)
        if field == ABSENT:
            row_starts = np.arange(len(row_starts))
        own = items[used : used + row_starts[-1]]
        own["field"] = field
        if field == ABSENT:
            text = np.frombuffer(name.encode(), np.uint8)
            own["kind"], own["start"], own["end"] = IGNORED, text_bytes, text_bytes + len(text)
        elif isinstance(column, Coded):
            text = _fill_coded(own, column, field, vocabulary, text_bytes)
        else:
            text = _fill(own, column, vocabulary.fields[field, KIND] == CATEGORY, text_bytes)
            if isinstance(column, Lists) and isinstance(column.values, Texts):
                own["kind"] = MEMBER
        starts[index, 0] = used
        starts[index, 1:] = used + (len(own) if is_shared else row_starts)
        texts.append(text)
        used, text_bytes, names_a_field = used + len(own), text_bytes + len(text), names_a_field or field != ABSENT
    return _pack_cells(texts, items[:used], starts, np.ones(count + 1), names_a_field)


def cells_of_pairs(
    vocabulary: Vocabulary,
    features: Texts,
    x: NDArray[np.float64],
    starts: NDArray[np.int64],
    fields: NDArray[np.integer] | None = None,
) -> Cells:
    """Candidates of pairs, laid out as `Lists`. For a model without a vocabulary, each feature must be digits.

    With `fields`, they are a field-aware model's triples.
    """
    row_starts = _row_starts(Lists(features, starts), len(starts) - 1, ["candidates"])
    items = np.empty(features.count, CELL)
    text = _fill(items, features, True, 0)
    items["x"], items["kind"] = x, TEXT if len(vocabulary.fields) else NUMERAL
    items["field"] = ABSENT if fields is None else np.minimum(fields.astype(np.int64), MAX_ROWS)
    return _pack_cells([text], items, [np.append(0, row_starts)], np.zeros(len(starts)), False)


def _pack_cells(
    texts: Sequence[NDArray[np.uint8]],
    items: NDArray[np.void],
    starts: ArrayLike,
    has_fields: ArrayLike,
    names_a_field: bool,
) -> Cells:
    if sum(map(len, texts)) > _MAX_TEXT_BYTES:
        raise TooLargeError(f"more than the limit of {_MAX_TEXT_BYTES:,} bytes of text", (), "too_long")
    text, parts = np.concatenate([*texts, np.zeros(SPARE, np.uint8)]), read_only(np.asarray(has_fields), np.uint8)
    return Cells(text, items, read_only(np.asarray(starts), np.int32), parts, names_a_field, 0, len(parts) - 1)


def _values(column: EncoderColumn) -> Values:
    if isinstance(column, Coded):
        return column.codes
    return column.values if isinstance(column, Lists) else column


def _length(values: Values) -> int:
    return values.count if isinstance(values, Texts) else len(values)


def _row_starts(column: EncoderColumn, rows: int, place: Sequence[str]) -> NDArray[np.int64]:
    """Checked, because the kernel trusts them."""
    length = _length(_values(column))
    starts = column.starts if isinstance(column, Lists) else np.arange(length + 1)
    if len(starts) != rows + 1:
        raise RequestError(f"expected a column of length {rows:,}, not {len(starts) - 1:,}", place)
    if isinstance(column, Lists) and (starts[0] != 0 or starts[-1] != length or (np.diff(starts) < 0).any()):
        raise RequestError("the lists' starts must rise from 0 to the count of their values", place)
    return starts


def _fill_coded(
    cells: NDArray[np.void], column: Coded, field: int, vocabulary: Vocabulary, text_start: int
) -> NDArray[np.uint8]:
    distinct = np.empty(column.values.count, CELL)
    distinct["field"] = field
    text = _fill(distinct, column.values, True, 0)
    look_up_cells(working_text(text), distinct, vocabulary)
    for edge in ("start", "end"):
        distinct[edge][distinct["kind"] == TEXT] += text_start
    as_bytes = np.dtype((np.void, CELL.itemsize))  # NumPy copies records a field at a time, and bytes all at once.
    cells.view(as_bytes)[:] = distinct.view(as_bytes).take(column.codes)
    return text


def _fill(cells: NDArray[np.void], column: EncoderColumn, is_category: bool, text_start: int) -> NDArray[np.uint8]:
    """Write a cell for each value. Returns the text that their spans expect at `text_start`."""
    values = _values(column)
    if isinstance(values, Texts):
        offsets = values.offsets + (text_start - values.offsets[0])
        cells["kind"], cells["start"], cells["end"] = TEXT, offsets[:-1], offsets[1:]
        return values.data[values.offsets[0] : values.offsets[-1]]
    if values.dtype in (np.float16, np.float32):
        values = widen(values)
    is_missing = np.isnan(values)
    if not is_category and values.dtype != bool:
        cells["kind"], cells["x"], cells["start"], cells["end"] = np.where(is_missing, TEXT, NUMBER), values, 0, 0
        return np.empty(0, np.uint8)
    spelt = values.astype(np.bytes_)
    cells["kind"] = TEXT if values.dtype == bool else np.where(np.isinf(values), NUMBER, NUMERAL)
    cells["x"], cells["start"] = values, text_start + spelt.itemsize * np.arange(len(values))
    cells["end"] = cells["start"] + np.where(is_missing, 0, np.strings.str_len(spelt))
    return spelt.view(np.uint8)
