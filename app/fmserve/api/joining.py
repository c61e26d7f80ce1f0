"""`join`, with the options of the command by the same names."""

import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from fmserve.errors import InputError
from fmserve.extras import require_train_extra
from fmserve.files import Stage
from fmserve.loop.join.options import EventColumns, JoinOptions, parse_time, parse_wait
from fmserve.store import DEFAULT_NAME

if TYPE_CHECKING:
    from fmserve.loop.join.report import JoinReport
    from fmserve.tables import Source

Location: TypeAlias = str | os.PathLike[str]
Locations: TypeAlias = Location | Sequence[Location]


def join(
    log_dir: Location,
    outcomes: "Source | None" = None,
    *,
    shown: Locations = (),
    clicks: Locations = (),
    output: Location,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
    wait: str | float | timedelta = "1h",
    name: str = DEFAULT_NAME,
    id: str | None = None,
    ad: str | None = None,
    candidate: str | None = None,
    label: str | None = None,
    skip_ambiguous: bool = False,
) -> "JoinReport":
    """Join the prediction log with a tracker's events, or with labelled outcomes, as `fmserve join` does.

    If the report has no impressions, `output` was not written. A number for `wait` is in seconds.
    """
    options = join_options(start, end, wait, name, EventColumns(id, ad, candidate), label, skip_ambiguous)
    sources = [] if outcomes is None else outcomes if isinstance(outcomes, list | tuple) else [outcomes]
    return run_join(log_dir, sources, as_list(shown), as_list(clicks), Path(output), options)


def join_options(
    start: str | datetime | None,
    end: str | datetime | None,
    wait: str | float | timedelta,
    name: str,
    columns: EventColumns,
    label: str | None,
    skip_ambiguous: bool,
) -> JoinOptions:
    since = None if start is None else parse_time(start, "--from")
    until = None if end is None else parse_time(end, "--to")
    return JoinOptions(name, parse_wait(wait), since, until, label, columns, float(skip_ambiguous))


def run_join(
    log_dir: Location,
    outcomes: "Sequence[Source]",
    shown: Sequence[Location],
    clicks: Sequence[Location],
    output: Path,
    options: JoinOptions,
    *stage: Stage,
) -> "JoinReport":
    require_train_extra("Joining")
    if (bool(outcomes), bool(shown), bool(clicks)) not in ((True, False, False), (False, True, True)):
        raise InputError("join takes both --shown and --clicks, or else OUTCOMES with a label")
    if output.suffix.lower() != ".parquet":
        raise InputError(f"{output}: join writes Parquet, so -o takes a name that ends in .parquet")
    from fmserve.loop.join.steps import join_events, join_outcomes
    from fmserve.tables import open_table

    if outcomes:
        return join_outcomes(log_dir, [open_table(source) for source in outcomes], output, options, *stage)
    return join_events(log_dir, shown, clicks, output, options, *stage)


def as_list(locations: Locations) -> list[Location]:
    return [locations] if isinstance(locations, str | os.PathLike) else list(locations)
