"""The options of `train`, as they are given."""

from collections.abc import Sequence
from dataclasses import dataclass

from fmserve.click_logs.outcomes import check_negative_rate
from fmserve.errors import InputError
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT, shift_limit

DEFAULT_FACTORS = 8
MOST_FACTORS = 256


@dataclass(frozen=True)
class TrainOptions:
    """What is None or empty was not given."""

    label: str | None = None
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    lists: Sequence[str] = ()  # Each is COL, or COL:SEP.
    trust: Sequence[str] = ()
    weight: str | None = None
    impressions: str | None = None
    columns: Sequence[str] | None = None
    factors: int | None = None
    negative_rate: float | None = None
    max_shift: float = DEFAULT_MAX_SHIFT
    accept_shift: bool = False

    def __post_init__(self) -> None:
        shift_limit(self.max_shift, self.accept_shift)
        if self.negative_rate is not None:
            check_negative_rate(self.negative_rate)
        if self.factors is not None and self.factors not in range(MOST_FACTORS + 1):
            raise InputError(f"--factors is a whole number from 0 to {MOST_FACTORS}, not {self.factors!r}")
