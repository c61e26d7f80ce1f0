"""Scores batches of requests. It knows no transport: the server, the commands and the Python API all use it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Raw

from fmserve.errors import RequestError
from fmserve.features.columns.cells import Cells
from fmserve.features.encoder import Encoder, Ignored
from fmserve.features.json.encoder import JsonEncoder, JsonRequest
from fmserve.features.tally import Tally, count_batch
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import Capacity
from fmserve.kernels.decimals import Numbers, kept
from fmserve.models.family import Family
from fmserve.models.link import Link, to_probabilities

# A request's probabilities, the names that the model lacks and the ids that the catalog lacks; or its fault.
Scored = tuple[Numbers, Ignored, Sequence[Raw]] | RequestError


class Scorer:
    """Takes the requests that its encoder does. For one thread at a time."""

    def __init__(
        self,
        family: Family,
        link: Link,
        vocabulary: Vocabulary,
        capacity: Capacity,
        tally: Tally | None = None,
        encoder: type[Encoder[Any]] = JsonEncoder,
    ) -> None:
        self._find_margins, self._link, self._tally = family.new_margins(), link, tally
        self._encoder = encoder(vocabulary, family.row_count, capacity, family.numbered_fields)
        self._p = np.empty(capacity.parts)

    def score(self, requests: Sequence[JsonRequest] | Sequence[Cells], most_rows: int) -> list[Scored]:
        """Score the first requests, until they make `most_rows` rows. A request's fault is returned in its place."""
        encoded = self._encoder.encode(requests, most_rows)
        rows = self._find_margins(self._encoder.entries, len(encoded), self._p)
        to_probabilities(self._link, self._p, rows)
        if self._tally is not None:
            count_batch(self._tally, self._encoder.workspace, len(encoded), self._p, rows)
        outcomes: list[Scored] = []
        start = 0
        for outcome in encoded:
            if isinstance(outcome, RequestError):
                outcomes.append(outcome)
            else:
                outcomes.append((kept(self._p[start : start + outcome[0]]), outcome[1], ()))
                start += outcome[0]
        return outcomes
