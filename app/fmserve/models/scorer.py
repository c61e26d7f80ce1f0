"""Scores batches of requests. It knows no transport: the server, the commands and the Python API all use it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fmserve.errors import RequestError
from fmserve.features.columns.cells import Cells
from fmserve.features.encoder import Encoder, Ignored
from fmserve.features.json.encoder import JsonEncoder, JsonRequest
from fmserve.features.json.recall import remember_ads
from fmserve.features.tally import Tally, count_batch
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import Capacity, WorkspaceAddress
from fmserve.kernels.compiling import WritableDoubles, kernel
from fmserve.kernels.decimals import Numbers, kept_runs
from fmserve.models.family import Family
from fmserve.models.link import Link, probability

Scored = tuple[Numbers, Ignored] | RequestError  # A request's probabilities and the names that the model lacks.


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
        self._find_margins, self._link, self._tally = family.new_margins(), link, tally or Tally.of_fields(0)
        self._encoder = encoder(vocabulary, family.row_count, capacity, family.numbered_fields, None, family.ad_width)
        self._p = np.empty(capacity.parts)

    def score(self, requests: Sequence[JsonRequest] | Sequence[Cells], most_rows: int) -> list[Scored]:
        """Score the first requests, until they make `most_rows` rows. A request's fault is returned in its place."""
        encoder = self._encoder
        encoded = encoder.encode(requests, most_rows)
        rows = self._find_margins(encoder.entries, len(encoded), self._p)
        _finish_batch(self._link, self._tally, encoder.workspace_address, len(encoded), self._p, rows)
        p, end = kept_runs(self._p[:rows], len(encoded)), 0
        return [
            (p[end : (end := end + outcome[0])], outcome[1]) if isinstance(outcome, tuple) else outcome
            for outcome in encoded
        ]


@kernel
def _finish_batch(
    link: Link, tally: Tally, workspace: WorkspaceAddress, requests: int, p: WritableDoubles, rows: int
) -> None:
    """`p` has the margins, which become probabilities."""
    for row in range(rows):
        p[row] = probability(link, p[row])
    count_batch(tally, workspace, requests, p, rows)
    remember_ads(workspace)
