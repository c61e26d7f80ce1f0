"""A few fixed texts, such as the keys of a protocol, among which a kernel finds one."""

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import Bytes, inline
from fmserve.kernels.hash_table import ABSENT, same_text
from fmserve.kernels.intrinsics import byte_at

_STRIDE = 40  # A text's length, the text, and padding.


def word_list(*texts: bytes) -> NDArray[np.uint8]:
    """None may be longer than 31 bytes."""
    return np.frombuffer(b"".join((bytes([len(text)]) + text).ljust(_STRIDE) for text in texts), np.uint8)


@inline
def index_in(words: Bytes, text: Bytes, start: int, end: int) -> int:
    """That of the text in this span, or ABSENT."""
    for at in range(0, len(words), _STRIDE):
        if byte_at(words, at) == end - start and same_text(text, start, words, at + 1, end - start):
            return at // _STRIDE
    return ABSENT
