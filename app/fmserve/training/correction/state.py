"""What a corrected model keeps among its training arrays, so that the next step goes on from the same corrections."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.models.model import Model
from fmserve.training.fit.prior import FIRST_PENALTY
from fmserve.training.training_arrays import read_amounts, training_array
from fmserve.training.warm_start.evidence import Evidence

# A field has a penalty for each kind of value. The original model's own values mostly need little, a new one has its
# whole effect to learn, and one whose click rate has plainly moved must not be held back by the many that have not.
ORIGINAL, ADDED, MOVED, KINDS = range(4)


class CorrectionState(NamedTuple):
    """The fields are named as the model's arrays are. Its `impressions` and `evidence` go with `corrected_rows` too."""

    corrected_rows: NDArray[np.int32]
    original_w: NDArray[np.float32]  # Those rows' weights without their corrections.
    penalty_groups: NDArray[np.int32]  # For each of them: KINDS times its field, plus its kind.
    penalties: NDArray[np.float32]  # One for each such group.
    original_row_count: NDArray[np.int64]  # One number.

    @classmethod
    def of(cls, model: Model) -> Self:
        """A model that has never been corrected has no rows here."""
        group_count = KINDS * max(len(model.vocabulary.fields), 1)
        if "corrected_rows" not in model.training_arrays:
            none, penalties = np.empty(0, np.int32), np.full(group_count, FIRST_PENALTY, np.float32)
            # Rows with only a weight must stay last, also in a network that was built on a corrected model.
            original_count = min(model.row_count, model.family_settings.get("vector_rows", model.row_count))
            return cls(none, np.empty(0, np.float32), none, penalties, np.array([original_count], np.int64))
        rows, groups = (training_array(model, name, np.int32) for name in ("corrected_rows", "penalty_groups"))
        w, count = (
            training_array(model, "original_w", np.float32),
            training_array(model, "original_row_count", np.int64),
        )
        if not (
            len(rows) == len(groups) == len(w)
            and ((rows >= 0) & (rows < model.row_count) & (groups >= 0) & (groups < group_count)).all()
            and len(count) == 1
            and 0 < count[0] <= model.row_count
        ):
            raise InputError(f"the training arrays of model {model.version} do not fit its rows")
        return cls(rows, w, groups, read_amounts(model, "penalties", group_count), count)


def corrections_as_model(model: Model) -> Model:
    """A linear model with a row for each of the `corrected_rows`, which a warm start can take as it takes any other."""
    state = CorrectionState.of(model)
    if count := len(state.corrected_rows):
        w, about = model.w[state.corrected_rows] - state.original_w, model.about
        evidence = {name: read_amounts(model, name, count) for name in Evidence._fields}
    else:  # A model needs a row.
        w, about = np.zeros(1, np.float32), {}
        evidence = dict.fromkeys(Evidence._fields, w)
    return Model.build(
        0, w, np.empty((len(w), 0)), negative_rate=model.negative_rate, about=about, training_arrays=evidence
    )
