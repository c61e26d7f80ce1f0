"""What the importers of networks share: tables for each field, and layers on the fields' vectors end to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.models.network.reference import Cross, CrossKind, Layer, spread


class FieldTable(NamedTuple):
    vectors: NDArray[np.float32]  # They have no numbers at all if only the linear part was given the field.
    weights: NDArray[np.float32]


def stack_tables(tables: Sequence[FieldTable]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """w and V, with each field's rows after those of the one before. Zeros fill the shorter vectors."""
    w = np.concatenate([table.weights for table in tables])
    V, start = np.zeros((len(w), max(1, *(table.vectors.shape[1] for table in tables))), np.float32), 0
    for vectors, _ in tables:
        V[start : start + len(vectors), : vectors.shape[1]] = vectors
        start += len(vectors)
    return w, V


def on_whole_vectors(layers: Sequence[Layer], field_widths: Sequence[int], k: int) -> list[Layer]:
    """The same layers, with k inputs for every field. If there are none, one that adds nothing stands in."""
    (W, b), *others = layers or [(np.zeros((1, sum(field_widths)), np.float32), np.zeros(1, np.float32))]
    return [(spread(W, field_widths, k), b), *others]


def cross_network(
    kind: CrossKind,
    field_widths: Sequence[int],
    cross_layers: Sequence[Layer],
    after: Sequence[Layer],
    beside: Sequence[Layer],
    output: Layer,
) -> tuple[list[Layer], Cross]:
    """The dense layers and the cross layers as two branches, each with its own share of the one output layer.

    `output` takes what the cross layers and the dense layers `after` them give, and then what those `beside` them do.
    """
    (W, b), crossed = output, len(after[-1][1]) if after else sum(field_widths)
    dense = [*beside, (W[:, crossed:], np.zeros_like(b))] if beside else []
    return dense, Cross(kind, list(field_widths), list(cross_layers), [*after, (W[:, :crossed], b)])
