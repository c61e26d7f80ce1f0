"""The options of `retrain`."""

import os
from collections.abc import Sequence
from datetime import datetime, timedelta

from fmserve.errors import InputError
from fmserve.loop.join.options import EventColumns, parse_time, parse_wait
from fmserve.training.checks.shifts import DEFAULT_MAX_SHIFT, shift_limit


class RetrainOptions:
    """They are checked here, before any work."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        shown: Sequence[str | os.PathLike[str]],
        clicks: Sequence[str | os.PathLike[str]],
        wait: str | float | timedelta,
        start: str | datetime | None = None,
        columns: EventColumns | None = None,
        label: str | None = None,
        max_shift: float = DEFAULT_MAX_SHIFT,
        accept_shift: bool = False,
    ) -> None:
        if not (shown and clicks):
            raise InputError("retrain takes both --shown and --clicks")
        self.log_dir, self.shown, self.clicks = log_dir, shown, clicks
        self.wait_seconds = parse_wait(wait)
        self.start = None if start is None else max(0.0, parse_time(start, "--from"))
        self.columns, self.label = columns or EventColumns(), label
        self.shift_limit = shift_limit(max_shift, accept_shift)
