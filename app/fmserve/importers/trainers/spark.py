"""The folder that Spark MLlib's FMClassificationModel saves: a line of JSON, and one row of Parquet.

A pipeline's folder has such a folder for each stage. One of a FeatureHasher and that classifier is served.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fmserve.errors import InputError, faults_in, listed, quote
from fmserve.features.hashing import Hasher
from fmserve.files import BLOCK_BYTES, Progress, opened
from fmserve.importers.hashed_fields import with_hashing
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.trainer_rows import libsvm_from_one
from fmserve.importers.weights import NOT_A_WEIGHT, ONLY_CLASSIFIERS, ImportedWeights, first_unfit

_CLASSIFIER = "org.apache.spark.ml.classification.FMClassificationModel"
_HASHER = "org.apache.spark.ml.feature.FeatureHasher"
_PIPELINE = "org.apache.spark.ml.PipelineModel"
_DENSE = 1
Settings = TypeVar("Settings")


class _Metadata(msgspec.Struct, rename="camel"):
    model_class: str = msgspec.field(name="class")
    param_map: dict[str, Any] = {}
    default_param_map: dict[str, Any] = {}


class _PipelineSettings(msgspec.Struct, rename="camel"):
    stage_uids: list[str]


class _HasherSettings(msgspec.Struct, rename="camel"):
    input_cols: list[str]
    output_col: str
    num_features: int
    categorical_cols: list[str] = []


class _ClassifierSettings(msgspec.Struct, rename="camel"):
    features_col: str


def read(folder: Path, options: ImportOptions, progress: Progress) -> ImportedWeights:
    if _metadata(folder).model_class != _PIPELINE:
        note = "Rows count from 0: index i of a Spark libsvm file is row i − 1 in a request."
        return replace(_read_classifier(folder, progress), notes=[] if options.vocabulary else [note])
    count = len(_settings(folder, _PipelineSettings).stage_uids)
    stages = [_parts(folder, "stages", f"{stage:0{len(str(count))}}_*")[0] for stage in range(count)]
    classes = [_metadata(stage).model_class for stage in stages]
    if classes[:-1] != [_HASHER]:
        raise InputError(
            f"{folder}: a pipeline is served if it is a FeatureHasher and an FMClassifier, and this one is "
            f"{listed([name.rpartition('.')[2] for name in classes])}. For requests that give row numbers, "
            "import the FMClassifier's own folder, which is under stages/"
        )
    weights, hasher = _read_classifier(stages[1], progress), _settings(stages[0], _HasherSettings)
    features = _settings(stages[1], _ClassifierSettings).features_col
    with faults_in(folder):
        if (hasher.output_col, hasher.num_features) != (features, len(weights.w)):
            raise InputError(
                f"its hasher writes {hasher.num_features:,} features to {quote(hasher.output_col)}, "
                f"but its classifier takes {len(weights.w):,} from {quote(features)}"
            )
        names, categorical = hasher.input_cols, hasher.categorical_cols
        if strange := [name for name in options.numeric if name not in names or name in categorical]:
            raise InputError(
                f"--numeric names {listed(strange)}, but a number is one of the hasher's inputCols that is not among "
                f"its categoricalCols: {listed([name for name in names if name not in categorical], 100)}"
            )
        # Spark cannot hash a column with a dot in its name, as the fields of a nested request have.
        renamed = {column: field or column for column, _, field in (text.partition("=") for text in options.fields)}
        if strange := [column for column in renamed if column not in names]:
            raise InputError(f"--fields names {listed(strange)}, and the hasher's inputCols are {listed(names, 100)}")
        return with_hashing(weights, Hasher.SPARK, names, categorical, options, renamed)


def _metadata(folder: Path) -> _Metadata:
    with opened(_parts(folder, "metadata", "part-00000*")[0]) as stream:
        try:
            return msgspec.json.decode(stream.readline(BLOCK_BYTES), type=_Metadata)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"line 1: Spark's metadata is cut short or damaged: {error}") from None


def _settings(folder: Path, settings: type[Settings]) -> Settings:
    metadata = _metadata(folder)
    try:
        return msgspec.convert(metadata.default_param_map | metadata.param_map, settings)
    except msgspec.ValidationError as error:
        raise InputError(f"{folder}: Spark's metadata is damaged: {error}") from None


def _read_classifier(folder: Path, progress: Progress) -> ImportedWeights:
    found = _metadata(folder).model_class
    if found.endswith(".FMRegressionModel"):
        raise InputError(f"{folder}: this {ONLY_CLASSIFIERS}. Train an FMClassifier")
    if found != _CLASSIFIER:
        raise InputError(f"{folder}: expected an FMClassificationModel, found {quote(found.rpartition('.')[2])}")
    # Spark may leave parts without rows beside the one that holds the model.
    models = []
    for path in _parts(folder, "data", "part-*.parquet"):
        with opened(path, progress) as stream:
            try:
                table = pq.ParquetFile(stream, page_checksum_verification=True).read(use_threads=False)
                models += [_weights(table, row) for row in range(min(table.num_rows, 2))]
            except (pa.ArrowException, OSError, KeyError, TypeError, ValueError, AttributeError) as error:
                size = path.stat().st_size
                raise InputError(f"these {size:,} bytes are cut short, damaged or no FM's Parquet: {error}") from None
    if len(models) != 1:
        raise InputError(f"{folder / 'data'}: expected one row that holds a model, found {len(models)}")
    return models[0]


def _parts(folder: Path, name: str, pattern: str) -> list[Path]:
    if parts := sorted((folder / name).glob(pattern)):
        return parts
    raise InputError(f"{folder}: there is no {name}/{pattern}. Give the folder that Spark's `model.save` wrote")


def _weights(table: Any, row: int) -> ImportedWeights:
    linear, factors = table["linear"][row], table["factors"][row]
    n, k = factors["numRows"].as_py(), factors["numCols"].as_py()
    V = _floats(factors["values"].values, "factors")
    if factors["type"].as_py() != _DENSE or min(n, k) < 1 or len(V) != n * k:
        raise InputError(f"expected a dense matrix of {n:,} × {k:,} factors, found {len(V):,} numbers")

    w = _floats(linear["values"].values, "linear")
    size = len(w) if linear["type"].as_py() == _DENSE else linear["size"].as_py()
    if size != n:
        raise InputError(f"expected {n:,} linear weights to fit the factors, found {size:,}")
    if linear["type"].as_py() != _DENSE:  # as with fitLinear=False
        indices, values, w = linear["indices"].values.to_numpy(), w, np.zeros(n, np.float32)
        if len(indices) != len(values) or ((indices < 0) | (indices >= n)).any():
            raise InputError(f"the indices of the linear weights do not fit their values and {n:,} features")
        w[indices] = values

    w0 = _floats(table["intercept"][row : row + 1], "intercept").item()
    order: Literal["C", "F"] = "C" if factors["isTransposed"].as_py() else "F"
    return ImportedWeights("Spark", w0, w, V.reshape((n, k), order=order), parse_row=libsvm_from_one)


def _floats(array: Any, column: str) -> NDArray[np.float32]:
    numbers: NDArray[np.float64] = array.to_numpy(zero_copy_only=False)
    if (unfit := first_unfit(numbers)) is not None:
        raise InputError(f"value {unfit:,} of {column} is {numbers[unfit]}, which is {NOT_A_WEIGHT}")
    return numbers.astype(np.float32)


IMPORTER = Importer(
    read_folder=read,
    folder_holds="what Spark's `model.save` wrote",
    what_to_check="--numeric and --double",
)
