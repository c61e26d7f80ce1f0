"""The scorer that every peer uses: the fastest that we could write with NumPy.

With one-hot rows and b = w − ½‖v‖², the margin is w0 + Σb + ½‖Σv‖². So one table [V | b], one gather and one sum do
all the arithmetic, and a request's shared fields are summed once. It is told where each field is and which may be
absent, so it never looks at a key that the model lacks, and no loop over values runs in the interpreter. It works in
float32, knows one spelling of each value, and checks and counts nothing, all of which is in the peers' favour.
"""

import gc
import json
import os
from bisect import bisect
from collections.abc import Callable, Iterable
from itertools import chain, count, repeat
from operator import call, itemgetter
from typing import Any, NamedTuple

import numpy as np

Row = dict[str, Any]


class Categories(dict):
    unseen: int

    def __missing__(self, _: object) -> int:
        return self.unseen


class Field(NamedTuple):
    steps: tuple[str | int, ...]  # To the object that holds it.
    key: str
    optional: bool
    row_of: Callable[[Any], int]

    @classmethod
    def of(cls, saved: dict, unseen: int) -> "Field":
        *steps, key = saved["steps"]
        first_row, edges = saved["first_row"], saved.get("edges")
        if edges is not None:
            return cls(tuple(steps), key, saved["optional"], lambda x: first_row + bisect(edges, x))
        rows = Categories(zip(saved["values"], count(first_row)))
        rows.unseen = unseen
        return cls(tuple(steps), key, saved["optional"], rows.__getitem__)


class Reader:
    """From rows of a request to rows of V, as [fields, rows]. The fields of one object are next to each other."""

    def __init__(self, fields: list[Field]) -> None:
        self._objects: dict[tuple, list[Field]] = {}
        for field in fields:
            self._objects.setdefault(field.steps, []).append(field)
        self._keys = [(steps, [field.key for field in own]) for steps, own in self._objects.items()]
        self._row_finders = [field.row_of for own in self._objects.values() for field in own]

    def of_one(self, row: Row) -> np.ndarray:
        values: list[Any] = []
        for steps, keys in self._keys:
            holder = row
            for step in steps:
                holder = holder[step]
            values += map(holder.get, keys)
        return np.fromiter(map(call, self._row_finders, values), np.intp, len(values))[:, None]

    def of_many(self, rows: list[Row]) -> np.ndarray:
        columns: list[Iterable[int]] = []
        for steps, fields in self._objects.items():
            holders = rows
            for step in steps:
                holders = list(map(itemgetter(step), holders))
            for _, key, optional, row_of in fields:
                values = map(dict.get, holders, repeat(key)) if optional else map(itemgetter(key), holders)
                columns.append(map(row_of, values))
        return np.fromiter(chain.from_iterable(columns), np.intp, len(columns) * len(rows)).reshape(-1, len(rows))


class Lookup:
    """Readers of a context, an ad and a whole impression. An unseen value gets the row after the last."""

    def __init__(self) -> None:
        with np.load(os.environ["PEER_WEIGHTS"]) as saved:
            unseen, shared = len(saved["w"]), int(saved["shared_fields"])
            fields = [Field.of(field, unseen) for field in json.loads(saved["fields"].tobytes())]
        self.context, self.ad, self.impression = Reader(fields[:shared]), Reader(fields[shared:]), Reader(fields)


class Scorer(Lookup):
    def __init__(self) -> None:
        super().__init__()
        with np.load(os.environ["PEER_WEIGHTS"]) as saved:
            V, w, self.w0 = saved["V"], saved["w"], np.float32(saved["w0"])
        self.table = np.zeros((len(w) + 1, V.shape[1] + 1), np.float32)
        self.table[:-1] = np.column_stack([V, w - 0.5 * (V * V).sum(axis=1)])
        self.minus_halves = np.array([-0.5] * V.shape[1] + [0], np.float32)

    def score(self, features: Row, candidates: list[Row] | None) -> np.ndarray:
        if not candidates:
            return self._probabilities(self._sums(self.impression.of_one(features)))
        return self._probabilities(self._sums(self.context.of_one(features)) + self._sums(self.ad.of_many(candidates)))

    def score_batch(self, requests: list[dict]) -> list[np.ndarray]:
        # An auction already fills NumPy's loops, and joining several was no faster than scoring each.
        if len(requests) == 1 or any("candidates" in request for request in requests):
            return [self.score(request["features"], request.get("candidates")) for request in requests]
        indices = self.impression.of_many([request["features"] for request in requests])
        return list(self._probabilities(self._sums(indices))[:, None])

    def _sums(self, indices: np.ndarray) -> np.ndarray:
        """[Σv | Σb] of each row."""
        return self.table.take(indices, axis=0).sum(axis=0)

    def _probabilities(self, sums: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.dot(sums * sums, self.minus_halves) - sums[:, -1] - self.w0))


def spare_the_collector() -> None:
    """For a server that has loaded its scorer. A batch of parsed requests would otherwise set off collections."""
    gc.freeze()
    gc.set_threshold(100_000)
