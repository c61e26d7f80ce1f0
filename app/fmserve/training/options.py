"""The options of `train`: as they are given, and once they are settled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fmserve.click_logs.columns import matches
from fmserve.click_logs.outcomes import check_negative_rate
from fmserve.errors import InputError
from fmserve.models.model import Model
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
    adds_fields: bool = True  # Whether a warm start may make a field of a new column.

    def __post_init__(self) -> None:
        shift_limit(self.max_shift, self.accept_shift)
        if self.negative_rate is not None:
            check_negative_rate(self.negative_rate)
        if self.factors is not None and self.factors not in range(MOST_FACTORS + 1):
            raise InputError(f"--factors is a whole number from 0 to {MOST_FACTORS}, not {self.factors!r}")


@dataclass(frozen=True)
class TrainingPlan:
    """The options with nothing left open. Its lists may hold patterns, and names that this log lacks."""

    label: str
    weight: str | None = None
    impressions: str | None = None
    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    trust: Sequence[str] = ()
    separators: Mapping[str, str] = field(default_factory=dict)
    factors: int = DEFAULT_FACTORS
    negative_rate: float = 1.0

    def is_numeric(self, column: str) -> bool:
        return column not in self.separators and matches(column, self.numeric)

    def about(self) -> dict[str, Any]:
        """What a model records. `ignore` is there even if empty, to tell it from a model that recorded none."""
        names = {"columns": self.columns, "numeric": self.numeric, "trust": self.trust}
        facts = {"weight": self.weight, "impressions": self.impressions, "separators": dict(self.separators)}
        given = {key: list(value) for key, value in names.items() if value} | {k: v for k, v in facts.items() if v}
        return {"label": self.label, "ignore": list(self.ignore), "factors": self.factors, **given}

    def is_that_of(self, model: Model) -> bool:
        has_facts = all(model.about.get(key) == value for key, value in self.about().items())
        return has_facts and self.negative_rate == model.negative_rate
