"""Many short texts in one array, which a kernel can take. A byte that UTF-8 never holds ends each *piece*."""

from collections.abc import Sequence

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.features.text.values import SPARE
from fmserve.kernels.compiling import Bytes, inline
from fmserve.kernels.intrinsics import match_32_bytes, trailing_zeros

END_OF_PIECE = 0xFF
_END = bytes([END_OF_PIECE])
_join, _SPARE_ROOM = bytearray(_END).join, _END * SPARE

Piece = bytes | Raw | memoryview


def join_pieces(pieces: Sequence[Piece]) -> NDArray[np.uint8]:
    """It is a working text."""
    return np.frombuffer(_join([*pieces, _SPARE_ROOM]), np.uint8)


def split_pieces(text: NDArray[np.uint8], count: int) -> list[bytes]:
    """The first so many."""
    return text.tobytes().split(_END, count)[:count]


@inline
def find_byte(text: Bytes, at: int, byte: int) -> int:
    """Its next place. It must come, and 32 more bytes after it."""
    while not match_32_bytes(text, at, byte, byte):
        at += 32
    return at + trailing_zeros(match_32_bytes(text, at, byte, byte))
