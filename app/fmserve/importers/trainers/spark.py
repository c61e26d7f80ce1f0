"""The folder that Spark MLlib's FMClassificationModel saves: a line of JSON, and one row of Parquet."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.files import BLOCK_BYTES, Progress, Stream, opened
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.trainer_rows import libsvm_from_one
from fmserve.importers.weights import NOT_A_WEIGHT, ONLY_CLASSIFIERS, ImportedWeights, first_unfit

_CLASSIFIER = "org.apache.spark.ml.classification.FMClassificationModel"
_DENSE = 1


class _Metadata(msgspec.Struct):
    model_class: str = msgspec.field(name="class")


def _refuse_file(stream: Stream, options: ImportOptions) -> ImportedWeights:
    raise InputError("expected the folder that Spark's `model.save` wrote, found a file")


def read(folder: Path, progress: Progress) -> ImportedWeights:
    with opened(_parts(folder, "metadata", "part-00000*")[0]) as stream:
        _expect_classifier(stream.readline(BLOCK_BYTES))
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


def _expect_classifier(line: bytes) -> None:
    try:
        found = msgspec.json.decode(line, type=_Metadata).model_class
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"line 1: Spark's metadata is cut short or damaged: {error}") from None
    if found.endswith(".FMRegressionModel"):
        raise InputError(f"this {ONLY_CLASSIFIERS}. Train an FMClassifier")
    if found.endswith(".PipelineModel"):
        raise InputError("this is a whole pipeline. Give the FMClassifier's own folder, which is under stages/")
    if found != _CLASSIFIER:
        raise InputError(f"expected an FMClassificationModel, found {quote(found.rpartition('.')[2])}")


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
    _refuse_file,
    read,
    note_without_vocabulary="Rows count from 0: index i of a Spark libsvm file is row i − 1 in a request.",
)
