"""Scores batches of requests. It knows no transport: the server, the commands and the Python API all use it."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from fmserve.features.columns.cells import Cells
from fmserve.features.encoder import Encoder
from fmserve.features.json.encoder import JsonEncoder, JsonRows
from fmserve.features.json.recall import remember_ads
from fmserve.features.tally import Tally, count_batch
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import Capacity, Workspace
from fmserve.kernels.by_address import address_type, by_address
from fmserve.kernels.compiling import WritableDoubles, kernel
from fmserve.models.family import Family
from fmserve.models.link import Link, probability
from fmserve.models.scored import Scored


class _Finishing(NamedTuple):
    link: Link
    tally: Tally
    workspace: Workspace


_FINISHING = address_type(_Finishing)
Finishing = Annotated[_Finishing, _FINISHING]  # What it takes to turn a batch's margins into scores, and count them.


def new_finishing(link: Link, tally: Tally, workspace: Workspace) -> Finishing:
    return by_address(_Finishing(link, tally, workspace), _FINISHING)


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
        self._find_margins, self._p = family.new_margins(), np.empty(capacity.parts)
        self._encoder = encoder(vocabulary, family.row_count, capacity, family.numbered_fields, None, family.ad_width)
        self._finishing = new_finishing(link, tally or Tally.of_fields(0), self._encoder.workspace)

    def score(self, requests: JsonRows | Sequence[Cells], most_rows: int) -> Scored:
        """Score the first requests, until they make `most_rows` rows."""
        encoded = self._encoder.encode(requests, most_rows)
        p = self._p[: self._find_margins(self._encoder.entries, len(encoded.rows), self._p)].copy()
        _finish_batch(self._finishing, len(encoded.rows), p)
        return Scored(encoded.rows, encoded.ignored, encoded.ignoring, encoded.faults, p)


@kernel
def _finish_batch(finishing: Finishing, requests: int, p: WritableDoubles) -> None:
    """`p` has the margins, which become probabilities."""
    for row in range(len(p)):
        p[row] = probability(finishing.link, p[row])
    count_batch(finishing.tally, finishing.workspace, requests, p, len(p))
    remember_ads(finishing.workspace)
