"""The ids of the paused ads: one small immutable file, which applies to whichever catalog is served."""

import zlib
from collections.abc import Iterable
from typing import BinaryIO, Self

import numpy as np

from fmserve.errors import ModelError
from fmserve.features.text.texts import Texts
from fmserve.models.container import Container, map_file, pack

_KIND = "paused"
_END = b"\xff"  # Follows each id. UTF-8 never holds it.


class PausedList:
    def __init__(self, container: Container) -> None:
        self.container, self.version = container, container.version

    @classmethod
    def of(cls, ids: Iterable[str]) -> Self:
        text = zlib.compress(b"".join(ad.encode() + _END for ad in sorted(ids)))
        return cls(pack(_KIND, {}, {"ids": np.frombuffer(text, np.uint8)}))

    @classmethod
    def map(cls, file: BinaryIO) -> Self:
        return cls(map_file(file, _KIND, lambda _: {"ids": (np.uint8, 1)}))

    def checked(self) -> Self:
        self.container.verify()
        self.ids()
        return self

    def ids(self) -> Texts:
        try:
            text = np.frombuffer(zlib.decompress(self.container.arrays["ids"].data), np.uint8)
        except zlib.error as error:
            raise ModelError(f"its ids cannot be decompressed: {error}") from None
        ends = np.flatnonzero(text == ord(_END))
        return Texts(np.delete(text, ends), np.append(0, ends - np.arange(len(ends))))
