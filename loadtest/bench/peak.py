"""The dense layers' speed beside the most multiply-adds that this core can do."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fmserve.kernels.compiling import FloatMatrix, Ints, WritableFloats, WritableIntMatrix, kernel
from fmserve.kernels.simd import REGISTER_FLOATS, multiply_add, store, vector_makers
from fmserve.models.network.layers import (
    PADDING,
    PackedLayers,
    WritableFloatMatrix,
    aligned_zeros,
    multiply,
    pack_layers,
)
from fmserve.models.network.reference import Layer

_WIDTH = REGISTER_FLOATS // 4  # Three of these fill three quarters of the registers, and never wait for each other.
_STEPS, _ROWS, _TIMINGS = 50_000, 100, 30
splat, load = vector_makers(np.float32, _WIDTH)


@kernel
def _only_multiply_add(numbers: WritableFloats, half: float) -> None:
    a, b, c = load(numbers, 0, None), load(numbers, _WIDTH, None), load(numbers, 2 * _WIDTH, None)
    x = splat(half)
    for _ in range(_STEPS):
        a, b, c = multiply_add(a, x, x), multiply_add(b, x, x), multiply_add(c, x, x)
    store(numbers, 0, None, a)
    store(numbers, _WIDTH, None, b)
    store(numbers, 2 * _WIDTH, None, c)


@kernel
def _multiply(
    layers: PackedLayers,
    layer: int,
    x: FloatMatrix,
    rows: int,
    runs: Ints,
    y: WritableFloatMatrix,
    live: WritableIntMatrix,
) -> None:
    multiply(layers, layer, x, rows, runs, y, 0, live)


def gigaflops(layers: Sequence[Layer]) -> tuple[float, float]:
    """Of the layers on 100 rows that hold no zero, so that nothing is skipped, and of the peak. Each is its best."""
    packed, products = pack_layers(layers), []
    live = np.zeros((_ROWS, packed.widths.max() + 1), np.int32)
    for index, (inputs, outputs) in enumerate(zip(packed.widths, packed.widths[1:], strict=False)):
        x, y = aligned_zeros(_ROWS, inputs), aligned_zeros(_ROWS, outputs)
        x[:] = 1
        products.append(partial(_multiply, packed, index, x, _ROWS, np.arange(0, inputs, PADDING, np.int32), y, live))
    peak = partial(_only_multiply_add, np.ones(3 * _WIDTH, np.float32), 0.5)
    ours, peaks = np.min([(_seconds(products), _seconds([peak])) for _ in range(_TIMINGS)], axis=0)
    return 2e-9 * _ROWS * sum(W.size for W, _ in layers) / ours, 2e-9 * 3 * _WIDTH * _STEPS / peaks


def _seconds(calls: Sequence[Callable[[], None]]) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - start
