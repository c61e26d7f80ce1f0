"""Between Arrow's arrays and ours. Text is always `large_string`, and a list always `large_list`."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts

Array: TypeAlias = Any
TEXT = pa.large_string()
TEXT_LIST = pa.large_list(TEXT)


def to_texts(array: Array) -> Texts:
    """A view of an array that has no nulls."""
    if len(array) == 0:
        return Texts.of([])
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
    return Texts(np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0])


def from_texts(texts: Texts) -> Array:
    return pa.LargeStringArray.from_buffers(texts.count, pa.py_buffer(texts.offsets), pa.py_buffer(texts.data))


def decoded(column: Array) -> Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def flatten(column: Array) -> tuple[Array, NDArray[np.int64] | None]:
    """A column's values and, if it holds lists, where each row's start and the last row's end."""
    if column.type == TEXT:
        return column, None
    offsets = column.offsets.to_numpy()
    return column.flatten(), offsets - offsets[0]
