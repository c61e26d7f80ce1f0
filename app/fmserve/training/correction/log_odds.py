"""A margin as the log odds of a click, which is what the fit works in. Under the logistic link they are the same."""

import math

import numpy as np
from numpy.typing import NDArray

from fmserve.models.link import LinkName

_LARGEST_PROBIT = 30  # Further out, erfc is 0.
_erfc = np.vectorize(math.erfc, [np.float64])


def log_odds(link: LinkName, margins: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Before the correction for the negative rate. Also gives their derivatives by the margins."""
    if link == "logistic":
        return margins, np.ones(len(margins))
    phi = np.clip(margins, -_LARGEST_PROBIT, _LARGEST_PROBIT)
    tail = _erfc(np.abs(phi) / math.sqrt(2)) / 2
    density = np.exp(-(phi**2) / 2) / math.sqrt(2 * math.pi)
    return np.sign(phi) * (np.log1p(-tail) - np.log(tail)), density / (tail * (1 - tail))
