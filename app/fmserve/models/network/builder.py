"""From a network's parts to a model. Importing this compiles nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fmserve.errors import ModelError
from fmserve.features.vocabulary import MAX_ROWS, Vocabulary
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.embeddings import why_no_embeddings
from fmserve.models.model import Model
from fmserve.models.network.reference import Layer, Network, Pooling

AnyModel = TypeVar("AnyModel", bound=Model)


def network_model(
    model_type: type[AnyModel],
    network: Network,
    vocabulary: Vocabulary,
    negative_rate: float = 1.0,
    about: Mapping[str, Any] | None = None,
) -> AnyModel:
    """Field i of the vocabulary is the network's field i."""
    settings: dict[str, Any] = {"pairs": network.has_pairs, "input": network.net_input}
    if network.vector_rows < len(network.w):
        settings["vector_rows"] = network.vector_rows
    layers = list(network.layers)
    if cross := network.cross:
        layers += [*cross.layers, *cross.head]
        sizes = {"depth": len(cross.layers), "head_widths": [len(b) for _, b in cross.head]}
        settings["cross"] = {"kind": cross.kind, "field_widths": cross.field_widths, **sizes}
    arrays = {
        "w": network.w,
        "V": network.V,
        "pooling": network.pooling,
        "widths": np.array([network.layers[0][0].shape[1], *(len(b) for _, b in network.layers)]),
        "layers": np.concatenate([array.reshape(-1) for layer in layers for array in layer]),
    }
    return model_type.of_family(
        "network", network.w0, arrays, vocabulary, settings, negative_rate=negative_rate, about=about
    )


def expect_field_vectors(model: Model) -> None:
    if lack := why_no_embeddings(model) or (not model.has_vocabulary and "this model has no vocabulary"):
        raise ModelError(f"a network's input is one vector for each field, but {lack}")


def with_network(
    model: AnyModel, layers: Sequence[tuple[ArrayLike, ArrayLike]], negative_rate: float | None
) -> AnyModel:
    """An FNN on the model's embeddings: its margin is the last layer's output, and nothing else."""
    expect_field_vectors(model)
    if negative_rate is None and model.negative_rate != 1:
        raise ModelError(
            f"this model was trained on {model.negative_rate:g} of the non-clicks. Give negative_rate: "
            "the share of them that the layers were fitted on, which is 1 for all"
        )
    field_count = len(model.vocabulary.fields)
    summed = np.tile(np.array([Pooling.SUM, ABSENT], np.int32), (field_count, 1))
    pooling = model.container.arrays.get("pooling", summed)
    oriented = _oriented(layers, field_count * model.factors)
    vector_rows = model.family_settings.get("vector_rows", MAX_ROWS)
    network = Network(0.0, np.zeros_like(model.w), model.V, pooling, False, "vectors", oriented, None, vector_rows)
    about = model.about | {"vectors_from": model.version}
    return network_model(type(model), network, model.vocabulary, 1.0 if negative_rate is None else negative_rate, about)


def _oriented(layers: Sequence[tuple[ArrayLike, ArrayLike]], inputs: int) -> list[Layer]:
    """PyTorch's W is [outputs, inputs], and scikit-learn's and Keras's the transpose. The one output tells which."""
    try:
        with np.errstate(over="ignore"):
            given = [(np.array(W, np.float32, ndmin=2), np.array(b, np.float32).reshape(-1)) for W, b in layers]
    except (TypeError, ValueError) as error:
        raise ModelError(f"the layers must be a list of (W, b), each an array of numbers: {error}") from None
    widths = [inputs, *(len(b) for _, b in given)]
    for arranged in (given, [(W.T, b) for W, b in given]):
        if given and widths[-1] == 1 and [W.shape for W, _ in arranged] == list(zip(widths[1:], widths, strict=False)):
            return arranged
    found = ", ".join(f"W {list(W.shape)} with b [{len(b)}]" for W, b in given) or "none"
    raise ModelError(f"the layers must lead from the {inputs:,} numbers that `embed` gives to one output, not {found}")
