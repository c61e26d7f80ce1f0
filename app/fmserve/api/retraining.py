"""`retrain`, with the options of the command by the same names."""

import os
from datetime import datetime, timedelta
from typing import Any

from fmserve.api.joining import Location, Locations, as_list
from fmserve.extras import require_train_extra
from fmserve.logger import logger
from fmserve.loop.join.options import EventColumns
from fmserve.loop.retrain.options import RetrainOptions
from fmserve.store import DEFAULT_NAME, DEFAULT_STORE, open_store
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT


def retrain(
    log_dir: Location,
    shown: Locations,
    clicks: Locations,
    *,
    wait: str | float | timedelta = "1h",
    store: Location = DEFAULT_STORE,
    name: str = DEFAULT_NAME,
    start: str | datetime | None = None,
    id: str | None = None,
    ad: str | None = None,
    candidate: str | None = None,
    label: str | None = None,
    max_shift: float = DEFAULT_MAX_SHIFT,
    accept_shift: bool = False,
) -> dict[str, Any]:
    """The whole hourly job. Returns what `fmserve retrain --json` prints, and logs the rest of its report.

    Raises NeedsPersonError where the command calls for a person.
    """
    require_train_extra("Retraining")
    from fmserve.loop.retrain import steps

    events, columns = (as_list(shown), as_list(clicks)), EventColumns(id, ad, candidate)
    options = RetrainOptions(log_dir, *events, wait, start, columns, label, max_shift, accept_shift)
    with open_store(os.fspath(store), "models", name) as models:
        report = steps.retrain(models, options)
    for line in report.lines():
        logger.info("%s", line)
    report.raise_problems()
    return report.as_dict()
