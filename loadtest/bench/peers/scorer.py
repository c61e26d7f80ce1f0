"""The scorer that every peer uses: the fastest that we could write with NumPy.

With one-hot rows and b = w − ½‖v‖², the margin is w0 + Σb + ½‖Σv‖². So one table [V | b], one gather and one sum do
all the arithmetic, and a request's shared fields are summed once. It works in float32, takes only strings as values,
and counts nothing, all of which is in the peers' favour.
"""

import os
from collections.abc import Iterable
from itertools import chain, pairwise, repeat
from operator import itemgetter

import numpy as np

Row = dict[str, str]


class Lookup:
    """From values to rows. An unseen value gets the row after the last."""

    def __init__(self) -> None:
        with np.load(os.environ["PEER_WEIGHTS"]) as saved:
            values = saved["values"].astype(str).tolist()
            spans = zip(saved["fields"].tolist(), pairwise(saved["bounds"].tolist()), strict=True)
        self.rows_by_field = {
            field: dict(zip(values[start:stop], range(start, stop), strict=True)) for field, (start, stop) in spans
        }
        self.unseen = len(values)

    def indices(self, rows: list[Row]) -> np.ndarray:
        """[fields, rows]. The rows must have the same fields."""
        first, unseen = rows[0], repeat(self.unseen)
        found: Iterable[int]
        if len(rows) == 1:
            found = map(dict.get, map(self.rows_by_field.__getitem__, first), first.values(), unseen)
        else:
            columns = [map(self.rows_by_field[field].get, map(itemgetter(field), rows), unseen) for field in first]
            found = chain.from_iterable(columns)
        return np.fromiter(found, np.intp, len(first) * len(rows)).reshape(len(first), len(rows))


class Scorer(Lookup):
    def __init__(self) -> None:
        super().__init__()
        with np.load(os.environ["PEER_WEIGHTS"]) as saved:
            V, w, self.w0 = saved["V"], saved["w"], np.float32(saved["w0"])
        self.table = np.zeros((len(w) + 1, V.shape[1] + 1), np.float32)
        self.table[:-1] = np.column_stack([V, w - 0.5 * (V * V).sum(axis=1)])

    def score(self, features: Row, candidates: list[Row] | None) -> np.ndarray:
        sums = self._sums([features])
        return self._probabilities(sums + self._sums(candidates) if candidates else sums)

    def score_indices(self, features: Row, indices: np.ndarray) -> np.ndarray:
        """For candidates that have been looked up: [fields, candidates]."""
        return self._probabilities(self._sums([features]) + self.table.take(indices, axis=0).sum(axis=0))

    def score_batch(self, requests: list[dict]) -> list[np.ndarray]:
        # An auction already fills NumPy's loops, and joining several was no faster than scoring each.
        if any("candidates" in request for request in requests):
            return [self.score(request["features"], request.get("candidates")) for request in requests]
        return list(self._probabilities(self._sums([request["features"] for request in requests]))[:, None])

    def _sums(self, rows: list[Row]) -> np.ndarray:
        """[Σv | Σb] of each row."""
        return self.table.take(self.indices(rows), axis=0).sum(axis=0)

    def _probabilities(self, sums: np.ndarray) -> np.ndarray:
        s = sums[:, :-1]
        return 1 / (1 + np.exp(-0.5 * np.vecdot(s, s) - sums[:, -1] - self.w0))
