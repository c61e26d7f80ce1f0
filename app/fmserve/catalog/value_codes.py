"""A catalog's own vocabulary, which gives each of its ads' distinct values a *code*."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_columns import Column
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical
from fmserve.features.vocabulary import Categories, Vocabulary, from_fields
from fmserve.kernels.compiling import Ints, WritableInts, WritableLongs, kernel
from fmserve.kernels.hash_table import Keys, build_hash_table, number_distinct


class AdValues(NamedTuple):
    """Ad i has the values `keys[indices[starts[i]:starts[i + 1]]]`. A key's group is its column. No key repeats."""

    keys: Keys
    indices: NDArray[np.int32]
    starts: NDArray[np.int64]


def values_of_columns(columns: Sequence[Column], count: int) -> AdValues:
    sizes, keys, codes = np.zeros(count, np.int64), [], []
    for group, column in enumerate(columns):
        _append_to_ads(column.codes, column.ads, sizes, np.empty(0, np.int32), 0)
        own, own_codes = keys_of(canonical(column.values), group), column.codes
        if not np.array_equal(own.text, column.values.data):  # Then 7.0 and 7 may have become one value.
            numbers, first = number_distinct(own)
            own, own_codes = chosen_keys(own, first), numbers[own_codes]
        keys.append(own)
        codes.append(own_codes)
    (all_keys, first_keys), starts = joined_keys(keys), np.append(0, sizes.cumsum())
    indices, ends = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for column, own_codes, first_key in zip(columns, codes, first_keys, strict=True):
        _append_to_ads(own_codes, column.ads, ends, indices, first_key)
    return AdValues(all_keys, indices, starts)


def keys_of(texts: Texts, group: int) -> Keys:
    return Keys(texts.data, texts.offsets[:-1], texts.offsets[1:], np.full(texts.count, group, np.int32))


def chosen_keys(keys: Keys, chosen: NDArray[np.bool_ | np.intp]) -> Keys:
    return Keys(keys.text, keys.starts[chosen], keys.ends[chosen], keys.groups[chosen])


def joined_keys(some: Sequence[Keys]) -> tuple[Keys, list[int]]:
    """Also gives the index at which each one's keys start."""
    pieces, first_keys, key_count, size = [keys_of(Texts.of([]), 0)], [], 0, 0
    for text, starts, ends, groups in some:
        pieces.append(Keys(text, size + starts, size + ends, groups))
        first_keys.append(key_count)
        key_count, size = key_count + len(starts), size + len(text)
    return Keys._make(map(np.concatenate, zip(*pieces, strict=True))), first_keys


def number_values(values: AdValues, columns: Sequence[str]) -> tuple[Vocabulary, int, NDArray[np.int32]]:
    """A vocabulary of the keys that some ad has, its size, and the code for each of `values.indices`."""
    is_used = np.zeros(len(values.keys.starts), bool)
    is_used[values.indices] = True
    keys, codes = values.keys, values.indices
    if not is_used.all():
        keys = chosen_keys(keys, is_used)
        codes = (np.cumsum(is_used, dtype=np.int32) - 1)[codes]
    has_value = np.bincount(keys.groups, minlength=len(columns)) > 0
    table = build_hash_table(keys._replace(groups=(np.cumsum(has_value, dtype=np.int32) - 1)[keys.groups]))
    names = from_fields([Categories(name, Texts.of([]), 0) for name in compress(columns, has_value)])
    return names._replace(values=table), len(keys.starts), codes


@kernel
def _append_to_ads(codes: Ints, ads: Ints, ends: WritableLongs, indices: WritableInts, first_key: int) -> None:
    """With no `indices` it only counts each ad's items."""
    for at in range(len(ads)):
        if len(indices):
            indices[ends[ads[at]]] = first_key + codes[at]
        ends[ads[at]] += 1
