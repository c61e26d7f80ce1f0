"""From FuxiCTR's fields to rows of the weights, and to a vocabulary that does what its preprocessing does."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fmserve.errors import InputError, listed, quote
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, number_category
from fmserve.features.vocabulary import Categories, Number
from fmserve.importers.networks import FieldTable
from fmserve.importers.state_dict import StateDict, as_layer
from fmserve.importers.trainer_rows import number
from fmserve.importers.trainers.fuxictr.folder import MEAN_ENCODER, FuxiField
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.network.reference import Pooling

_TABLES = "embedding_layer.embedding_layer.embedding_layers"
_PADDING_ID = 0
PRINT_SCALES = """\
    import pickle
    with open("feature_processor.pkl", "rb") as file:
        fitted = pickle.load(file).processor_dict
    for key in fitted:
        if key.endswith("::normalizer"):
            scaler = getattr(fitted[key].normalizer, "__self__", fitted[key].normalizer)
            is_standard = hasattr(scaler, "mean_")
            center, scale = (scaler.mean_, scaler.scale_) if is_standard else (scaler.data_min_, 1 / scaler.scale_)
            print(f"--scale {key.removesuffix('::normalizer')}={center[0]},{scale[0]}")"""

Scales = Mapping[str, tuple[float, float]]  # Each normalised number's center and scale.


class ImportedField(NamedTuple):
    table: FieldTable
    naming: Categories | Number
    pooling: tuple[int, int, int] = (Pooling.SUM, ABSENT, 0)  # Its row of `Network.pooling`.


def read_scales(given: Sequence[str], fields: Sequence[FuxiField]) -> Scales:
    """Each of `given` is NAME=CENTER,SCALE."""
    wanted = [field.name for field in fields if field.feature.type == "numeric" and field.column.normalizer]
    scales: dict[str, tuple[float, float]] = {}
    for text in given:
        name, _, numbers = text.rpartition("=")
        center = scale = math.nan
        with suppress(ValueError):
            center, scale = map(float, numbers.split(","))
        if not (math.isfinite(center) and 0 < scale < math.inf):
            raise InputError(f"--scale takes NAME=CENTER,SCALE, with a scale above 0, not {quote(text)}")
        if name not in wanted or name in scales:
            raise InputError(
                f"--scale is given once for each number that has a normalizer ({listed(wanted) or 'none has'}), "
                f"so not {quote(text)}"
            )
        scales[name] = center, scale
    if lacking := [name for name in wanted if name not in scales]:
        raise InputError(
            f"only FuxiCTR's pickle holds the fitted normalizers of {listed(lacking, 100)}, and loading a pickle can "
            "run code. Give --scale NAME=CENTER,SCALE for each. Where you trust the pickle, these lines print them:\n"
            + PRINT_SCALES
        )
    return scales


def take_fields(
    state: StateDict, fields: Sequence[FuxiField], scales: Scales, *, has_linear_part: bool
) -> list[ImportedField]:
    imported, first_row = [], 0
    for field in fields:
        # A number's table is a dense layer's W, with one input.
        is_number, size = field.feature.type == "numeric", field.feature.vocab_size
        vectors = state.take(f"{_TABLES}.{field.name}.weight", [None, 1] if is_number else [size, None])
        vectors = vectors.T if is_number else vectors
        weights = np.zeros(len(vectors), np.float32)
        if has_linear_part:
            weights = state.take(f"fm.lr_layer.{_TABLES}.{field.name}.weight", [len(vectors), 1])[:, 0]
        table = FieldTable(vectors, weights)
        if is_number:
            imported.append(_number(field, table, first_row, *scales.get(field.name, (0.0, 1.0))))
        else:
            imported.append(_categories(field, table, first_row))
        first_row += len(imported[-1].table.weights)
    return imported


def _number(field: FuxiField, table: FieldTable, first_row: int, center: float, scale: float) -> ImportedField:
    """Its second row stands for a missing value, which FuxiCTR fills in before it normalises."""
    xs = np.array([1, (number(str(field.column.fill_na or 0)) - center) / scale])
    both_rows = FieldTable(*as_layer(table.vectors * xs[:, None], table.weights * xs))
    return ImportedField(both_rows, Number(field.name, first_row, first_row + 1, center=center, scale=scale))


def _categories(field: FuxiField, table: FieldTable, first_row: int) -> ImportedField:
    name, feature, column, _ = field
    is_sequence, unseen = feature.type == "sequence", field.ids["__OOV__"]
    is_text = is_sequence or column.dtype == "str"
    fill = str(("" if is_text else 0) if column.fill_na is None else column.fill_na)
    ids = {text if is_text else _as_number(text): id_ for text, id_ in field.ids.items()}
    missing = _PADDING_ID if is_sequence else ids.get(fill if is_text else _as_number(fill), unseen)
    if is_text:
        ids |= {"": missing, fill: missing}
        # A request's number or boolean is spelt `7` or `true`, which a CSV may have had as `7.0` or `True`.
        spelt = canonical(Texts.of(ids)).some(range(len(ids)))
        ids = dict(zip(spelt, ids.values(), strict=True)) | ids
    rows = first_row + np.fromiter(ids.values(), np.int64)
    if not is_sequence:
        naming = Categories(name, Texts.of(ids), rows, first_row + missing, first_row + unseen, is_exact=is_text)
        return ImportedField(table, naming)
    naming = Categories(name, Texts.of(ids), rows, ABSENT, first_row + unseen, column.splitter, is_exact=True)
    pooling = Pooling.MEAN_VECTOR if feature.feature_encoder == MEAN_ENCODER else Pooling.SUM
    kept = feature.max_len if column.padding == "post" else -feature.max_len
    return ImportedField(table, naming, (pooling, first_row + _PADDING_ID, kept))


def _as_number(text: str) -> str:
    """A category of a numeric column, as a request's number is spelt."""
    return number_category(text) if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d{1,3})?", text, re.ASCII) else text
