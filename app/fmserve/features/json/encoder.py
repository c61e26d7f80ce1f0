"""The encoder for requests that come as JSON."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from fmserve.features import limits
from fmserve.features.encoder import EncodedRequest, Encoder
from fmserve.features.json.requests import encode_requests
from fmserve.features.text.values import SPARE
from fmserve.features.vocabulary import Vocabulary
from fmserve.features.workspace import END_OF_PIECE, Capacity

SMALL_CAPACITY = Capacity(requests=1, parts=512, entries=1 << 14, text_bytes=128 << 10)  # Worth keeping for the next.
_SEPARATOR = bytearray([END_OF_PIECE])
_SPARE_ROOM = bytes([END_OF_PIECE]) * SPARE


class JsonRequest(Protocol):
    """Two pieces of valid UTF-8, with no space around them. The encoder checks their JSON. An absent piece is empty."""

    @property
    def features(self) -> Raw: ...

    @property
    def candidates(self) -> Raw: ...


class JsonRows(NamedTuple):
    features: Raw = Raw()
    candidates: Raw = Raw()


def capacity_for(text_bytes: int, vocabulary: Vocabulary) -> Capacity:
    """Capacity for any one request of this size that is within the limits."""
    parts = min(text_bytes // 2, limits.MAX_CANDIDATES) + 2
    values = text_bytes if vocabulary.has_exact_texts else text_bytes // 2  # An empty one takes only its separator.
    entries = min(values + parts * len(vocabulary.fields), limits.MAX_REQUEST_ENTRIES)
    # A name grows when it is escaped, a row number such as 1e19 when it is spelt out, and a key by its parents' names.
    names = 8 * text_bytes + 2 * (min(text_bytes, limits.MAX_ROW_ENTRIES) + 1) * limits.MAX_PATH_BYTES
    return Capacity(requests=1, parts=parts, entries=entries, text_bytes=names)


def join_pieces(pieces: Sequence[Raw | bytes]) -> tuple[bytearray, NDArray[np.int32]]:
    """A working text in which END_OF_PIECE follows each piece, and the pieces' lengths."""
    return _SEPARATOR.join([*pieces, _SPARE_ROOM]), np.fromiter(map(len, pieces), np.int32, len(pieces))


class JsonEncoder(Encoder[JsonRequest]):
    text = bytearray()  # The last batch's, which its entries point into.

    def encode(self, requests: Sequence[JsonRequest], most_rows: int) -> list[EncodedRequest]:
        pieces: list[Raw] = []
        for request in requests[: len(self.workspace.requests)]:
            pieces += request.features, request.candidates
        self.text, lengths = join_pieces(pieces)
        text = np.frombuffer(self.text, np.uint8)
        taken = encode_requests(text, lengths, most_rows, self.workspace_address)
        return self._outcomes(taken)
