"""Feature hashing, as scikit-learn's and Spark's FeatureHasher do it: the second way from a value to a row.

h is the MurmurHash3 of `field=value` for a category, and of `field` for a number. Among n rows,

    scikit-learn:  seed 0,   row |h| mod n,  and under alternate_sign x becomes −x if h < 0
    Spark:         seed 42,  row h mod n

A hashed vocabulary has no values. Each category's field keeps the hash's progress through `field=`, and its last row.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from fmserve.features.text.texts import Texts
from fmserve.features.text.values import working_text
from fmserve.features.vocabulary import (
    EXACT,
    HASHER,
    JAVA_DOUBLE,
    PREFIX_LENGTH,
    PREFIX_STATE,
    PREFIX_TAIL,
    PYTHON_DOUBLE,
    ROW,
    SPELLING,
    Categories,
    Number,
    Vocabulary,
    from_fields,
    is_hashed,
)
from fmserve.kernels.compiling import Bytes, inline, kernel, read_only
from fmserve.kernels.murmur import absorb, finish


class Hasher(IntEnum):
    SKLEARN = 1
    SKLEARN_ALTERNATE_SIGN = 2
    SPARK = 3


_SPARK, _ALTERNATE_SIGN = Hasher.SPARK.value, Hasher.SKLEARN_ALTERNATE_SIGN.value
_SPARK_SEED = 42


def hashed_vocabulary(
    hasher: Hasher,
    row_count: int,
    names: Sequence[str],
    numbers: Collection[str],
    doubles: Collection[str] = (),
    renamed: Mapping[str, str] | None = None,
) -> Vocabulary:
    """Each of `names` is a category, unless it is among `numbers`. `doubles` are categories of floats.

    `renamed` has a field's name in requests, where that is not the one that was hashed.
    """
    fields: list[Categories | Number] = []
    columns = np.zeros((len(names), PREFIX_LENGTH + 1), np.int64)
    for name, own in zip(names, columns, strict=True):
        start = (name if name in numbers else f"{name}=").encode()
        text = working_text(np.frombuffer(start, np.uint8))
        own[PREFIX_STATE], own[PREFIX_TAIL], row, sign = _hash_start(text, len(start), hasher.value, row_count)
        own[HASHER], own[PREFIX_LENGTH] = hasher, len(start)
        in_requests = (renamed or {}).get(name, name)
        if name in numbers:
            fields.append(Number(in_requests, row, scale=sign))
        else:
            fields.append(Categories(in_requests, Texts.of([]), 0))
            own[SPELLING] = EXACT if name not in doubles else JAVA_DOUBLE if hasher == _SPARK else PYTHON_DOUBLE
    vocabulary = from_fields(fields)
    columns[:, : vocabulary.fields.shape[1]] = vocabulary.fields
    columns[[name not in numbers for name in names], ROW] = row_count - 1
    return vocabulary._replace(fields=read_only(columns.astype(np.int32), np.int32))


@inline
def takes_booleans(vocabulary: Vocabulary, field: int) -> bool:
    """Whether a number's field takes them as 1 and 0, as scikit-learn does. Spark makes categories of them."""
    return is_hashed(vocabulary) and vocabulary.fields[field, HASHER] != _SPARK


@inline
def _row_and_sign(h: int, hasher: int, row_count: int) -> tuple[int, float]:
    """Nothing here is negative, so that the division needs only 32 bits."""
    remainder = np.int64(np.uint32(np.uint32(abs(h)) % np.uint32(row_count)))
    row = row_count - remainder if (hasher == _SPARK) & (h < 0) & (remainder > 0) else remainder
    return int(row), 1.0 - 2 * ((hasher == _ALTERNATE_SIGN) & (h < 0))


@inline
def hash_entry(text: Bytes, vocabulary: Vocabulary, entry: Any) -> None:
    """Give a PENDING entry its row, and its x its sign."""
    field, start = vocabulary.fields[np.uint32(entry.field)], entry.start + 0
    state, tail, length = field[PREFIX_STATE] + 0, field[PREFIX_TAIL] + 0, field[PREFIX_LENGTH] + 0
    state, tail, length = absorb(state, tail, length, text, start, start + entry.length)
    entry.row, sign = _row_and_sign(finish(state, tail, length), field[HASHER], field[ROW] + 1)
    entry.x *= sign


@kernel
def _hash_start(text: Bytes, length: int, hasher: int, row_count: int) -> tuple[int, int, int, float]:
    """The state and the tail after a text, and the row and the sign that it has if nothing follows."""
    state, tail, _ = absorb(_SPARK_SEED if hasher == _SPARK else 0, 0, 0, text, 0, length)
    row, sign = _row_and_sign(finish(state, tail, length), hasher, row_count)
    return state, tail, row, sign
