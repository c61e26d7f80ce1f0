"""When an event's id and the log's are the same."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmserve.features.text.values import canonical
from fmserve.tables.arrow import TEXT, Array, from_texts, to_texts

_LAST_ASCII = 127
_UUID = r"^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}$"


def one_spelling(ids: Array) -> Array:
    """Trimmed, in composed Unicode, 7.0 as 7, and a UUID in small letters. In any other id, letter case counts."""
    ids = from_texts(canonical(to_texts(pc.utf8_trim_whitespace(ids))))
    if to_texts(ids).data.max(initial=0) > _LAST_ASCII:
        distinct = ids.dictionary_encode()
        composed = [unicodedata.normalize("NFC", text) for text in distinct.dictionary.tolist()]
        ids = pa.array(composed, TEXT).take(distinct.indices)
    small = pc.ascii_lower(ids)
    if np.array_equal(to_texts(small).data, to_texts(ids).data):
        return ids
    return pc.if_else(pc.match_substring_regex(ids, _UUID), small, ids)
