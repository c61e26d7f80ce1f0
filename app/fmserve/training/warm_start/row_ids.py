"""The rows of a joined log are known by their `_id` and `_time`. A model keeps a record of those that it has learnt.

The record has a fixed greatest size. It has a key for each of the latest rows, and for all rows the stretches of time
that they lie in. So an older row counts as learnt if its time does.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.features.text.texts import Texts
from fmserve.models.model import Model
from fmserve.tables import Table, TableRows
from fmserve.training.training_arrays import training_array
from fmserve.training.warm_start.fingerprints import mixed

_MOST_KEYS = 1 << 17
_MOST_STRETCHES = 1000
_HALF = np.uint64(32)


class RowIds(NamedTuple):
    times: NDArray[np.int64]  # In microseconds since 1970.
    keys: NDArray[np.uint64]  # The time in seconds, and below it 32 bits of a hash of `_id` and `_time`.


class RowIdReader:
    def __init__(self, table: Table) -> None:
        self._has_ids = {"_id", "_time"} <= set(table.columns)
        self._times, self._keys = GrowingArray(np.int64), GrowingArray(np.uint64)

    def read(self, batch: TableRows) -> None:
        if not self._has_ids:
            return
        try:
            times = batch.single("_time").cast(pa.timestamp("ns", "UTC")).cast(pa.int64()).to_numpy() // 1000
        except pa.ArrowInvalid:  # Then `join` did not write it.
            self._has_ids = False
            return
        hashes = mixed(_text_hashes(batch.texts("_id")), times.view(np.uint64))
        self._times.add(times)
        self._keys.add((times // 1_000_000).view(np.uint64) << _HALF | hashes >> _HALF)

    def finish(self) -> RowIds | None:
        return RowIds(self._times.vector(), self._keys.vector()) if self._has_ids else None


class LearntIds(NamedTuple):
    """The fields are named as the model's arrays are."""

    learnt_times: NDArray[np.int64] = np.empty((0, 2), np.int64)  # The first and last time of each stretch, in order.
    learnt_keys: NDArray[np.uint64] = np.empty(0, np.uint64)  # In order, and so by time.

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(training_array(model, "learnt_times", np.int64, 2), training_array(model, "learnt_keys", np.uint64))

    def contains(self, ids: RowIds) -> NDArray[np.bool_]:
        (firsts, lasts), keys = self.learnt_times.T, self.learnt_keys
        is_in_stretch = np.searchsorted(firsts, ids.times, "right") > np.searchsorted(lasts, ids.times)
        has_key = np.searchsorted(keys, ids.keys, "right") > np.searchsorted(keys, ids.keys)
        is_too_old_for_key = ids.keys < (keys[0] if len(keys) == _MOST_KEYS else 0)
        return np.asarray(is_in_stretch & (has_key | is_too_old_for_key))

    def plus(self, ids: RowIds) -> Self:
        """Stretches are parted by the longest pauses, so that what was left out of a log is not taken as learnt."""
        firsts, lasts = (np.sort(np.append(ends, ids.times)) for ends in self.learnt_times.T)
        pauses = firsts[1:] - lasts[:-1]
        longest = np.argsort(pauses, kind="stable")[1 - _MOST_STRETCHES :]
        cuts = np.sort(longest[pauses[longest] > 0])
        stretches = np.column_stack([firsts[np.append(0, cuts + 1)], lasts[np.append(cuts, -1)]])
        keys = np.sort(np.append(self.learnt_keys, ids.keys), kind="stable")
        return type(self)(stretches, keys[np.append(True, keys[1:] != keys[:-1])][-_MOST_KEYS:])


def _text_hashes(texts: Texts) -> NDArray[np.uint64]:
    """The sum of a hash of each byte and its place. Models hold these, so this must never change."""
    places = np.arange(len(texts.data)) - np.repeat(texts.offsets[:-1], np.diff(texts.offsets))
    sums = np.append(np.uint64(0), np.cumsum(mixed(places.view(np.uint64), texts.data.astype(np.uint64))))
    return np.diff(sums[texts.offsets])
