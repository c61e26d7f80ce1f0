"""From a margin φ to a probability, the same for every family."""

import math
from typing import Literal, NamedTuple

from fmserve.kernels.compiling import inline

LinkName = Literal["logistic", "probit"]


class Link(NamedTuple):
    probit: bool
    negative_rate: float  # The share of non-clicks that training kept.


@inline
def probability(link: Link, phi: float) -> float:
    p = 0.5 * math.erfc(-phi / math.sqrt(2.0)) if link.probit else 1.0 / (1.0 + math.exp(-phi))
    return p if link.negative_rate == 1.0 else p / (p + (1.0 - p) / link.negative_rate)


def reference_probability(link: Link, phi: float) -> float:
    """As `probability`, in plain Python."""
    p = 0.5 * math.erfc(-phi / math.sqrt(2)) if link.probit else math.exp(min(phi, 0)) / (1 + math.exp(-abs(phi)))
    return p / (p + (1 - p) / link.negative_rate)
