"""`train` and `evaluate`, with the options of the commands by the same names."""

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fmserve.api.model import Model
from fmserve.api.tables import Names, column_name, column_names
from fmserve.errors import IgnoredWarning
from fmserve.extras import require_train_extra
from fmserve.models import model as core
from fmserve.store import DEFAULT_NAME
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT

if TYPE_CHECKING:
    from fmserve.tables import Source

ModelSource = core.Model | str | os.PathLike[str]


def train(
    table: "Source",
    label: str | None = None,
    factors: int | None = None,
    init: ModelSource | None = None,
    *,
    name: str = DEFAULT_NAME,
    numeric: Names = (),
    ignore: Names = (),
    trust: Names = (),
    list: Names | Mapping[str, str] = (),
    weight: str | None = None,
    impressions: str | None = None,
    columns: Names = None,
    negative_rate: float | None = None,
    max_shift: float = DEFAULT_MAX_SHIFT,
    accept_shift: bool = False,
) -> Model:
    """Fit a model to a log or a data frame, as `fmserve train` does. What that command would note, this warns of.

    `factors` is 8 and `negative_rate` is 1, unless `init` has others. `list` may map each column to its separator.
    """
    require_train_extra()
    from fmserve.training.options import TrainOptions
    from fmserve.training.prepared_log import prepare_log

    if isinstance(list, Mapping):
        lists = [f"{column}:{separator}" for column, separator in list.items()]
    else:
        lists = [list] if isinstance(list, str) else column_names(list)
    options = TrainOptions(
        label=column_name(label, "label"),
        ignore=column_names(ignore),
        numeric=column_names(numeric),
        lists=lists,
        trust=column_names(trust),
        weight=column_name(weight, "weight"),
        impressions=column_name(impressions, "impressions"),
        columns=column_names(columns) or None,
        factors=factors,
        negative_rate=negative_rate,
        max_shift=max_shift,
        accept_shift=accept_shift,
    )
    prepared = prepare_log(table, options, None if init is None else _loaded(init, name))
    for note in prepared.notes:
        warnings.warn(note, IgnoredWarning, stacklevel=2)
    return Model(prepared.train().model.container)


def evaluate(
    model: ModelSource,
    table: "Source",
    label: str | None = None,
    *,
    name: str = DEFAULT_NAME,
    by: str | None = None,
    weight: str | None = None,
    impressions: str | None = None,
    columns: Names = None,
    negative_rate: float = 1.0,
) -> dict[str, Any]:
    """What `fmserve evaluate --json` prints. Warns where the table does not fit the model."""
    require_train_extra()
    from fmserve.evaluation.figures import evaluate_log
    from fmserve.evaluation.log_scorer import open_log

    loaded = _loaded(model, name)
    opened = open_log(table, column_names(columns) or None, loaded)
    result = evaluate_log(
        loaded,
        opened,
        label=column_name(label, "label"),
        weight=column_name(weight, "weight"),
        impressions=column_name(impressions, "impressions"),
        negative_rate=negative_rate,
        by=column_name(by, "by"),
    )
    for remark in result.remarks:
        warnings.warn(remark, IgnoredWarning, stacklevel=2)
    return result.as_dict()


def _loaded(model: ModelSource, name: str) -> core.Model:
    return model if isinstance(model, core.Model) else Model.load(model, name)
