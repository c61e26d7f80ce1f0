"""A batch's scores, in a few arrays. They become objects for each request only where somebody needs that."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import RequestError
from fmserve.features.encoder import Encoded
from fmserve.features.text.pieces import join_pieces, split_pieces

_NO_PIECES = np.empty(0, np.uint8)


class Scored(Encoded):
    p: NDArray[np.float64]  # Each request's probabilities, end to end. An id that the catalog lacks has NaN.
    ad_numbers: NDArray[np.int32] | None = None  # If the rows are a catalog's ads: each one's place there, or ABSENT.
    # Empty, or else a piece for each request: a JSON list of its ids that the catalog lacks, if it has any.
    unknown_ads: NDArray[np.uint8] = _NO_PIECES
    unknown_ad_count: int = 0

    @classmethod
    def of_fault(cls, fault: RequestError) -> "Scored":
        """That of the batch's first request, which is the only one taken."""
        return cls(np.zeros(1, np.int32), join_pieces([b""]), 0, {0: fault}, np.empty(0))

    def rows_by_request(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.rows.cumsum().tolist()])]

    def some(self, places: Sequence[int]) -> "Scored":
        """Those of these requests, which have no faults, for their replies. The places must be rising."""

        def some_pieces(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
            if not len(text):
                return text
            pieces = split_pieces(text, len(self.rows))
            return join_pieces([pieces[place] for place in places])

        is_chosen = np.zeros(len(self.rows), bool)
        is_chosen[np.array(places, np.intp)] = True
        rows = is_chosen.repeat(self.rows)
        ad_numbers = None if self.ad_numbers is None else self.ad_numbers[rows]
        ignored, unknown_ads = some_pieces(self.ignored), some_pieces(self.unknown_ads)
        return Scored(self.rows[is_chosen], ignored, 0, {}, self.p[rows], ad_numbers, unknown_ads)
