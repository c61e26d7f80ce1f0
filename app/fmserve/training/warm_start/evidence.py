"""How much stands behind each row of a model, which a warm start needs beside the weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.models.model import Model
from fmserve.training.training_arrays import read_amounts


class Evidence(NamedTuple):
    """The fields are named as the model's arrays are."""

    impressions: NDArray[np.float32]  # How often the row's value has come lately. This decides whether it stays.
    evidence: NDArray[np.float32]  # How many impressions it would take to know its weights as well as they are known.


def read_evidence(model: Model) -> Evidence | None:
    if model.container.format < 3 and model.about.get("remembered_impressions"):
        # There one count for both is in the last ten bits of each w: 1 stands for 1/8, and 24 more for twice as much.
        codes = (model.w.view(np.uint32) & 1023).astype(np.float32)
        counts = np.where(codes > 0, np.exp2((codes - 1) / 24) / 8, 0)
        return Evidence(counts, counts)
    if "evidence" not in model.training_arrays:
        return None
    return Evidence(*(read_amounts(model, name, model.row_count) for name in Evidence._fields))
