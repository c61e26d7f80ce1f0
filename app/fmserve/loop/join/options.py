"""What a join is asked for. Times are in seconds since 1970, and are compared in whole microseconds."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fmserve.errors import InputError, quote
from fmserve.store import DEFAULT_NAME
from fmserve.store.learning import format_time

DEFAULT_LABEL = "click"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class EventColumns(NamedTuple):
    """The events' columns that `--id`, `--ad` and `--candidate` name. None is the usual name, and "" is no column."""

    id: str | None = None
    ad: str | None = None
    candidate: str | None = None


@dataclass(frozen=True)
class JoinOptions:
    name: str = DEFAULT_NAME  # Of the model whose scores are joined.
    wait_seconds: float = 3600.0
    start: float | None = None
    end: float | None = None  # It is not part of the window.
    label: str | None = None
    columns: EventColumns = field(default_factory=EventColumns)
    most_ambiguous_share: float = 0.0  # Up to this share of each kind of event is left out. More is an error.
    model_fields: Collection[str] = ()  # These get a column however rare they are.

    def __post_init__(self) -> None:
        if self.start is not None and self.end is not None and self.end < self.start:
            raise InputError(f"--to ({format_time(self.end)}) is before --from ({format_time(self.start)})")


def parse_wait(wait: str | float | timedelta) -> float:
    """In seconds, which is also what a number means."""
    if not isinstance(wait, str):
        wait = f"{wait.total_seconds() if isinstance(wait, timedelta) else wait:f}s"
    if not (match := re.fullmatch(r"0|(\d{1,9}(?:\.\d+)?) ?([smhd])", wait.strip().lower())):
        raise InputError(f"--wait takes a time such as 0, 90s, 30m, 1h or 2d, not {quote(wait)}")
    return float(match[1]) * _SECONDS[match[2]] if match[1] else 0.0


def parse_time(time: str | datetime, option: str) -> float:
    """A time without a zone is in UTC."""
    try:
        moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time).strip())
    except ValueError:
        raise InputError(f"{option} takes a time such as 2027-01-31T09:00Z, not {quote(str(time))}") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
