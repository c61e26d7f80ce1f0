"""A catalog's own vocabulary, which gives each of its ads' distinct values a *code*."""

from collections.abc import Sequence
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
    """Ad i has the values `keys[indices[starts[i]:starts[i + 1]]]`. A key's group is its column. Keys may repeat."""

    keys: Keys
    indices: NDArray[np.integer]
    starts: NDArray[np.int64]


def values_of_columns(columns: Sequence[Column], count: int) -> AdValues:
    sizes = sum((np.bincount(column.ads, minlength=count) for column in columns), np.zeros(count, np.int64))
    starts = np.append(0, sizes.cumsum())
    keys, first_keys = joined_keys([keys_of(canonical(column.values), at) for at, column in enumerate(columns)])
    indices, ends = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for column, first_key in zip(columns, first_keys, strict=True):
        _append_to_ads(column.codes + np.int32(first_key), column.ads, ends, indices)
    return AdValues(keys, indices, starts)


def keys_of(texts: Texts, group: int) -> Keys:
    return Keys(texts.data, texts.offsets[:-1], texts.offsets[1:], np.full(texts.count, group, np.int32))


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
    distinct, first = number_distinct(values.keys)
    is_used_key, is_used = np.zeros(len(distinct), bool), np.zeros(len(first), bool)
    is_used_key[values.indices] = True
    is_used[distinct[is_used_key]] = True
    (text, starts, ends, groups), first = values.keys, first[is_used]
    used = np.flatnonzero(np.bincount(groups[first]))
    fields = np.searchsorted(used, groups[first]).astype(np.int32)
    table = build_hash_table(Keys(text, starts[first], ends[first], fields))
    names = from_fields([Categories(columns[field], Texts.of([]), 0) for field in used.tolist()])
    return names._replace(values=table), len(first), (np.cumsum(is_used, dtype=np.int32) - 1)[distinct][values.indices]


@kernel
def _append_to_ads(items: Ints, ads: Ints, ends: WritableLongs, all_items: WritableInts) -> None:
    for at in range(len(ads)):
        all_items[ends[ads[at]]] = items[at]
        ends[ads[at]] += 1
