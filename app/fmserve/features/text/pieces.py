"""Many short texts in one array, which a kernel can take. A byte that UTF-8 never holds ends each *piece*."""

from collections.abc import Sequence

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.features.text.values import SPARE
from fmserve.kernels.compiling import Bytes, inline
from fmserve.kernels.intrinsics import match_32_bytes, trailing_zeros

END_OF_PIECE = 0xFF
READ_AHEAD = 32
_END = bytes([END_OF_PIECE])
_join, _SPARE_ROOM = bytearray(_END).join, _END * SPARE

Piece = bytes | Raw | memoryview


def join_pieces(pieces: Sequence[Piece]) -> NDArray[np.uint8]:
    """Returns a working text: one that kernels may change, with spare room at its end."""
    return np.frombuffer(_join([*pieces, _SPARE_ROOM]), np.uint8)


def split_pieces(text: NDArray[np.uint8], count: int) -> list[bytes]:
    """Returns the first `count` pieces."""
    return text.tobytes().split(_END, count)[:count]


@inline
def find_byte(text: Bytes, at: int, byte: int) -> int:
    """Returns where the byte next occurs. It must occur, and the text must go on for READ_AHEAD bytes after it."""
    while not match_32_bytes(text, at, byte, byte):
        at += READ_AHEAD
    return at + trailing_zeros(match_32_bytes(text, at, byte, byte))
