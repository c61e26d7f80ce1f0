"""Choosing, joining and matching many texts at once, without Arrow, which the demo must do without."""

import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts
from fmserve.kernels.hash_table import Keys, number_distinct


def chosen(texts: Texts, is_chosen: NDArray[np.bool_]) -> Texts:
    lengths = np.diff(texts.offsets)
    return Texts(_own_data(texts)[np.repeat(is_chosen, lengths)], np.append(0, np.cumsum(lengths[is_chosen])))


def joined(first: Texts, second: Texts) -> Texts:
    lengths = np.append(np.diff(first.offsets), np.diff(second.offsets))
    return Texts(np.append(_own_data(first), _own_data(second)), np.append(0, np.cumsum(lengths)))


def index_in(texts: Texts, distinct: Texts) -> NDArray[np.int32]:
    """Each text's index in `distinct`, or `distinct.count` if it is not there."""
    if not distinct.count:
        return np.zeros(texts.count, np.int32)
    both = joined(distinct, texts)
    numbers, _ = number_distinct(Keys(both.data, both.offsets[:-1], both.offsets[1:], np.zeros(both.count, np.int32)))
    return np.minimum(numbers[distinct.count :], np.int32(distinct.count))


def is_in(texts: Texts, distinct: Texts) -> NDArray[np.bool_]:
    return index_in(texts, distinct) < distinct.count


def _own_data(texts: Texts) -> NDArray[np.uint8]:
    return texts.data[texts.offsets[0] : texts.offsets[-1]]
