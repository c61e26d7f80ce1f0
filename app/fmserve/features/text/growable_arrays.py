"""Arrays of unknown final length. They grow in place, where joining pieces would take twice the room."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts


class GrowingArray:
    def __init__(self, dtype: type[np.generic] = np.float32) -> None:
        self._dtype = dtype
        self._bytes = bytearray()
        self.rows = 0

    def add(self, rows: NDArray[Any]) -> None:
        self._bytes += np.ascontiguousarray(rows, self._dtype).reshape(-1).data
        self.rows += len(rows)

    def vector(self) -> NDArray[Any]:
        """A writable view. Nothing can be added while it lives."""
        return np.frombuffer(self._bytes, self._dtype)

    def matrix(self, width: int) -> NDArray[Any]:
        return self.vector().reshape(self.rows, width)


class GrowingTexts:
    def __init__(self) -> None:
        self._data = GrowingArray(np.uint8)
        self._offsets = GrowingArray(np.int64)
        self._offsets.add(np.zeros(1))

    def add(self, texts: Texts) -> None:
        self._offsets.add(texts.offsets[1:] + self._data.rows)
        self._data.add(texts.data)

    def texts(self) -> Texts:
        return Texts(self._data.vector(), self._offsets.vector())
