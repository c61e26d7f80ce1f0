"""The network in plain NumPy and float64. Property tests hold the kernels to this.

    φ = w0 + Σ_f l_f + Σ_f<g e_f·e_g + net(e_1 … e_F) + head(cross(e_1 … e_F))

Field f's entries are pooled into a weight l_f and a vector e_f. The pairs are optional. The net is dense layers with
ReLU between them, on the vectors end to end, or else on their pairs' products Σ_f<g e_f ∘ e_g.

Cross layers are optional too. x starts as x₀, the vectors end to end, and each layer does

    vector:  x ← x + x₀ (w·x) + b        matrix:  x ← x + x₀ ∘ (W x + b)

The head is dense layers on the last x, or only an output layer.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.features.vocabulary import MAX_ROWS
from fmserve.models.family import sum_groups

NetInput = Literal["vectors", "products"]
CrossKind = Literal["vector", "matrix"]
Layer = tuple[NDArray[np.float32], NDArray[np.float32]]  # W [outputs, inputs] and b.
# The columns of `Network.pooling`: a field's Pooling, a row that only pads its lists or ABSENT, and how many members
# of a list count, padding included: the first n, the last −n, or 0 for all. The last column may be left out.
POOLING, PADDING_ROW, KEPT_MEMBERS = range(3)


class Pooling(IntEnum):
    SUM = 0
    MEAN = 1
    NUMBER = 2  # A dense number: its vector is (x, 0, 0, …), and it is in no pair.
    MEAN_VECTOR = 3  # The mean of the vectors, and the sum of the weights.


class Cross(NamedTuple):
    kind: CrossKind
    field_widths: list[int]  # x₀ has only this many of each field's k numbers.
    layers: list[Layer]  # A vector layer's W is the one row w. Its b is as long as x.
    head: list[Layer]


class Network(NamedTuple):
    w0: float
    w: NDArray[np.float32]
    V: NDArray[np.float32]
    pooling: NDArray[np.int32]  # A row for each field.
    has_pairs: bool
    net_input: NetInput
    layers: list[Layer]
    cross: Cross | None = None
    vector_rows: int = MAX_ROWS  # A row from here on adds its weight to l, and is otherwise like padding.


def kept_members(network: Network) -> NDArray[np.int32]:
    return np.asarray(network.pooling[:, KEPT_MEMBERS:].sum(axis=1), np.int32)


def _is_taken(field_widths: Sequence[int], k: int) -> NDArray[np.bool_]:
    return (np.arange(k) < np.array(field_widths)[:, None]).reshape(-1)


def spread(W: NDArray[np.float32], field_widths: Sequence[int], k: int) -> NDArray[np.float32]:
    """W with k inputs for each field, of which those past the field's width are zeros."""
    wide = np.zeros((len(W), k * len(field_widths)), np.float32)
    wide[:, _is_taken(field_widths, k)] = W
    return wide


def _are_kept(kept: NDArray[np.int32], groups: NDArray[np.intp]) -> NDArray[np.bool_]:
    """For each entry, given its field's KEPT_MEMBERS."""
    sizes, places = np.bincount(groups), np.empty_like(groups)
    places[np.argsort(groups, kind="stable")] = np.arange(len(groups))
    places -= (sizes.cumsum() - sizes)[groups]
    return np.asarray((kept == 0) | (places < kept) | (places - sizes[groups] >= kept))


def shares(
    network: Network, entries: NDArray[np.void], groups: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """What each entry's weight, and its vector, is multiplied by. The arguments are those of `pool`."""
    counted = entries["row"] != network.pooling[entries["field"], PADDING_ROW]
    counted &= _are_kept(kept_members(network)[entries["field"]], groups)
    is_pooled, pooling = counted & (entries["row"] < network.vector_rows), network.pooling[entries["field"], POOLING]
    sizes = np.where(is_pooled, np.bincount(groups, is_pooled)[groups], 1)
    of_weights = counted * entries["x"] / np.where(pooling == Pooling.MEAN, sizes, 1)
    return of_weights, is_pooled * of_weights / np.where(pooling == Pooling.MEAN_VECTOR, sizes, 1)


def pool(
    network: Network, entries: NDArray[np.void], groups: NDArray[np.intp], count: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """l and e for each of `count` groups. Entry i has a row, and `groups[i]` holds its field's entries in its row."""
    rows, pooling = entries["row"], network.pooling[entries["field"], POOLING]
    weights_x, x = shares(network, entries, groups)
    vectors = np.where((pooling == Pooling.NUMBER)[:, None], np.eye(1, network.V.shape[1]), network.V[rows])
    return sum_groups(network.w[rows] * weights_x, groups, count), sum_groups(vectors * x[:, None], groups, count)


def paired(network: Network, e: NDArray[np.float64]) -> NDArray[np.float64]:
    """Every field's vector, as it takes part in pairs."""
    return np.where((network.pooling[:, POOLING] == Pooling.NUMBER)[:, None], 0, e)


def products(network: Network, e: NDArray[np.float64]) -> NDArray[np.float64]:
    e = paired(network, e)
    return np.asarray((e[1:] * e.cumsum(axis=0)[:-1]).sum(axis=0))


def _output(layers: Sequence[Layer], h: NDArray[np.float64]) -> float:
    for W, b in layers[:-1]:
        h = np.maximum(W @ h + b, 0)
    W, b = layers[-1]
    return float((W @ h + b).item())


def _crossed(cross: Cross, e: NDArray[np.float64]) -> NDArray[np.float64]:
    x = x0 = e.reshape(-1)[_is_taken(cross.field_widths, e.shape[1])]
    for W, b in cross.layers:
        x = x + x0 * (W @ x) + b if cross.kind == "vector" else x + x0 * (W @ x + b)
    return x


def net(network: Network, e: NDArray[np.float64]) -> float:
    """What the dense layers and the cross layers add to φ."""
    dense = _output(network.layers, products(network, e) if network.net_input == "products" else e.reshape(-1))
    return dense + (_output(network.cross.head, _crossed(network.cross, e)) if network.cross else 0)


def margin(network: Network, entries: NDArray[np.void]) -> float:
    """φ of one row's entries. One that has no row adds nothing."""
    entries = entries[entries["row"] >= 0]
    linear, e = pool(network, entries, entries["field"], len(network.pooling))
    pairs = products(network, e).sum() if network.has_pairs else 0
    return float(network.w0 + linear.sum() + pairs + net(network, e))
