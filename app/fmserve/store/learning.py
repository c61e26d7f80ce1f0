"""What a store records of a model's learning, so that `retrain` needs no state of its own.

Times are seconds since 1970.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

import msgspec

LATEST_TIME = 1e11
Time = Annotated[float, msgspec.Meta(ge=0, le=LATEST_TIME)]
_Amount = Annotated[float, msgspec.Meta(ge=0)]
_MOST_STRETCHES = 100


class Stretch(NamedTuple):
    """The time from `start` up to `end`, which is not part of it."""

    start: Time
    end: Time

    def __str__(self) -> str:
        return f"{format_time(self.start)} to {format_time(self.end)}"


@dataclass(frozen=True)
class ClickCounts:
    """How many clicks a model predicted for some impressions, and how many they had."""

    predicted: _Amount
    observed: _Amount

    @property
    def calibration(self) -> float | None:
        return self.predicted / self.observed if self.observed else None


@dataclass(frozen=True)
class LastRun:
    """The last run of `retrain` that learnt something, or found that it must not."""

    at: Time
    calibration: _Amount | None = None  # Of its newest stretch, by the version that was live when it began.
    pending_since: Time | None = None  # From then on, the impressions wait for a person.
    window_seconds: _Amount | None = None  # How much time the last run that published had to learn.
    # A longer window is tried ever more rarely while it does not pay.
    longer_window_misses: int = 0  # In a row.
    runs_since_longer_window: int = 0


def format_time(seconds: float, *, exact: bool = False) -> str:
    """To the second, unless it must be exact, as for the next `--from`."""
    return (
        datetime.fromtimestamp(seconds, UTC).isoformat(timespec="auto" if exact else "seconds").replace("+00:00", "Z")
    )


def with_stretches(stretches: Iterable[Stretch], more: Iterable[Stretch]) -> tuple[Stretch, ...]:
    """Their union, in order. If that is too many to keep, the oldest become one, with the time between them."""
    united: list[Stretch] = []
    for stretch in sorted(stretch for stretch in (*stretches, *more) if stretch.start < stretch.end):
        if united and stretch.start <= united[-1].end:
            united[-1] = Stretch(united[-1].start, max(united[-1].end, stretch.end))
        else:
            united.append(stretch)
    if (extra := len(united) - _MOST_STRETCHES) > 0:
        united[: extra + 1] = [Stretch(united[0].start, united[extra].end)]
    return tuple(united)


def without_stretch(stretches: Iterable[Stretch], gap: Stretch) -> tuple[Stretch, ...]:
    stretches = list(stretches)
    before = [Stretch(start, min(end, gap.start)) for start, end in stretches]
    return with_stretches(before, [Stretch(max(start, gap.end), end) for start, end in stretches])
