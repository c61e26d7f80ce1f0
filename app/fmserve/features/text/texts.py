"""Many strings in two arrays, so that millions of them cost no Python object each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Texts:
    """Text i is the UTF-8 in `data[offsets[i]:offsets[i + 1]]`, which is Arrow's layout for large strings."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        encoded = [string.encode() for string in strings]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    @property
    def count(self) -> int:
        return len(self.offsets) - 1

    def at(self, index: int) -> str:
        return self.some([index])[0]

    def some(self, indices: Iterable[int]) -> list[str]:
        data, offsets = self.data.data, self.offsets.data
        return [str(data[offsets[index] : offsets[index + 1]], "utf-8", "replace") for index in indices]
