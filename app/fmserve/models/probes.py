"""Made-up rows that a model file carries with their scores, so that each load proves that it scores as when built."""

from typing import Any

import numpy as np

from fmserve.features.vocabulary import CATEGORY, KIND, Vocabulary
from fmserve.models.family import Family, unnamed_feature

# Scores are stored to this many decimals, which hides the last bits in which two processors may differ.
DECIMALS = 9
_XS = (1.0, 0.5, -0.25, 2.0)
_ENTRIES = 8
_LONGEST_VALUE = 1000


def make_probe_rows(vocabulary: Vocabulary, family: Family) -> list[Any]:
    """Rows that reach across the whole of V, the vocabulary and the numeric fields. They depend on the model alone."""
    if not len(vocabulary.fields):
        rows = _spread(np.arange(family.row_count))
        features = [unnamed_feature(family, row, field) for field, row in enumerate(rows)]
        return [[[*feature, x] for feature in features[probe :: len(_XS)]] for probe, x in enumerate(_XS)]
    probes: list[dict[str, Any]] = [{} for _ in _XS]
    values = vocabulary.values.stored_keys()
    for place, index in enumerate(_spread(np.arange(len(values)))):
        name = vocabulary.field_name(values.groups[index])
        probes[place % len(_XS)].setdefault(name, []).append(values.text(index)[:_LONGEST_VALUE])
    for field in _spread(np.flatnonzero((vocabulary.fields[:, KIND] != CATEGORY) | vocabulary.is_hashed)):
        for probe, x in zip(probes, _XS, strict=True):
            probe[vocabulary.field_name(field)] = x
    # A name that is not UTF-8 cannot be written in JSON.
    return [{name: value for name, value in probe.items() if vocabulary.names.find(name) >= 0} for probe in probes]


def _spread(items: np.typing.NDArray[np.int64]) -> list[int]:
    count = min(len(items), _ENTRIES * len(_XS))
    return [int(items[index * (len(items) - 1) // max(count - 1, 1)]) for index in range(count)]
