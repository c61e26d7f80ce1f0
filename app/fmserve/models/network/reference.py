"""The network in plain NumPy and float64. Property tests hold the kernels to this.

    φ = w0 + Σ_f l_f + Σ_f<g e_f·e_g + net(e_1 … e_F)

Field f's entries are pooled into a weight l_f and a vector e_f. The pairs are optional. The net is dense layers with
ReLU between them, on the vectors end to end, or else on their pairs' products Σ_f<g e_f ∘ e_g.
"""

from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.models.family import sum_groups

NetInput = Literal["vectors", "products"]
Layer = tuple[NDArray[np.float32], NDArray[np.float32]]  # W [outputs, inputs] and b.
POOLING, PADDING_ROW = range(2)  # The columns of `Network.pooling`.


class Pooling(IntEnum):
    SUM = 0
    MEAN = 1
    NUMBER = 2  # A dense number: its vector is (x, 0, 0, …), and it is in no pair.


class Network(NamedTuple):
    w0: float
    w: NDArray[np.float32]
    V: NDArray[np.float32]
    pooling: NDArray[np.int32]  # For each field, its Pooling and a row that only pads its lists, or ABSENT.
    has_pairs: bool
    net_input: NetInput
    layers: list[Layer]


def pool(
    network: Network, entries: NDArray[np.void], groups: NDArray[np.intp], count: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """l and e for each of `count` groups. Entry i has a row, and `groups[i]` holds its field's entries in its row."""
    counted = entries["row"] != network.pooling[entries["field"], PADDING_ROW]
    entries, groups = entries[counted], groups[counted]
    rows, pooling = entries["row"], network.pooling[entries["field"], POOLING]
    x = entries["x"] / np.where(pooling == Pooling.MEAN, np.bincount(groups)[groups], 1)
    vectors = np.where((pooling == Pooling.NUMBER)[:, None], np.eye(1, network.V.shape[1]), network.V[rows])
    return sum_groups(network.w[rows] * x, groups, count), sum_groups(vectors * x[:, None], groups, count)


def paired(network: Network, e: NDArray[np.float64]) -> NDArray[np.float64]:
    """Every field's vector, as it takes part in pairs."""
    return np.where((network.pooling[:, POOLING] == Pooling.NUMBER)[:, None], 0, e)


def products(network: Network, e: NDArray[np.float64]) -> NDArray[np.float64]:
    e = paired(network, e)
    return np.asarray((e[1:] * e.cumsum(axis=0)[:-1]).sum(axis=0))


def net(network: Network, e: NDArray[np.float64]) -> float:
    h = products(network, e) if network.net_input == "products" else e.reshape(-1)
    for W, b in network.layers[:-1]:
        h = np.maximum(W @ h + b, 0)
    W, b = network.layers[-1]
    return float((W @ h + b).item())


def margin(network: Network, entries: NDArray[np.void]) -> float:
    """φ of one row's entries. One that has no row adds nothing."""
    entries = entries[entries["row"] >= 0]
    linear, e = pool(network, entries, entries["field"], len(network.pooling))
    pairs = products(network, e).sum() if network.has_pairs else 0
    return float(network.w0 + linear.sum() + pairs + net(network, e))
