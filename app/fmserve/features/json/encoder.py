"""The encoder for requests that come as JSON."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fmserve.features import limits
from fmserve.features.encoder import Encoded, Encoder
from fmserve.features.json.requests import encode_requests
from fmserve.features.text.pieces import Piece
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import Capacity

SMALL_CAPACITY = Capacity(requests=1, parts=512, entries=1 << 14, text_bytes=128 << 10)  # Worth keeping for the next.


class JsonRows(Struct, gc=False):
    """The `features` and the `candidates` of several requests, as pieces of one text that nothing changes.

    A piece is valid UTF-8, with no space around it. The encoder checks its JSON. An absent piece is empty.
    """

    text: NDArray[np.uint8]
    spans: NDArray[np.int32]  # For each request, the start and the end of the one piece and then of the other.

    @classmethod
    def of(cls, *pieces: Piece) -> Self:
        """The pieces are the first request's `features` and `candidates`, then the second's, and so on."""
        spans: list[int] = []
        end = 0
        for piece in pieces:
            spans += end, (end := end + len(piece))
        return cls(np.frombuffer(bytearray().join(pieces), np.uint8), np.array(spans, np.int32).reshape(-1, 4))

    def some(self, requests: Sequence[int]) -> "JsonRows":
        """Returns the rows of these requests. The indices must be rising."""
        return self if len(requests) == len(self.spans) else JsonRows(self.text, self.spans.take(requests, 0))

    def pieces(self, request: int) -> tuple[memoryview, memoryview]:
        features, features_end, candidates, candidates_end = self.spans[request].tolist()
        text = self.text.data
        return text[features:features_end], text[candidates:candidates_end]


def capacity_for(text_bytes: int, vocabulary: Vocabulary) -> Capacity:
    """Capacity for any one request of this size that is within the limits."""
    parts = min(text_bytes // 2, limits.MAX_CANDIDATES) + 2
    values = text_bytes if vocabulary.has_exact_texts else text_bytes // 2  # An empty one takes only its separator.
    entries = min(values + parts * len(vocabulary.fields), limits.MAX_REQUEST_ENTRIES)
    # A name grows when it is escaped, a row number such as 1e19 when it is spelt out, and a key by its parents' names.
    names = 8 * text_bytes + 2 * (min(text_bytes, limits.MAX_ROW_ENTRIES) + 1) * limits.MAX_PATH_BYTES
    return Capacity(requests=1, parts=parts, entries=entries, text_bytes=names)


class JsonEncoder(Encoder[JsonRows]):
    def encode(self, requests: JsonRows, most_rows: int) -> Encoded:
        return self._encoded(encode_requests(requests.text, requests.spans, most_rows, self.workspace_address))
