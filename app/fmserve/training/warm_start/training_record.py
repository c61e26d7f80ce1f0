"""What a model records of its own training, so that a warm start can go on in the same way."""

from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.models.model import Model
from fmserve.training.fit.prior import FIRST_PENALTY
from fmserve.training.training_arrays import training_array
from fmserve.training.warm_start.fingerprints import LogEnds

RECORDED_SETTINGS = "v_penalty", "w_step", "v_step", "drift"
_MOST_LOGS = 24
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
    remembered_impressions: _Positive | None = None
    w_penalty: _Positive = FIRST_PENALTY  # Of all fields, in a model that has no array of `penalties`.
    v_penalty: Annotated[float, msgspec.Meta(ge=0)] | None = None
    w_step: _Positive | None = None
    v_step: _Positive | None = None
    drift: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None


def read_record(model: Model) -> TrainingRecord:
    try:
        return msgspec.convert(model.about, TrainingRecord)
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read how model {model.version} was trained: {error}") from None


def learnt_logs(model: Model) -> list[LogEnds]:
    """The fingerprints of the latest logs that a model has learnt, beginning with the last."""
    if "log_ends" not in model.about or (latest := read_record(model).log_ends) is None:
        return []
    earlier = training_array(model, "earlier_logs", np.uint64, 3).tolist()
    return [latest, *(LogEnds(latest.columns, rows, f"{first:016x}", f"{last:016x}") for rows, first, last in earlier)]


def earlier_logs(parent: Model, latest: LogEnds | None) -> NDArray[np.uint64]:
    """The array `earlier_logs` for a model that is trained from `parent` on the log `latest`."""
    logs = [log for log in learnt_logs(parent) if latest and log.columns == latest.columns][: _MOST_LOGS - 1]
    return np.array([(log.rows, int(log.first, 16), int(log.last, 16)) for log in logs], np.uint64).reshape(-1, 3)
