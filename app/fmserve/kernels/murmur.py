"""MurmurHash3, the x86 variant of 32 bits, in steps, so that texts with the same start share the work on it.

It takes a text in blocks of four bytes. Between steps it has a *state*, the *tail* of bytes that do not yet fill a
block, with the first one lowest, and the *length* so far. A new hash has its seed as the state, and 0 for the others.
"""

from fmserve.kernels.compiling import Bytes, inline
from fmserve.kernels.intrinsics import int32_at

_MASK = (1 << 32) - 1


@inline
def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _MASK


@inline
def _scrambled(block: int) -> int:
    return _rotated(block * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK


@inline
def _mixed(state: int, block: int) -> int:
    return _rotated(state ^ _scrambled(block & _MASK), 13) * 5 + 0xE6546B64 & _MASK


@inline
def absorb(state: int, tail: int, length: int, text: Bytes, start: int, end: int) -> tuple[int, int, int]:
    """The state, the tail and the length after these bytes. It reads up to four more, which must be in `text`."""
    bits, at, state = 8 * (length & 3), start, state & _MASK
    while at + 4 <= end:
        tail |= (int32_at(text, at) & _MASK) << bits
        state, tail, at = _mixed(state, tail), tail >> 32, at + 4
    tail |= (int32_at(text, at) & (1 << 8 * (end - at)) - 1) << bits
    if bits + 8 * (end - at) >= 32:
        state, tail = _mixed(state, tail), tail >> 32
    return state, tail, length + end - start


@inline
def finish(state: int, tail: int, length: int) -> int:
    """The hash, as a signed number."""
    state ^= _scrambled(tail) ^ length & _MASK
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    return (state ^ state >> 16 ^ 1 << 31) - (1 << 31)
