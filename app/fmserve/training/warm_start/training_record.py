"""What a model records of its own training, so that a warm start can go on in the same way."""

from typing import Annotated

import msgspec

from fmserve.training.warm_start.overlap import LogEnds

_Positive = Annotated[float, msgspec.Meta(gt=0)]


class TrainingRecord(msgspec.Struct):
    """What `train` leaves in `about` for a warm start. Release 0.1.0 left less, and an importer leaves none of it."""

    label: str | None = None
    weight: str | None = None
    impressions: str | None = None
    columns: list[str] | None = None
    ignore: list[str] | None = None
    numeric: list[str] = []
    trust: list[str] = []
    separators: dict[str, str] = {}
    factors: Annotated[int, msgspec.Meta(ge=0, le=256)] = 0  # As many as were asked for.
    log_rows: int = 0
    log_ends: LogEnds | None = None
    remembered_impressions: _Positive | None = None  # If it is there, so is each row's evidence.
    w_penalty: _Positive = 10.0
    v_penalty: Annotated[float, msgspec.Meta(ge=0)] = 30.0
    w_step: _Positive = 0.1
    v_step: _Positive = 0.2
    inertia: _Positive = 1.0
