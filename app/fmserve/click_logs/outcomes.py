"""What came of each row of a log: how many clicks and non-clicks it stands for, and how much they weigh."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError


class Outcomes(NamedTuple):
    """A click or a non-click is one observation. A weight scales it, and does not make it any more certain."""

    clicks: NDArray[np.float64]
    non_clicks: NDArray[np.float64]
    weights: NDArray[np.float64]
    negative_rate: float = 1.0  # The share of non-clicks that the log kept. Each weighs its inverse.

    @classmethod
    def of(cls, clicked: NDArray[Any], negative_rate: float = 1.0) -> Self:
        """One impression a row."""
        return cls(1.0 * clicked, 1.0 - clicked, np.broadcast_to(1.0, len(clicked)), negative_rate)

    def at(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(self.clicks[rows], self.non_clicks[rows], self.weights[rows], self.negative_rate)

    @property
    def impressions(self) -> NDArray[np.float64]:
        return self.clicks + self.non_clicks

    @property
    def weighted_clicks(self) -> NDArray[np.float64]:
        return self.weights * self.clicks

    @property
    def weighted_non_clicks(self) -> NDArray[np.float64]:
        return self.weights * self.non_clicks / self.negative_rate

    @property
    def weighted_impressions(self) -> NDArray[np.float64]:
        return self.weighted_clicks + self.weighted_non_clicks

    def click_rate(self) -> float:
        return float(self.weighted_clicks.sum() / self.weighted_impressions.sum())

    def fewest_of_a_kind(self) -> int:
        return int(min(self.clicks.sum(), self.non_clicks.sum()))


def check_negative_rate(rate: float, option: str = "--negative-rate") -> None:
    if not 1e-9 <= rate <= 1:
        raise InputError(f"{option} is a share, above 0 and at most 1, not {rate:g}")
