"""DeepCTR-Torch's DeepFM, WDL and DCN. Each field has tables of its own, under its name.

The net takes the one-valued fields, then the lists, then the dense numbers. The file's keys are sorted by name, and
do not tell these kinds apart, so the user lists the fields of each. The linear part has its own order of the numbers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from fmserve.errors import InputError, listed, quote
from fmserve.files import Stream
from fmserve.importers.id_fields import IdField, first_rows
from fmserve.importers.importer import Importer
from fmserve.importers.networks import FieldTable, cross_network, on_whole_vectors, stack_tables
from fmserve.importers.options import ImportOptions
from fmserve.importers.state_dict import StateDict
from fmserve.importers.weights import ImportedWeights
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.network.reference import PADDING_ROW, CrossKind, Layer, Network, Pooling

_VECTORS, _WEIGHTS, _NUMBERS_WEIGHTS = "embedding_dict.", "linear_model.embedding_dict.", "linear_model.weight"
# How a list is pooled, and whether its id 0 is padding. It is not where a `length_name` says how many ids count.
_POOLS = {
    "mean": (Pooling.MEAN, True),
    "sum": (Pooling.SUM, True),
    "mean:length": (Pooling.MEAN, False),
    "sum:length": (Pooling.SUM, False),
}
_NOT_SERVED = {  # By how one of their keys starts.
    "crossnet.U_list": "DCNMix",
    "cin.": "xDeepFM",
    "int_layers.": "AutoInt",
    "SE.": "FiBiNET",
    "fm.attention": "AFM",
    "ltl.": "AFN",
    "vector_wise_net.": "DIFM",
    "factor_estimating_net.": "IFM",
    "conv_layer.": "CCPM",
    "second_order_embedding_dict.": "ONN",
    "outterproduct.": "PNN",
    "interest_extractor.": "DIEN",
    "attention.": "DIN",
    "region_linear_model.": "MLR",
    "ctr_dnn.": "ESMM",
    "expert_dnn.": "MMOE",
    "specific_experts.": "PLE",
    "bottom_dnn.": "SharedBottom",
}
_RELU_ASSUMED = "The file does not record the activation, so it is taken to be ReLU, which is DeepCTR's default."


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    pools = [_read_pool(text) for text in options.pools]
    state = StateDict(stream)
    state.refuse_others("DeepCTR", _NOT_SERVED)
    is_dcn = "crossnet.kernels" in state
    if options.kind not in ((None, "dcn") if is_dcn else (None, "deepfm", "wd")):
        raise InputError(
            f"--kind for this file is {'dcn' if is_dcn else 'deepfm or wd'}, not {quote(options.kind or '')}"
        )
    names = [*options.fields, *(name for name, _ in pools)]
    numbers = [*options.numeric, *(name for name in options.linear_numeric if name not in options.numeric)]
    _expect_names(state, names, numbers)
    tables = [_take_tables(state, name) for name in names]
    widths = [vectors.shape[1] for vectors, _ in tables]
    has_one_k = len(set(widths) - {0}) <= 1
    if options.kind == "deepfm" and not has_one_k:
        raise InputError("its fields' vectors differ in length, so it has no pairs. Give --kind wd")

    lists = dict(pools)
    fields = [IdField(name, len(weights), name in lists) for name, (_, weights) in zip(names, tables, strict=True)]
    fields += [IdField(name, 1, is_number=True) for name in numbers]
    starts = first_rows(fields)
    no_weights = FieldTable(np.zeros((1, 0), np.float32), np.zeros(1, np.float32))
    w, V = stack_tables(tables + [no_weights] * len(numbers))
    pooling = np.array([[Pooling.NUMBER if field.is_number else Pooling.SUM, ABSENT] for field in fields], np.int32)
    for index, (_, pool) in enumerate(pools, len(options.fields)):
        how, is_padded = _POOLS[pool]
        pooling[index] = how, starts[index] if is_padded else ABSENT

    cross_kind, crossing = _take_cross_layers(state) if is_dcn else (None, [])
    crossed = len(crossing[0][1]) if crossing else None
    hidden = _take_hidden_layers(state, crossed)
    outputs = (crossed or 0) + (len(hidden[-1][1]) if hidden else 0)
    layers = [*hidden, (state.take("dnn_linear.weight", [1, outputs]), np.zeros(1, np.float32))] if outputs else []
    numbers_weights = state.take(_NUMBERS_WEIGHTS, [None, 1])[:, 0] if _NUMBERS_WEIGHTS in state else w[:0]
    w0 = state.take("out.bias", [1]).item()
    state.expect_all_taken("DeepCTR's DeepFM, WDL or DCN with ReLU")
    dense_inputs = (crossed or layers[0][0].shape[1]) - sum(widths) if layers else 0
    _expect_numbers(options, len(numbers_weights), dense_inputs)
    for name, weight in zip(options.linear_numeric or numbers, numbers_weights, strict=False):
        w[starts[len(names) + numbers.index(name)]] = weight

    widths += [1] * dense_inputs + [0] * (len(numbers) - dense_inputs)
    layers, cross = (
        cross_network(cross_kind, widths, crossing, [], hidden, layers[-1]) if cross_kind else (layers, None)
    )
    network = Network(w0, w, V, pooling, False, "vectors", on_whole_vectors(layers, widths, V.shape[1]), cross)
    return ImportedWeights(
        "DeepCTR",
        w0,
        w,
        V,
        id_fields=fields,
        network=network,
        may_have_pairs=has_one_k and not is_dcn,
        caveat=_RELU_ASSUMED if hidden else "",
        notes=list(_notes(options, network, min(len(numbers_weights), dense_inputs))),
    )


def _notes(options: ImportOptions, network: Network, numbers_in_both_parts: int) -> Iterator[str]:
    if (network.pooling[:, PADDING_ROW] != ABSENT).any():
        yield "Id 0 in a list is padding. For a list with a length_name, use --pool NAME=mean:length or sum:length."
    if numbers_in_both_parts > 1 and not options.linear_numeric:
        yield (
            f"The linear part is assumed to take the dense numbers in the network's order: {listed(options.numeric)}. "
            "If linear_feature_columns has another order, give it with --linear-numeric."
        )


def _read_pool(text: str) -> tuple[str, str]:
    name, _, how = text.rpartition("=")
    if not name or how.lower() not in _POOLS:
        raise InputError(
            "--pool takes NAME=mean or NAME=sum, with :length after it if the list has a length_name, "
            f"not {quote(text)}. Lists that are pooled by max are not served"
        )
    return name, how.lower()


def _expect_names(state: StateDict, names: Sequence[str], numbers: Sequence[str]) -> None:
    keys = (key.removeprefix(prefix) for prefix in (_VECTORS, _WEIGHTS) for key in state.keys_under(prefix))
    known = sorted({key.removesuffix(".weight") for key in keys})
    if not known:
        raise InputError(f"the file has no {_VECTORS}NAME.weight, as every model of DeepCTR-Torch does")
    if repeated := [name for name, count in Counter([*names, *numbers]).items() if count > 1]:
        raise InputError(f"{listed(repeated)} is given twice among --fields, --pool and --numeric")
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"the file has no table for {listed(unknown)}. It has those of {listed(known, 100)}")
    if unplaced := [name for name in known if name not in names]:
        raise InputError(
            f"a DeepCTR file does not record its fields' order or which are lists, and {listed(unplaced, 100)} "
            "must be placed. In the order of dnn_feature_columns, give each SparseFeat in --fields A,B, "
            "each VarLenSparseFeat as --pool NAME=mean or NAME=sum, and each DenseFeat in --numeric A,B"
        )


def _take_tables(state: StateDict, name: str) -> FieldTable:
    """A field that only the net or only the linear part was given lacks the other's table."""
    vectors_key, weights_key = f"{_VECTORS}{name}.weight", f"{_WEIGHTS}{name}.weight"
    if vectors_key not in state:
        weights = state.take(weights_key, [None, 1])
        return FieldTable(weights[:, :0], weights[:, 0])
    vectors = state.take(vectors_key, [None, None])
    if weights_key not in state:
        return FieldTable(vectors, np.zeros(len(vectors), np.float32))
    return FieldTable(vectors, state.take(weights_key, [len(vectors), 1])[:, 0])


def _take_cross_layers(state: StateDict) -> tuple[CrossKind, list[Layer]]:
    biases = state.take("crossnet.bias", [None, None, 1])[:, :, 0]
    kernels = state.take("crossnet.kernels", [*biases.shape, None])
    if kernels.shape[2] not in (1, biases.shape[1]):
        raise InputError(f"expected crossnet.kernels to hold vectors or square matrices, found {list(kernels.shape)}")
    if kernels.shape[2] == 1:
        return "vector", list(zip(kernels.transpose(0, 2, 1), biases, strict=True))
    return "matrix", list(zip(kernels, biases, strict=True))


def _take_hidden_layers(state: StateDict, inputs: int | None) -> list[Layer]:
    layers: list[Layer] = []
    has_batch_norm = bool(state.keys_under("dnn.bn."))
    while state.keys_under(f"dnn.linears.{len(layers)}."):
        layer = state.take_dense(f"dnn.linears.{len(layers)}", inputs)
        layers.append(state.fold_batch_norm(layer, f"dnn.bn.{len(layers)}") if has_batch_norm else layer)
        inputs = len(layer[1])
    return layers


def _expect_numbers(options: ImportOptions, in_linear_part: int, in_net: int) -> None:
    """Unless --linear-numeric says otherwise, each part has all the dense numbers, or none."""
    linear = options.linear_numeric
    if in_net < 0 or (in_linear_part and in_net and in_linear_part != in_net and not linear):
        raise InputError(
            f"its first layer has {abs(in_net)} inputs {'more' if in_net > 0 else 'fewer'} than its fields' vectors, "
            f"and its linear part has {in_linear_part} dense numbers. If the two parts were given different numbers, "
            "name the linear part's in --linear-numeric. Fields that share an embedding_name, and models other than "
            "DeepFM, WDL and DCN, such as NFM and PNN, are not served"
        )
    if linear and not len(linear) == len(set(linear)) == in_linear_part:
        raise InputError(
            f"the linear part takes {in_linear_part} dense number(s), and --linear-numeric names {listed(linear)}. "
            "Name each DenseFeat once, in the order of linear_feature_columns"
        )
    if len(options.numeric) != (count := in_net if linear else max(in_linear_part, in_net)):
        raise InputError(
            f"the model takes {count} dense number(s), and --numeric names {len(options.numeric)}. Name each "
            "DenseFeat, in the order of dnn_feature_columns, with a name for each number of one whose dimension is "
            "above 1"
        )
    if in_linear_part == in_net and (strange := [name for name in linear if name not in options.numeric]):
        raise InputError(f"--linear-numeric names {listed(strange)}, which --numeric does not")


IMPORTER = Importer(
    read,
    vocabulary_names="ids",
    own_options=("--pool", "--numeric", "--linear-numeric"),
    what_to_check="the order of --fields, --pool, --numeric and --linear-numeric, and how each list is pooled",
    rows_need_header=True,
)
