"""Where a model comes from: its ancestors, and the click rate and the time of the rows that it learnt last."""

import re
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.models.container import VERSION_DIGITS
from fmserve.models.model import Model
from fmserve.training.training_arrays import training_array

_MOST_ANCESTORS = 1000
_VERSION = re.compile("[0-9a-f]" * VERSION_DIGITS)


class History(NamedTuple):
    ancestors: list[str]  # The versions of the models that it was trained from, beginning with its parent.
    click_rate: float | None  # Corrected for the negative rate.
    last_time: int | None  # The highest `_time` that it or an ancestor learnt, in microseconds since 1970.

    @classmethod
    def of(cls, model: Model) -> Self:
        """A model that was imported, or built in Python, may have none of these, and anything in its `about`."""
        parent, rate = model.about.get("init"), model.about.get("click_rate")
        ancestors = [f"{number:0{VERSION_DIGITS}x}" for number in training_array(model, "ancestors", np.uint64)]
        stretches = training_array(model, "learnt_times", np.int64, 2)
        return cls(
            ancestors or ([parent] if isinstance(parent, str) and _VERSION.fullmatch(parent) else []),
            rate if isinstance(rate, float) and 0 < rate < 1 else None,
            int(stretches[-1, 1]) if len(stretches) else None,
        )


def ancestors_of_child(parent: Model) -> NDArray[np.uint64]:
    """The array `ancestors` for a model that is trained from `parent`."""
    versions = [parent.version, *History.of(parent).ancestors][:_MOST_ANCESTORS]
    return np.array([int(version, 16) for version in versions], np.uint64)
