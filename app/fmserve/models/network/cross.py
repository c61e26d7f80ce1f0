"""Cross layers, compiled. `reference.py` has their equation.

Whatever is linear in x₀ is the context's *share* plus the ad's, so the context's is computed once a request. A share is
one product of a part's vectors, and holds as much as the equation allows:

- After vector layers x is always g x₀ + β, where β is the sum of their b, and each layer does g ← g + g (w·x₀) + w·β.
  So a share has each w·x₀ and the product of x₀ with the head's first layer, and x itself is never formed.
- For matrix layers it has the first one's W x₀ + b, and x₀. If the head is only an output layer u, the last layer and
  the head together give (u + Wᵀ(u ∘ x₀))·x + (u ∘ b)·x₀, where x is that layer's input. The share then has the first
  bracket too, and only the layers between the first and the last are multiplied for each row.

x is a polynomial in x₀, so a large input can take it past float32. It is held within ±`limit`, from which no sum that
follows can overflow, and so no score is NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fmserve.kernels.compiling import (
    Doubles,
    FloatMatrix,
    Floats,
    Ints,
    WritableDoubles,
    WritableFloats,
    inline,
    read_only,
    subroutine,
)
from fmserve.kernels.simd import Vector, clamp, multiply_add, positive_part, store
from fmserve.models.network.dense import (
    DenseNet,
    DenseScratch,
    add_outputs,
    dot,
    multiply_all,
    pack_net,
    with_a_hidden_layer,
)
from fmserve.models.network.layers import PADDING, PackedLayers, WritableFloatMatrix, load, pack_layers, padded, splat
from fmserve.models.network.reference import Cross, Layer, spread

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class PackedCross(NamedTuple):
    share_width: int  # 0 if there are no cross layers.
    shares: PackedLayers  # One layer, on the vectors, that gives all of a share but x₀.
    field_starts: Ints  # Of each field's numbers in x₀, and then their end. Empty if a share has no x₀.
    limit: float
    steps: Doubles  # Each vector layer's w·β.
    middle: PackedLayers  # The matrix layers that are multiplied for each row.
    folded_bias: Floats  # u ∘ b, if the last matrix layer is folded into the head, which is then empty.
    head: DenseNet


def gain(layer: Layer) -> float:
    """How many times its largest input an output can be, if that input is at least 1."""
    W, b = layer
    return max(1.0, float((np.abs(W).sum(axis=1, dtype=np.float64) + np.abs(b)).max()))


def limit_of(cross: Cross) -> float:
    return _FLOAT32_MAX / 2 / max(math.prod(map(gain, cross.head)), *map(gain, cross.layers))


def pack_cross(cross: Cross | None, padded_k: int) -> tuple[PackedCross, float]:
    """Also returns the head's last bias, which `add_cross` leaves out."""
    shares: list[Layer] = []
    steps, middle, folded_bias, head, field_starts = (
        list[float](),
        list[Layer](),
        np.empty(0),
        list[Layer](),
        np.empty(0),
    )
    if cross and cross.kind == "vector":
        beta = np.zeros(sum(cross.field_widths))
        for w, b in cross.layers:
            steps.append((w @ beta).item())
            beta += b
        (W, b), *others = with_a_hidden_layer(cross.head)
        head = [(W, (W @ beta + b).astype(np.float32)), *others]
        shares = [(np.vstack([w for w, _ in cross.layers]), b[:0]), (W, b[:0])]
    elif cross:
        shares, middle, head = cross.layers[:1], cross.layers[1:], cross.head
        field_starts = np.cumsum([0, *cross.field_widths])
        if middle and len(head) == 1:
            *middle, (W, b) = middle
            u = head[0][0][0]
            shares, folded_bias, head = [*shares, (W.T * u, u)], np.pad(u * b, (0, padded(len(b)) - len(b))), []
    packed_shares = pack_layers([_side_by_side(shares, cross.field_widths, padded_k)] if cross else [])
    packed_head, bias = pack_net(head)
    packed = PackedCross(
        int(packed_shares.widths[1:].sum()) + padded(int(field_starts.max(initial=0))),
        packed_shares,
        read_only(field_starts, np.int32),
        limit_of(cross) if cross else 0.0,
        read_only(np.array(steps), np.float64),
        pack_layers(middle),
        read_only(folded_bias, np.float32),
        packed_head,
    )
    return packed, cross.head[0][1].item() if cross and not head else bias


def _side_by_side(layers: Sequence[Layer], field_widths: Sequence[int], padded_k: int) -> Layer:
    """One layer on the fields' padded vectors that gives these layers' outputs, each padded."""
    Ws = [np.pad(W, ((0, padded(len(W)) - len(W)), (0, 0))) for W, _ in layers]
    bs = [np.pad(b, (0, len(W) - len(b))) for W, (_, b) in zip(Ws, layers, strict=True)]
    return spread(np.vstack(Ws), field_widths, padded_k), np.concatenate(bs)


@inline
def copy_inputs(cross: PackedCross, vectors: Floats, padded_k: int, share: WritableFloats) -> None:
    """Write the x₀ with which a share of matrix layers ends."""
    starts, x0 = cross.field_starts, share[cross.shares.widths[1] :]
    for field in range(len(starts) - 1):
        width = starts[field + 1] - starts[field]
        for at in range(0, width, PADDING):
            store(x0, starts[field] + at, width - at, load(vectors, field * padded_k + at, None))


@inline
def _apply_vectors(cross: PackedCross, share: Floats, values: WritableFloats) -> None:
    """Write what the head's first layer gives."""
    g, width = 1.0, cross.head.hidden.widths[1]
    for layer in range(len(cross.steps)):
        g = min(max(g + g * share[layer] + cross.steps[layer], -cross.limit), cross.limit)
    for at in range(0, width, PADDING):
        product, b = load(share, len(share) - width + at, None), load(cross.head.hidden.biases, at, None)
        store(values, at, None, positive_part(clamp(multiply_add(splat(g), product, b), splat(cross.limit))))


@inline
def _crossed(cross: PackedCross, x0: Vector, x: Vector, product: Vector) -> Vector:
    return clamp(multiply_add(x0, product, x), splat(cross.limit))


@inline
def _apply_matrices(cross: PackedCross, shares: FloatMatrix, scratch: DenseScratch, rows: int) -> None:
    """Leave x in `scratch.values`."""
    x0_start, xs, products = cross.shares.widths[1], scratch.values, scratch.next_values
    width = cross.share_width - x0_start
    for row in range(rows):
        for at in range(0, width, PADDING):
            x0 = load(shares[row], x0_start + at, None)
            store(xs[row], at, None, _crossed(cross, x0, x0, load(shares[row], at, None)))
    for layer in range(len(cross.middle.biases)):
        multiply_all(cross.middle, layer, xs, rows, products, scratch)
        for row in range(rows):
            for at in range(0, width, PADDING):
                x0, x = load(shares[row], x0_start + at, None), load(xs[row], at, None)
                product = load(products[row], at, None) + load(cross.middle.biases[layer], at, None)
                store(xs[row], at, None, _crossed(cross, x0, x, product))


@subroutine
def add_cross(
    cross: PackedCross, shares: WritableFloatMatrix, scratch: DenseScratch, rows: int, margins: WritableDoubles
) -> None:
    """Each row of `shares` is the sum of a context's, an ad's and the bias."""
    is_vector, width = len(cross.steps) > 0, len(cross.folded_bias)
    if is_vector:
        for row in range(rows):
            _apply_vectors(cross, shares[row], scratch.values[row])
    else:
        _apply_matrices(cross, shares, scratch, rows)
    if not width:
        add_outputs(cross.head, int(is_vector), scratch, rows, margins)
        return
    for row in range(rows):
        bracket, x0 = shares[row, width : 2 * width], shares[row, 2 * width :]
        margins[row] += dot(bracket, scratch.values[row]) + dot(cross.folded_bias, x0)
