"""Reading the arrays of a model that only training uses. Loading does not check them, so this does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.models.model import Model


def training_array(model: Model, name: str, scalar: type[np.generic], *row_shape: int) -> NDArray[Any]:
    """It has no rows if the model lacks it."""
    array = model.training_arrays.get(name, np.empty((0, *row_shape), scalar))
    if array.dtype != scalar or not array.ndim or array.shape[1:] != row_shape:
        raise InputError(f"model {model.version} has a training array {name!r} of the wrong type or shape")
    return array


def read_amounts(model: Model, name: str, count: int) -> NDArray[np.float32]:
    amounts = training_array(model, name, np.float32)
    if len(amounts) != count or not (np.isfinite(amounts) & (amounts >= 0)).all():
        raise InputError(f"the training array {name!r} of model {model.version} must have {count:,} numbers from 0 up")
    return amounts
