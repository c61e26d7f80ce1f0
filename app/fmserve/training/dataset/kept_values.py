"""Which of a field's values have rows of their own.

Every common value has one. A rare value needs one too, or a user who comes once a day would never be learnt. But most
values of a field such as an IP address never come again. So a field has room for as many rare values as it has earned.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.training.warm_start.previous_model import FEWEST_REMEMBERED

_LEAST_ROOM = 100  # Enough to see whether a field's rare values come back.
_ROOM_FOR_A_RETURN = 20


class KeptValues(NamedTuple):
    """The known values come first in each, and then the new ones."""

    is_kept: NDArray[np.bool_]
    is_rare: NDArray[np.bool_]


def fewest_of_common_value(impressions: float) -> int:
    return 3 if impressions < 1_000_000 else 10


def choose_values(
    earlier: NDArray[np.float32], again: NDArray[np.number], new: NDArray[np.number], least: int, fading: float
) -> KeptValues:
    """`earlier` and `again` are the known values' impressions: those that are remembered, and those in this log.

    `new` has those of the log's other values. A common value has at least `least`.
    """
    counts = np.append(earlier + again, new)
    is_rare, is_known = counts < least, np.arange(len(counts)) < len(earlier)
    is_back = np.append(again > 0, np.zeros(len(new), bool))
    recent = int((is_rare & (counts >= FEWEST_REMEMBERED)).sum())
    # By Good and Turing's estimate, a value that was seen once will then come once or more in another such log.
    will_come_back = 2 * (new == 2).sum() >= (new == 1).sum()
    room = max(
        recent if will_come_back else min(recent, _LEAST_ROOM),
        _ROOM_FOR_A_RETURN * int(((again > 0) & (earlier < least)).sum()),
        int(fading * (is_rare & is_known).sum()),  # One quiet log must not empty the room.
    )
    is_kept = ~is_rare | is_back
    rare = np.flatnonzero(is_rare & (counts > 0))
    is_kept[rare[np.argsort(counts[rare], kind="stable")[::-1][:room]]] = True  # Of equals, the latest.
    return KeptValues(is_kept, is_rare)
