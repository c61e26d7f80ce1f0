"""The product of many rows and one dense layer's weights, in float32.

A *tile* is a few rows by one *panel* of outputs, and its sums stay in the vector registers. A tile skips
each input that is zero in all its rows: the fields that those rows do not give, and the units that ReLU turned off.
Each output is one chain of multiply-adds in the order of the inputs, to which a zero adds nothing. So a row's result
is the same bits whichever rows are beside it.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fmserve.kernels.compiling import (
    FloatMatrix,
    Floats,
    Ints,
    Longs,
    WritableIntMatrix,
    WritableInts,
    array_type,
    inline,
    read_only,
    subroutine,
)
from fmserve.kernels.simd import REGISTER_FLOATS, multiply_add, nonzero_bits, store, vector_makers
from fmserve.models.network.reference import Layer

PADDING = 16  # Every width is padded with zeros to a multiple of this.
_PANEL = REGISTER_FLOATS // 8
# LLVM gives each row's input a register too, so one row more would push a sum out of them, and halve the speed.
TILE_ROWS = 5 if _PANEL > 16 else 4
_NARROW_PANEL = min(_PANEL, PADDING)  # For the outputs that are left after the last whole panel.
_CACHE_LINE_FLOATS = 16
splat, load = vector_makers(np.float32, PADDING)
unsigned = cast(Callable[[int], int], np.uint32)  # Numba tests any other index for being negative.

WritableFloatMatrix = Annotated[NDArray[np.float32], array_type(np.float32, 2, writable=True)]


class PackedLayers(NamedTuple):
    """Laid out for this processor. Layer i has `widths[i]` inputs and `widths[i + 1]` outputs, padding included."""

    widths: Longs
    starts: Longs  # Of each layer in `weights`.
    weights: Floats  # Panel after panel, each [inputs, its outputs].
    biases: FloatMatrix


def padded(width: int) -> int:
    return -(-width // PADDING) * PADDING


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """They start on a cache line: a vector that spans two costs two loads."""
    count = int(np.prod(shape))
    floats = np.zeros(count + _CACHE_LINE_FLOATS, np.float32)
    start = -floats.ctypes.data // floats.itemsize % _CACHE_LINE_FLOATS
    return floats[start : start + count].reshape(shape)


def pack_layers(layers: Sequence[Layer]) -> PackedLayers:
    widths = np.array([padded(layers[0][0].shape[1]) if layers else 0, *(padded(len(b)) for _, b in layers)])
    starts = np.append(0, np.cumsum(widths[:-1] * widths[1:]))
    weights, biases = aligned_zeros(starts[-1]), aligned_zeros(len(layers), widths[1:].max(initial=0))
    for index, (W, b) in enumerate(layers):
        inputs, outputs = widths[index : index + 2]
        whole_panels = outputs - outputs % _PANEL
        edges = [*range(0, whole_panels, _PANEL), *range(whole_panels, outputs + 1, _NARROW_PANEL)]
        for first, end in pairwise(edges):
            panel = weights[starts[index] :][first * inputs : end * inputs].reshape(inputs, end - first)
            panel[: W.shape[1], : len(W[first:end])] = W[first:end].T
        biases[index, : len(b)] = b
    return PackedLayers(
        read_only(widths, np.int64),
        read_only(starts, np.int64),
        read_only(weights, np.float32),
        read_only(biases, np.float32),
    )


def _tile_multiplier(width: int) -> Callable[..., None]:
    """The code of a tile, for panels of this width."""
    splat, load = vector_makers(np.float32, width)

    @inline
    def multiply_tile(
        panel: Floats, live: Ints, x: FloatMatrix, row: int, rows: int, y: WritableFloatMatrix, output: int
    ) -> None:
        at, stride = row * y.shape[1] + output, y.shape[1]
        y0 = y1 = y2 = y3 = y4 = splat(0.0)
        if rows == 1:  # As for a lone context, which would pay for a whole tile.
            for index in range(len(live)):
                i = unsigned(live[index])
                y0 = multiply_add(splat(x[row, i]), load(panel, i * width, None), y0)
            store(y, at, None, y0)
            return
        x0, x1, x2, x3, x4 = x[row], x[row + 1], x[row + 2], x[row + 3], x[row + TILE_ROWS - 1]
        for index in range(len(live)):
            i = unsigned(live[index])
            weights = load(panel, i * width, None)
            y0 = multiply_add(splat(x0[i]), weights, y0)
            y1 = multiply_add(splat(x1[i]), weights, y1)
            y2 = multiply_add(splat(x2[i]), weights, y2)
            y3 = multiply_add(splat(x3[i]), weights, y3)
            y4 = multiply_add(splat(x4[i]), weights, y4)
        store(y, at, None, y0)
        store(y, at + stride, None, y1)
        store(y, at + 2 * stride, None, y2)
        store(y, at + 3 * stride, None, y3)
        if TILE_ROWS == 5:  # If not, the compiler drops all that leads to y4.
            store(y, at + 4 * stride, None, y4)

    return multiply_tile


_multiply_tile, _multiply_narrow_tile = _tile_multiplier(_PANEL), _tile_multiplier(_NARROW_PANEL)


@inline
def _list_live_inputs(x: FloatMatrix, first_row: int, end_row: int, runs: Ints, live: WritableInts) -> None:
    """List the inputs that are not zero in all these rows. The last place of `live` gets their count."""
    count = 0
    for run in range(len(runs)):
        first, bits = runs[run], 0
        for row in range(first_row, end_row):
            bits |= nonzero_bits(load(x, row * x.shape[1] + first, None))
        if bits:
            for bit in range(PADDING):  # A branch on each bit would be mispredicted half the time.
                live[unsigned(count)] = first + bit
                count += bits >> bit & 1
    live[len(live) - 1] = count


@subroutine
def multiply(
    layers: PackedLayers,
    layer: int,
    x: FloatMatrix,
    rows: int,
    runs: Ints,
    y: WritableFloatMatrix,
    y_start: int,
    live: WritableIntMatrix,
) -> None:
    """y = W x, for the first rows of x. Both have room for whole tiles, and `live` is scratch with a row for each.

    `runs` has the start of each run of PADDING inputs that may not be zero, in rising order. The outputs go to the
    columns from `y_start` on.
    """
    inputs, outputs, tiles = layers.widths[layer], layers.widths[layer + 1], -(-rows // TILE_ROWS)
    for tile in range(tiles):
        _list_live_inputs(x, tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, rows), runs, live[tile])
    output = 0
    while output < outputs:  # One panel stays in the cache while every tile uses it.
        panel, is_whole = layers.weights[layers.starts[layer] + output * inputs :], output + _PANEL <= outputs
        for tile in range(tiles):
            row, listed = tile * TILE_ROWS, live[tile, : live[tile, live.shape[1] - 1]]
            if is_whole:
                _multiply_tile(panel, listed, x, row, rows - row, y, y_start + output)
            else:
                _multiply_narrow_tile(panel, listed, x, row, rows - row, y, y_start + output)
        output += _PANEL if is_whole else _NARROW_PANEL
