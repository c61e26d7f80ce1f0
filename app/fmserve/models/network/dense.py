"""Dense layers with ReLU between them, which end in one output. The last layer is in float64."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fmserve.kernels.compiling import (
    Floats,
    WritableDoubles,
    WritableFloats,
    WritableIntMatrix,
    WritableInts,
    inline,
    read_only,
    subroutine,
)
from fmserve.kernels.simd import multiply_add, positive_part, store, total, vector_makers
from fmserve.models.network.layers import (
    PADDING,
    TILE_ROWS,
    PackedLayers,
    WritableFloatMatrix,
    aligned_zeros,
    load,
    multiply,
    pack_layers,
    padded,
)
from fmserve.models.network.reference import Layer

splat_double, load_double = vector_makers(np.float64, PADDING)


class DenseNet(NamedTuple):
    hidden: PackedLayers
    last_layer: Floats


class DenseScratch(NamedTuple):
    values: WritableFloatMatrix  # A layer reads one of these two, and writes the other.
    next_values: WritableFloatMatrix
    runs: WritableInts  # These two are for `multiply`.
    live: WritableIntMatrix


def with_a_hidden_layer(layers: Sequence[Layer]) -> Sequence[Layer]:
    """The kernels need one. A lone layer's output z is ReLU(z) − ReLU(−z)."""
    if len(layers) != 1:
        return layers
    ((W, b),) = layers
    return [(np.vstack([W, -W]), np.append(b, -b)), (np.array([[1, -1]], np.float32), np.zeros(1, np.float32))]


def pack_net(layers: Sequence[Layer]) -> tuple[DenseNet, float]:
    """Also returns the last layer's bias, which `add_outputs` leaves out. No layers make a net that is never run."""
    *hidden, (W, b) = with_a_hidden_layer(layers) or [(np.zeros((1, 0), np.float32), np.zeros(1, np.float32))]
    last_layer = aligned_zeros(padded(W.size))
    last_layer[: W.size] = W[0]
    return DenseNet(pack_layers(hidden), read_only(last_layer, np.float32)), b.item()


def new_dense_scratch(rows: int, widest_values: int, most_inputs: int) -> DenseScratch:
    return DenseScratch(
        aligned_zeros(rows, widest_values),
        aligned_zeros(rows, widest_values),
        np.zeros(most_inputs // PADDING, np.int32),
        np.zeros((rows // TILE_ROWS, most_inputs + 1), np.int32),
    )


@inline
def activate(one: Floats, other: Floats, width: int, values: WritableFloats) -> None:
    for at in range(0, width, PADDING):
        store(values, at, None, positive_part(load(one, at, None) + load(other, at, None)))


@inline
def dot(weights: Floats, values: Floats) -> float:
    products = splat_double(0.0)
    for at in range(0, len(weights), PADDING):
        products = multiply_add(load_double(values, at, None), load_double(weights, at, None), products)
    return total(products)


@inline
def multiply_all(
    layers: PackedLayers, layer: int, x: WritableFloatMatrix, rows: int, y: WritableFloatMatrix, scratch: DenseScratch
) -> None:
    """As `multiply`, when any input may be other than zero."""
    runs = scratch.runs[: layers.widths[layer] // PADDING]
    for run in range(len(runs)):
        runs[run] = run * PADDING
    multiply(layers, layer, x, rows, runs, y, 0, scratch.live)


@subroutine
def add_outputs(net: DenseNet, first_layer: int, scratch: DenseScratch, rows: int, margins: WritableDoubles) -> None:
    """`scratch.values` has each row's inputs to this layer."""
    hidden, values, next_values = net.hidden, scratch.values, scratch.next_values
    for layer in range(first_layer, len(hidden.biases)):
        multiply_all(hidden, layer, values, rows, next_values, scratch)
        values, next_values = next_values, values
        for row in range(rows):
            activate(values[row], hidden.biases[layer], hidden.widths[layer + 1], values[row])
    for row in range(rows):
        margins[row] += dot(net.last_layer, values[row])
