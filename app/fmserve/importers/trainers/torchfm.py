"""torchfm's FM, DeepFM, Wide&Deep, FNN, NFM, DCN and FFM. All fields share one table of rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.files import Stream
from fmserve.importers.id_fields import IdField, first_rows
from fmserve.importers.importer import Importer
from fmserve.importers.networks import cross_network, on_whole_vectors
from fmserve.importers.options import ImportOptions
from fmserve.importers.state_dict import StateDict, as_layer
from fmserve.importers.weights import ImportedWeights
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.network.reference import Layer, Network, Pooling

_CLASSES = {
    "fm": "FactorizationMachineModel",
    "deepfm": "DeepFactorizationMachineModel",
    "wd": "WideAndDeepModel",
    "fnn": "FactorizationSupportedNeuralNetworkModel",
    "nfm": "NeuralFactorizationMachineModel",
    "dcn": "DeepCrossNetworkModel",
    "ffm": "FieldAwareFactorizationMachineModel",
}
_NOT_SERVED = {  # By how one of their keys starts.
    "cin.": "xDeepFM",
    "self_attns.": "AutoInt",
    "afm.": "AFM",
    "LNN.": "AFN",
    "pn.": "PNN",
    "fc.": "NCF",
    "bn.": "FNFM",
}
_MODULES_A_LAYER = 4  # Dense, BatchNorm, ReLU and dropout.


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    if options.kind not in (None, *_CLASSES):
        raise InputError(f"--kind for torchfm is one of {', '.join(_CLASSES)}, not {quote(options.kind or '')}")
    state = StateDict(stream)
    state.refuse_others("torchfm", _NOT_SERVED)
    kind = options.kind or _kind_by_keys(state)
    if kind == "dcn":
        return _read_dcn(state, options)
    V = _field_aware_vectors(state) if kind == "ffm" else state.take("embedding.embedding.weight", [None, None])
    w0, w = 0.0, np.zeros(len(V), np.float32)
    if kind != "fnn":
        w0, w = state.take("linear.bias", [1]).item(), state.take("linear.fc.weight", [len(V), 1])[:, 0]
    layers = [] if kind in ("fm", "ffm") else _layers(state, V.shape[1] if kind == "nfm" else None)
    state.expect_all_taken(f"torchfm's {_CLASSES[kind]}")

    fields = _fields(options, len(V))
    weights = ImportedWeights("torchfm", w0, w, V, id_fields=fields)
    if kind == "ffm":
        _expect_field_count(fields, V.shape[1])
        for index, (field, first_row) in enumerate(zip(fields, first_rows(fields), strict=False)):
            V[first_row : first_row + field.size, index] = 0  # Never trained: a field has one value there.
    if not layers:
        return weights
    if kind != "nfm":
        _expect_field_count(fields, layers[0][0].shape[1] / V.shape[1])
    network = Network(w0, w, V, _summed(fields), kind == "deepfm", "products" if kind == "nfm" else "vectors", layers)
    return replace(weights, network=network, may_have_pairs=kind in ("deepfm", "wd"))


def _read_dcn(state: StateDict, options: ImportOptions) -> ImportedWeights:
    """Its `linear` is the output layer, and it has no linear weights."""
    V, crossing = state.take("embedding.embedding.weight", [None, None]), list[Layer]()
    fields, k = _fields(options, len(V)), V.shape[1]
    while not crossing or state.keys_under(f"cn.w.{len(crossing)}."):
        W = state.take(f"cn.w.{len(crossing)}.weight", [1, None])
        _expect_field_count(fields, W.size / k)
        crossing.append((W, state.take(f"cn.b.{len(crossing)}", [W.size])))
    widths, inputs = [k] * len(fields), k * len(fields)
    hidden = _hidden_layers(state, inputs)
    output = state.take_dense("linear", inputs + (len(hidden[-1][1]) if hidden else 0), 1)
    state.expect_all_taken(f"torchfm's {_CLASSES['dcn']}")
    dense, cross = cross_network("vector", widths, crossing, [], hidden, output)
    w = np.zeros(len(V), np.float32)
    network = Network(0.0, w, V, _summed(fields), False, "vectors", on_whole_vectors(dense, widths, k), cross)
    return ImportedWeights("torchfm", 0.0, w, V, id_fields=fields, network=network)


def _summed(fields: Sequence[IdField]) -> NDArray[np.int32]:
    return np.array([[Pooling.SUM, ABSENT]] * len(fields), np.int32)


def _kind_by_keys(state: StateDict) -> str:
    """DeepFM stands for Wide&Deep too, which has the same keys."""
    if state.keys_under("ffm."):
        return "ffm"
    if state.keys_under("cn."):
        return "dcn"
    if not state.keys_under("mlp."):
        return "fm"
    if state.keys_under("fm.1."):
        return "nfm"
    return "deepfm" if state.keys_under("linear.") else "fnn"


def _field_aware_vectors(state: StateDict) -> NDArray[np.float32]:
    """Table f holds every row's vector towards field f."""
    tables = [state.take("ffm.embeddings.0.weight", [None, None])]
    while (key := f"ffm.embeddings.{len(tables)}.weight") in state:
        tables.append(state.take(key, tables[0].shape))
    return np.stack(tables, axis=1)


def _hidden_layers(state: StateDict, inputs: int | None) -> list[Layer]:
    layers: list[Layer] = []
    while state.keys_under(f"mlp.mlp.{(module := _MODULES_A_LAYER * len(layers)) + 1}."):
        layers.append(state.fold_batch_norm(state.take_dense(f"mlp.mlp.{module}", inputs), f"mlp.mlp.{module + 1}"))
        inputs = len(layers[-1][1])
    return layers


def _layers(state: StateDict, product_count: int | None) -> list[Layer]:
    """`product_count` is NFM's k, whose products go through a BatchNorm before the first layer."""
    layers = _hidden_layers(state, product_count)
    inputs = len(layers[-1][1]) if layers else product_count
    layers.append(state.take_dense(f"mlp.mlp.{_MODULES_A_LAYER * len(layers)}", inputs, 1))
    if product_count:
        (W, b), (scale, shift) = layers[0], state.take_batch_norm("fm.1", product_count)
        layers[0] = as_layer(W * scale, b + W @ shift)
    return layers


def _fields(options: ImportOptions, row_count: int) -> list[IdField]:
    if not (sizes := options.field_sizes):
        raise InputError(
            "a torchfm file does not record its fields. Give the model's field_dims in order, "
            f"as in --field-sizes 90,70,50. They add up to {row_count:,}"
        )
    if sum(sizes) != row_count:
        raise InputError(f"--field-sizes adds up to {sum(sizes):,}, but the model has {row_count:,} rows")
    names = options.fields or [f"f{index}" for index in range(len(sizes))]
    if len(names) != len(sizes):
        raise InputError(f"--fields gives {len(names)} names, and --field-sizes gives {len(sizes)} fields")
    return [IdField(name, size) for name, size in zip(names, sizes, strict=True)]


def _expect_field_count(fields: Sequence[IdField], count: float) -> None:
    if len(fields) != count:
        raise InputError(f"--field-sizes gives {len(fields)} fields, but the model's shapes are those of {count:g}")


IMPORTER = Importer(read, own_options=("--field-sizes",), what_to_check="the order of --field-sizes")
