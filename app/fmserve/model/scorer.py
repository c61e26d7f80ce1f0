"""Scores batches of requests. It knows no transport: the server, the commands and the Python API all use it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.model.batch import Room
from fmserve.model.encoder import Encoder, Ignored, Pieces
from fmserve.model.equation import Weights, score_batch
from fmserve.model.tally import Tally, count_batch
from fmserve.model.vocabulary import Vocabulary

# A request's probabilities, the names that the model lacks and the ids that the catalog lacks; or its fault.
Scored = tuple[Sequence[float | None], Ignored, Sequence[Raw]] | RequestError


class Rows(NamedTuple):
    features: Raw = Raw()
    candidates: Raw = Raw()


class Scorer:
    """For one thread at a time."""

    def __init__(self, weights: Weights, vocabulary: Vocabulary, room: Room, tally: Tally | None = None) -> None:
        self._weights = weights
        self._encoder = Encoder(vocabulary, len(weights.w), room)
        self._tally = tally
        self._sums = np.empty((2, weights.V.shape[1]))
        self._p = np.empty(room.parts)

    def score(self, requests: Sequence[Pieces], most_rows: int) -> list[Scored]:
        """Score the first requests, until they make `most_rows` rows. A request's fault is returned in its place."""
        encoded = self._encoder.encode(requests, most_rows)
        rows = score_batch(self._weights, self._encoder.batch, len(encoded), self._sums, self._p)
        if self._tally is not None:
            count_batch(self._tally, self._encoder.batch, len(encoded), self._p, rows)
        p = self._p[:rows].tolist()
        outcomes: list[Scored] = []
        start = 0
        for outcome in encoded:
            if isinstance(outcome, RequestError):
                outcomes.append(outcome)
            else:
                outcomes.append((p[start : start + outcome[0]], outcome[1], ()))
                start += outcome[0]
        return outcomes
