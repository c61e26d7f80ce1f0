"""Binary files, read from start to end. Memory follows the bytes that arrive, never the counts that a header claims."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import BLOCK_BYTES, Stream
from fmserve.importers.weights import NOT_A_WEIGHT, first_unfit


class BinaryReader:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.offset = 0

    def read(self, size: int, what: str) -> bytes:
        data = self._stream.read(size)
        self.offset += len(data)
        if len(data) < size:
            raise InputError(f"byte {self.offset}: the file ends inside {what}, so it is cut short or damaged")
        return data

    def unpack(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout), what))

    def weights(self, rows: int, width: int, kept: int, dtype: str, what: str) -> NDArray[np.float32]:
        """Read `rows` rows of `width` numbers, and return the first `kept` of each."""
        weights = GrowingArray()
        size = np.dtype(dtype).itemsize
        for count in batches(rows, width * size):
            start = self.offset
            table = np.frombuffer(self.read(count * width * size, what), dtype).reshape(count, width)[:, :kept]
            if (unfit := first_unfit(table)) is not None:
                row, column = divmod(unfit, kept)
                raise unfit_weight(start + (row * width + column) * size, table[row, column], what)
            weights.add(table)
        return weights.matrix(kept)

    def expect_end(self) -> None:
        if self._stream.read(1):
            raise InputError(f"byte {self.offset}: the model ends here by its header, but the file goes on")


def batches(rows: int, row_bytes: int) -> Iterator[int]:
    """Split `rows` into counts that make about one block each."""
    step = max(1, BLOCK_BYTES // row_bytes if row_bytes else rows)
    for done in range(0, rows, step):
        yield min(step, rows - done)


def unfit_weight(offset: int, value: Any, what: str) -> InputError:
    return InputError(f"byte {offset}: {value} in {what} is {NOT_A_WEIGHT}")
