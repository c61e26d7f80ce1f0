"""What FuxiCTR's JSON and YAML files say of a model and of its fields, and whether such a model is served."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec

from fmserve.errors import InputError, faults_in, listed, quote
from fmserve.files import opened
from fmserve.importers.file_signatures import PYTORCH_PICKLE

Content = TypeVar("Content")
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
_MODELS = ("FM", "DeepFM", "DCNv2")
MEAN_ENCODER, _SUM_ENCODER = "layers.MaskedAveragePooling()", "layers.MaskedSumPooling()"


class Feature(msgspec.Struct):
    """A field as feature_map.json has it."""

    type: str
    vocab_size: _Count = 0
    max_len: _Count = 0
    feature_encoder: Any = None
    category_processor: Any = None
    pretrained_emb: Any = None


class ColumnConfig(msgspec.Struct):
    """A field, or several alike, as dataset_config.yaml has it."""

    name: str | list[str]
    dtype: Literal["str", "int", "float"]
    type: str = ""  # A column that is not active needs none.
    max_len: _Count = 0  # 0 leaves it to the data.
    fill_na: str | int | float | None = None
    splitter: str = "^"
    padding: Literal["post", "pre"] = "post"
    normalizer: str | None = None
    preprocess: str | None = None


class Experiment(msgspec.Struct):
    """Its entry in model_config.yaml, over `Base`. The defaults are FuxiCTR's."""

    model: str
    task: Any = "binary_classification"
    model_structure: Literal["parallel", "stacked", "stacked_parallel", "crossnet_only"] = "parallel"
    num_cross_layers: Annotated[int, msgspec.Meta(ge=1)] = 3
    use_low_rank_mixture: bool = False
    hidden_activations: str | list[str | None] | None = "relu"
    dnn_activations: str | list[str | None] | None = "relu"
    use_features: list[str] | None = None
    feature_specs: list[dict[str, Any]] | None = None


class _FeatureMap(msgspec.Struct):
    dataset_id: str
    features: list[dict[str, dict[str, Any]]]


class _Dataset(msgspec.Struct):
    feature_cols: list[ColumnConfig]
    label_col: Any  # It comes last, so a file without it is cut short.


class FuxiField(NamedTuple):
    name: str
    feature: Feature
    column: ColumnConfig
    ids: dict[str, int]  # Of a category's or a sequence's values.


class Folder(NamedTuple):
    weights: Path
    experiment: Experiment
    fields: list[FuxiField]  # In the model's order.


def read_folder(folder: Path) -> Folder:
    weights = _find_weights(folder)
    feature_map = _read(folder, "feature_map.json", msgspec.json.decode, _FeatureMap)
    experiments = _read(folder, "model_config.yaml", msgspec.yaml.decode, dict[Any, dict[str, Any]])
    with faults_in(folder / "model_config.yaml"):
        experiment = _choose_experiment(experiments, feature_map.dataset_id, weights)
        _expect_served(experiment)
    datasets = _read(folder, "dataset_config.yaml", msgspec.yaml.decode, dict[Any, Any])
    with faults_in(folder / "dataset_config.yaml"):
        if feature_map.dataset_id not in datasets:
            raise InputError(f"it lacks the dataset {quote(feature_map.dataset_id)}, which feature_map.json names")
        dataset = _convert(datasets[feature_map.dataset_id], _Dataset)
    columns = {name: column for column in dataset.feature_cols for name in _names(column.name)}
    ids = _read(folder, "feature_vocab.json", msgspec.json.decode, dict[str, dict[str, _Count]])
    fields = []
    with faults_in(folder):
        for name, feature in _used_features(feature_map, experiment).items():
            if name not in columns:
                raise InputError(f"dataset_config.yaml lacks the column {quote(name)}, which feature_map.json has")
            fields.append(FuxiField(name, feature, columns[name], ids.get(name, {})))
            _expect_served_field(fields[-1])
        if not fields:
            raise InputError("feature_map.json has no features")
    return Folder(weights, experiment, fields)


def _find_weights(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors*"))
    if not found and (checkpoint := next(folder.glob("*.model"), None)):
        raise InputError(f"{checkpoint}: {PYTORCH_PICKLE}")
    if len(found) != 1:
        names = listed([path.name for path in found]) or "none"
        raise InputError(f"{folder}: expected the weights in one file that ends with .safetensors, found {names}")
    return found[0]


def _read(folder: Path, name: str, decode: Callable[..., Any], content: type[Content]) -> Content:
    if not (folder / name).is_file():
        source = "its data_root, under the dataset's name" if name.endswith(".json") else "its config folder"
        raise InputError(f"{folder}: there is no {name}. Copy it here: FuxiCTR has it in {source}")
    with opened(folder / name) as stream:
        try:
            return _convert(decode(stream.read().decode("utf-8-sig")), content)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"it is cut short or damaged: {error}") from None


def _convert(value: Any, content: type[Content]) -> Content:
    try:
        return msgspec.convert(value, content)
    except msgspec.ValidationError as error:
        raise InputError(f"it is cut short, or not as FuxiCTR has it: {error}") from None


def _names(names: Any) -> list[Any]:
    return names if isinstance(names, list) else [names]


def _choose_experiment(experiments: dict[Any, dict[str, Any]], dataset: str, weights: Path) -> Experiment:
    """The one that the weights are named after, as FuxiCTR's checkpoints are, or else the dataset's."""
    whole = {str(name): experiments.get("Base", {}) | own for name, own in experiments.items() if name != "Base"}
    names = [name for name, settings in whole.items() if settings.get("dataset_id") == dataset]
    names = [name for name in names if weights.name.startswith(f"{name}.")] or names
    if not names:
        raise InputError(f"no experiment has the dataset_id {quote(dataset)}, which feature_map.json names")
    chosen, *others = (_convert(whole[name], Experiment) for name in names)
    if any(other != chosen for other in others):
        raise InputError(
            f"the weights could be those of {listed(names)}. "
            f"Name their file after their experiment, as in {names[0]}.safetensors"
        )
    return chosen


def _expect_served(experiment: Experiment) -> None:
    if experiment.model not in _MODELS:
        raise InputError(f"the model {quote(experiment.model)} is not served. {listed(_MODELS)} are")
    if experiment.model == "DCNv2" and experiment.use_low_rank_mixture:
        raise InputError("a DCNv2 with use_low_rank_mixture, which is DCNMix, is not served")
    if experiment.task != "binary_classification":
        raise InputError(f"the task is {quote(str(experiment.task))}, and only binary_classification is served")
    activations = {"DeepFM": experiment.hidden_activations, "DCNv2": experiment.dnn_activations}
    for activation in _names(activations.get(experiment.model, [])):
        if str(activation).lower() != "relu":
            raise InputError(f"the activation {quote(str(activation))} is not served. Only ReLU is")


def _used_features(feature_map: _FeatureMap, experiment: Experiment) -> dict[str, Feature]:
    features = {name: feature for named in feature_map.features for name, feature in named.items()}
    changes = [(name, change) for change in experiment.feature_specs or () for name in _names(change.get("name"))]
    named = [*(experiment.use_features or ()), *(str(name) for name, _ in changes)]
    if unknown := [name for name in named if name not in features]:
        raise InputError(f"feature_map.json lacks {listed(unknown)}, which model_config.yaml names")
    for name, change in changes:
        features[str(name)] |= change
    with faults_in("feature_map.json"):
        used = {name: _convert(features[name], Feature) for name in experiment.use_features or features}
    return {name: feature for name, feature in used.items() if feature.type != "meta"}


def _expect_served_field(field: FuxiField) -> None:
    name, feature, column, ids = field
    encoders = (MEAN_ENCODER, _SUM_ENCODER) if feature.type == "sequence" else (None,)
    for setting, is_served in {
        "type": feature.type in ("categorical", "numeric", "sequence"),
        "feature_encoder": feature.feature_encoder in encoders,
        "category_processor": not feature.category_processor,
        "pretrained_emb": not feature.pretrained_emb,
    }.items():
        if not is_served:
            value = quote(str(getattr(feature, setting)))
            raise InputError(f"the feature {quote(name)} has the {setting} {value}, which is not served")
    if column.preprocess:
        raise InputError(
            f"FuxiCTR computes {quote(name)} with {quote(column.preprocess)}, and fmserve runs no such code. "
            "Have requests send the computed value, and take that `preprocess` out of this dataset_config.yaml"
        )
    if column.type != feature.type or (column.type == "sequence" and column.max_len not in (0, feature.max_len)):
        raise InputError(
            f"dataset_config.yaml and feature_map.json give {quote(name)} a different type or max_len, "
            "so the two are not of one dataset"
        )
    if feature.type != "numeric" and ("__OOV__" not in ids or max(ids.values()) + 1 != feature.vocab_size):
        raise InputError(
            f"feature_vocab.json does not have the {feature.vocab_size:,} ids that feature_map.json gives "
            f"{quote(name)}, __OOV__ among them, so the two are not of one dataset"
        )
