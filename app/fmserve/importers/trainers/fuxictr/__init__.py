"""FuxiCTR's FM, DeepFM and DCNv2, from a folder of its weights, its two JSON files and its two YAML files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fmserve.errors import InputError, faults_in
from fmserve.features.vocabulary import from_fields
from fmserve.files import Progress, opened
from fmserve.importers.file_signatures import expect_format
from fmserve.importers.importer import Importer
from fmserve.importers.networks import cross_network, on_whole_vectors, stack_tables
from fmserve.importers.options import ImportOptions
from fmserve.importers.state_dict import StateDict
from fmserve.importers.trainers.fuxictr.fields import read_scales, take_fields
from fmserve.importers.trainers.fuxictr.folder import Experiment, read_folder
from fmserve.importers.weights import ImportedWeights
from fmserve.models.network.reference import Cross, Layer, Network


class _Layers(NamedTuple):
    dense: list[Layer]
    cross: Cross | None = None


def read(path: Path, options: ImportOptions, progress: Progress) -> ImportedWeights:
    folder = read_folder(path)
    experiment, has_pairs = folder.experiment, folder.experiment.model != "DCNv2"
    scales = read_scales(options.scales, folder.fields)
    with opened(folder.weights, progress) as stream:
        expect_format(stream, "fuxictr")
        state = StateDict(stream)
        state.refuse_others("FuxiCTR", {})
        fields = take_fields(state, folder.fields, scales, has_linear_part=has_pairs)
        widths = [field.table.vectors.shape[1] for field in fields]
        if has_pairs and len(set(widths)) > 1:
            raise InputError(f"its fields' vectors differ in length, which those of {experiment.model} cannot")
        w0 = state.take("fm.lr_layer.bias", [1]).item() if has_pairs else 0.0
        dense, cross = _take_layers(state, experiment, widths)
        state.expect_all_taken(f"FuxiCTR's {experiment.model}, as model_config.yaml describes it,")
    w, V = stack_tables([field.table for field in fields])
    with faults_in(path / "feature_vocab.json"):
        vocabulary = from_fields([field.naming for field in fields])
    network = None
    if dense or cross or any(field.feature.type == "sequence" for field in folder.fields):
        pooling = np.array([field.pooling for field in fields], np.int32)
        network = Network(w0, w, V, pooling, has_pairs, "vectors", on_whole_vectors(dense, widths, V.shape[1]), cross)
    return ImportedWeights("FuxiCTR", w0, w, V, vocabulary, network=network, takes_raw_rows=True)


def _take_layers(state: StateDict, experiment: Experiment, widths: list[int]) -> _Layers:
    inputs = sum(widths)
    if experiment.model == "FM":
        return _Layers([])
    if experiment.model == "DeepFM":
        layers = _take_block(state, "mlp.mlp", inputs)
        if len(layers[-1][1]) != 1:
            raise InputError(f"expected the last layer of mlp.mlp to have one output, found {len(layers[-1][1])}")
        return _Layers(layers)
    structure = experiment.model_structure
    crossing = [
        state.take_dense(f"crossnet.cross_layers.{layer}", inputs, inputs)
        for layer in range(experiment.num_cross_layers)
    ]
    after = _take_block(state, "stacked_dnn.mlp", inputs) if "stacked" in structure else []
    beside = _take_block(state, "parallel_dnn.mlp", inputs) if "parallel" in structure else []
    outputs = (len(after[-1][1]) if after else inputs) + (len(beside[-1][1]) if beside else 0)
    return _Layers(*cross_network("matrix", widths, crossing, after, beside, state.take_dense("fc", outputs, 1)))


def _take_block(state: StateDict, name: str, inputs: int) -> list[Layer]:
    """Its modules are numbered in order, ReLU and dropout among them. A BatchNorm comes right after its layer."""
    steps = (key.removeprefix(f"{name}.").partition(".")[0] for key in state.keys_under(f"{name}."))
    layers: list[Layer] = []
    for module in sorted({int(step) for step in steps if step.isdecimal() and len(step) < 10}) or [0]:
        if layers and f"{name}.{module}.weight" not in state:  # A BatchNorm, which has been folded in.
            continue
        layer, following = state.take_dense(f"{name}.{module}", inputs), f"{name}.{module + 1}"
        layers.append(state.fold_batch_norm(layer, following) if state.keys_under(f"{following}.") else layer)
        inputs = len(layer[1])
    return layers


IMPORTER = Importer(
    read_folder=read,
    folder_holds="FuxiCTR's weights, feature_map.json, feature_vocab.json, model_config.yaml and dataset_config.yaml",
    vocabulary_names="nothing",
    own_options=("--scale",),
    what_to_check="--scale",
)
