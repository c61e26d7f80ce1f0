"""The model that a warm start begins from: whether all of it can be trained further, its settings and its fields."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import END_EDGE, FIRST_EDGE, KIND, MISSING_ROW, NUMBER, RARE_ROW, ROW
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.training.fit.prior import FIRST_PENALTY, Hyperparameters
from fmserve.training.training_arrays import read_amounts
from fmserve.training.warm_start.training_record import RECORDED_SETTINGS, read_record

# A value with fewer remembered impressions is as good as gone. One that came three times outlasts a day of hours.
FEWEST_REMEMBERED = 0.25


class KnownCategories(NamedTuple):
    texts: Texts  # Several may share a row, or have the missing row.
    rows: NDArray[np.int32]
    impressions: NDArray[np.float32]  # How many of each text's are remembered.
    fading: float  # The share of them that this log leaves.
    missing_row: int
    rare_row: int

    def is_first_of_row(self) -> NDArray[np.bool_]:
        """Which texts are values as a log had them. A row's other spellings come after that one."""
        is_first = np.zeros(len(self.rows), bool)
        is_first[np.unique(self.rows, return_index=True)[1]] = True
        return is_first


class KnownBuckets(NamedTuple):
    edges: NDArray[np.float64]
    first_row: int
    missing_row: int
    is_remembered: bool


KnownField = KnownCategories | KnownBuckets
NO_CATEGORIES = KnownCategories(Texts.of([]), np.empty(0, np.int32), np.empty(0, np.float32), 1, ABSENT, ABSENT)


class PreviousModel:
    def __init__(self, model: Model) -> None:
        self.record = read_record(model)
        self.model, self.is_kept_whole = model, is_kept_whole(model)
        self.kinds = {field.name: field.kind for field in model.fields()}
        self.separators = {
            name: separator for index, name in enumerate(self.kinds) if (separator := model.vocabulary.separator(index))
        }
        self.factors = model.factors if model.V.any() else 0

    @cached_property
    def _values_by_field(self) -> list[tuple[Texts, NDArray[np.int32]]]:
        return self.model.vocabulary.values_by_field()

    def field(self, name: str, impressions: NDArray[np.float32], fading: float) -> KnownField | None:
        """`impressions` says how many are remembered of each row of the weights, once they have faded by `fading`."""
        vocabulary = self.model.vocabulary
        if (index := vocabulary.names.find(name)) == ABSENT:
            return None
        first_row, missing_row, rare_row, first_edge, end_edge = vocabulary.fields[
            index, [ROW, MISSING_ROW, RARE_ROW, FIRST_EDGE, END_EDGE]
        ].tolist()
        if self.kinds[name] == "buckets":
            is_kept = impressions[first_row : first_row + end_edge - first_edge + 1].max() >= FEWEST_REMEMBERED
            return KnownBuckets(vocabulary.edges[first_edge:end_edge], first_row, missing_row, bool(is_kept))
        texts, rows = self._values_by_field[index]
        return KnownCategories(texts, rows, impressions[rows], fading, missing_row, rare_row)


def first_settings(previous: PreviousModel | None, fields: Sequence[str]) -> Hyperparameters:
    """Those that a search starts from, for a model with these `fields`. libsvm's features are of the field ""."""
    if not previous:
        return Hyperparameters(np.full(len(fields), FIRST_PENALTY, np.float32))
    names, record = list(previous.kinds) or [""], previous.record
    penalties = dict.fromkeys(names, record.w_penalty)
    if "penalties" in previous.model.training_arrays:
        penalties.update(zip(names, read_amounts(previous.model, "penalties", len(names)), strict=True))
    recorded = {name: value for name in RECORDED_SETTINGS if (value := getattr(record, name))}
    return Hyperparameters(np.array([penalties.get(name) or FIRST_PENALTY for name in fields], np.float32), **recorded)


def is_kept_whole(model: Model) -> bool:
    """Whether it is of a kind that fmserve does not train. A warm start then only corrects it: see `correction/`."""
    has_numbers = (model.vocabulary.fields[:, KIND] == NUMBER).any()  # Training would put them in buckets.
    is_plain = model.family.is_trainable and model.link == "logistic" and not model.normalize
    return bool(not is_plain or has_numbers or model.vocabulary.has_exact_texts)


def require_fields(model: Model) -> None:
    """For a model that is to learn from a table."""
    if not model.has_vocabulary:
        raise InputError(
            f"model {model.version} has no vocabulary and takes only row numbers, so it cannot learn from a joined log "
            "or any other table of fields. Import it with --vocabulary, or give `fmserve train --init` libsvm rows"
        )
