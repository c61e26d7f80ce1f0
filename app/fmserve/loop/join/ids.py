"""When an event's id and the log's are the same."""

import numpy as np
import pyarrow.compute as pc

from fmserve.features.text.values import canonical
from fmserve.tables.arrow import Array, from_texts, to_texts

_UUID = r"^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}$"


def one_spelling(ids: Array) -> Array:
    """Without spaces around it, 7.0 as 7, and a UUID in small letters. In any other id, letter case counts."""
    ids = from_texts(canonical(to_texts(pc.utf8_trim_whitespace(ids))))
    small = pc.ascii_lower(ids)
    if np.array_equal(to_texts(small).data, to_texts(ids).data):
        return ids
    return pc.if_else(pc.match_substring_regex(ids, _UUID), small, ids)
