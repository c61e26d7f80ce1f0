"""`join`, and the options that `retrain` shares with it."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmserve.api.joining import join_options, run_join
from fmserve.cli.arguments import NameOption, check_output
from fmserve.cli.terminal import print_table, progress_bar, say
from fmserve.errors import InputError
from fmserve.loop.join.options import EventColumns
from fmserve.loop.join.report import JoinReport, report_lines
from fmserve.store import DEFAULT_NAME
from fmserve.store.learning import format_time

if TYPE_CHECKING:
    from fmserve.loop.trial_statistics import Contrast

_FILES = "A file, a folder or a pattern, here or in S3. It may be repeated."
LogDirArgument = Annotated[
    str, typer.Argument(metavar="LOG_DIR", help="The folder or s3:// prefix of `serve --log-dir`, or a copy.")
]
ShownOption = Annotated[
    list[str] | None, typer.Option("--shown", metavar="FILES", help=f"A row for each ad that was shown. {_FILES}")
]
ClicksOption = Annotated[
    list[str] | None, typer.Option("--clicks", metavar="FILES", help=f"A row for each click. {_FILES}")
]
WaitOption = Annotated[
    str, typer.Option("--wait", metavar="DURATION", help="How long a click may take to come, such as 30m or 2d.")
]
FromOption = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="Start at this time: ISO 8601, in UTC unless it says.")
]
IdOption = Annotated[
    str | None, typer.Option("--id", metavar="COL", show_default="id", help="The events' column of the request's id.")
]
AdOption = Annotated[
    str | None, typer.Option("--ad", metavar="COL", show_default="ad", help="The events' column of the ad's id.")
]
CandidateOption = Annotated[
    str | None,
    typer.Option(
        "--candidate", metavar="COL", show_default="candidate", help="The events' column of the ad's position, from 0."
    ),
]


def join(
    log_dir: LogDirArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.parquet", help="The log to write.")],
    outcomes: Annotated[
        list[str] | None,
        typer.Argument(metavar="OUTCOMES", help="In place of events: tables of shown ads with a label."),
    ] = None,
    shown: ShownOption = None,
    clicks: ClicksOption = None,
    start: FromOption = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Stop just before this time.")] = None,
    wait: WaitOption = "1h",
    name: NameOption = DEFAULT_NAME,
    id_column: IdOption = None,
    ad: AdOption = None,
    candidate: CandidateOption = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="NAME", show_default="click", help="What to call the label, or its column in OUTCOMES."),
    ] = None,
    skip_ambiguous: Annotated[
        bool, typer.Option("--skip-ambiguous", help="Leave out and count what would stop the join as ambiguous.")
    ] = False,
) -> None:
    """Join the prediction log with what was shown and clicked, as a log to train on, and compare the versions."""
    options = join_options(start, end, wait, name, EventColumns(id_column, ad, candidate), label, skip_ambiguous)
    outcomes, shown, clicks = outcomes or [], shown or [], clicks or []
    check_output(output, "-o", *(Path(source) for source in outcomes + shown + clicks if Path(source).exists()))
    report = run_join(log_dir, outcomes, shown, clicks, output, options, lambda title: progress_bar(f"{title:<20}"))
    for line in report_lines(report):
        say(line)
    if not report.impressions:
        raise InputError(f"no impression is left, so {output} was not written")
    say(f"Wrote {report.impressions:,} impressions to {output}.")
    if shown and report.end is not None and report.end != options.end:
        say(f"They end at {format_time(report.end, exact=True)}, as later ones are not closed yet.")
    print_figures(report)


def print_figures(report: JoinReport) -> None:
    rows = [("VERSION", "IMPRESSIONS", "CLICK RATE (95% INTERVAL)", "LOG LOSS", "PREDICTED / OBSERVED")]
    for version in report.versions:
        low, high = version.click_rate_interval()
        rate = f"{version.clicks / version.impressions:.3%} ({low:.3%} to {high:.3%})"
        calibration = f"{version.predicted_clicks / version.clicks:.3f}" if version.clicks else "no clicks"
        rows.append((version.version, f"{version.impressions:,}", rate, f"{version.log_loss:.4f}", calibration))
    print_table(rows)
    for trial in report.trials:
        print(
            f"\nThe trial of {trial.version}: {trial.challenger_impressions:,} impressions, "
            f"against {trial.live_impressions:,} of the live model in the same time."
        )
        print(f"  click rate  {_contrast(trial.click_rate, '.3%')}")
        print(f"  log loss    {_contrast(trial.log_loss, '.4f')}")
        for split in trial.wrong_splits:
            print(
                f"  The split is off: at a share of {split.share:g}, the challenger had {split.challenger_units:,} of "
                f"{split.units:,} units. One side's ads win more auctions, or its events are lost."
            )


def _contrast(contrast: "Contrast", form: str) -> str:
    both = f"{contrast.challenger:{form}} against {contrast.live:{form}}"
    if math.isinf(contrast.margin):
        return f"{both}: too few units or clicks to tell"
    direction = "higher" if contrast.challenger > contrast.live else "lower"
    verdict = f"{direction}, beyond chance" if contrast.is_beyond_chance else "within chance"
    return f"{both}: {verdict} (± {contrast.margin:{form}} at 95%)"
