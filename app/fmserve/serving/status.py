"""What the supervisor knows of the store, as each worker is told it."""

from typing import Literal

import msgspec

ProblemKind = Literal["unreachable", "empty", "model", "catalog"]


class Problem(msgspec.Struct, frozen=True):
    kind: ProblemKind
    message: str


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """All that the supervisor knows, for `/model`, the probes and the metrics."""

    store: str
    pinned: str | None = None
    ready: bool = False
    reachable: bool = True
    held: bool = False
    problems: tuple[Problem, ...] = ()
    model_published_at: float | None = None
    catalog_published_at: float | None = None
    loaded: int = 0
    refused: int = 0
    # The field that each slot of the metrics counts, for every model since the start, and the served model's slots.
    field_labels: tuple[str, ...] = ()
    field_slots: tuple[int, ...] = ()
