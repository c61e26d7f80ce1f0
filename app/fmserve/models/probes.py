"""Made-up rows that a model file carries with their scores, so that each load proves that it scores as when built."""

from typing import Any

import numpy as np

from fmserve.features.vocabulary import CATEGORY, KIND, Vocabulary
from fmserve.kernels.hash_table import GROUP_AT, HashTable

# Scores are stored to this many decimals, which hides the last bits in which two processors may differ.
DECIMALS = 9
_XS = (1.0, 0.5, -0.25, 2.0)
_ENTRIES = 8
_LONGEST_VALUE = 1000


def make_probe_rows(vocabulary: Vocabulary, row_count: int, numbered_fields: int) -> list[Any]:
    """Rows that reach across the whole of V, the vocabulary and the numeric fields. They depend on the model alone."""
    if not len(vocabulary.fields):
        rows = _spread(np.arange(row_count))
        features = [[index % numbered_fields, row] if numbered_fields else [row] for index, row in enumerate(rows)]
        return [[[*feature, x] for feature in features[probe :: len(_XS)]] for probe, x in enumerate(_XS)]
    probes: list[dict[str, Any]] = [{} for _ in _XS]
    for index, (field, value) in enumerate(_sample_values(vocabulary.values)):
        probes[index % len(_XS)].setdefault(vocabulary.field_name(field), []).append(value)
    for field in _spread(np.flatnonzero(vocabulary.fields[:, KIND] != CATEGORY)):
        for probe, x in zip(probes, _XS, strict=True):
            probe[vocabulary.field_name(field)] = x
    # A name that is not UTF-8 cannot be written in JSON.
    return [{name: value for name, value in probe.items() if vocabulary.names.find(name) >= 0} for probe in probes]


def _sample_values(values: HashTable) -> list[tuple[int, str]]:
    offsets = _spread(values.offsets())
    fields = values.column(np.array(offsets, np.int64), GROUP_AT).tolist()
    return [(field, values.text(offset)[:_LONGEST_VALUE]) for field, offset in zip(fields, offsets, strict=True)]


def _spread(items: np.typing.NDArray[np.int64]) -> list[int]:
    count = min(len(items), _ENTRIES * len(_XS))
    return [int(items[index * (len(items) - 1) // max(count - 1, 1)]) for index in range(count)]
