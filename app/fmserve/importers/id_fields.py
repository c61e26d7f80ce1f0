"""Fields whose values are ids counted from 0, each with a run of rows of its own, as PyTorch's models have them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fmserve.errors import InputError, listed, quote
from fmserve.features.text.growable_arrays import GrowingTexts
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import MISSING_ROW, RARE_ROW, ROW, Categories, Number, Vocabulary, from_fields

_IDS_AT_ONCE = 1 << 16


class IdField(NamedTuple):
    name: str
    size: int
    is_list: bool = False
    is_number: bool = False  # It has one row, and no ids.


def first_rows(fields: Sequence[IdField]) -> list[int]:
    """Each field's, and then the count of rows."""
    return [0, *accumulate(field.size for field in fields)]


def vocabulary_of_ids(fields: Sequence[IdField]) -> Vocabulary:
    """An id past its field is unseen: it never reads the next field."""
    return from_fields(
        [
            Number(field.name, first_row) if field.is_number else Categories(field.name, _ids(field.size), first_row)
            for field, first_row in zip(fields, first_rows(fields), strict=False)
        ]
    )


def _ids(count: int) -> Texts:
    ids = GrowingTexts()
    for start in range(0, count, _IDS_AT_ONCE):
        ids.add(Texts.of(map(str, range(start, min(count, start + _IDS_AT_ONCE)))))
    return ids.texts()


def expect_same_fields(vocabulary: Vocabulary, fields: Sequence[IdField]) -> None:
    """Raise unless field i of the vocabulary names rows of field i alone. A score depends on which field is which."""
    values, others = vocabulary.values.stored_keys(), vocabulary.fields[:, [ROW, MISSING_ROW, RARE_ROW]]
    rows, named = np.append(values.numbers, others[others >= 0]), np.append(values.groups, np.nonzero(others >= 0)[0])
    owners = np.searchsorted(first_rows(fields), rows, "right") - 1
    if unnamed := [fields[index].name for index in np.setdiff1d(np.arange(len(fields)), owners)]:
        raise InputError(
            f"it names no row of {listed(unnamed)}. A row is its id plus the sizes of all the fields before its own"
        )
    if (wrong := np.flatnonzero(named != owners)).size:
        at = wrong[rows[wrong].argmin()]
        raise InputError(
            f"its fields must be the model's {len(fields)}, one for one, but "
            f"{quote(vocabulary.field_name(named[at]))} names row {rows[at]}, which is in {fields[owners[at]].name}"
        )
