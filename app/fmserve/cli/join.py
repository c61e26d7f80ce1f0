"""`join`."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fmserve.cli.arguments import LabelOption, NameOption, check_output
from fmserve.cli.terminal import print_table, progress_bar, say
from fmserve.errors import InputError, listed, quote
from fmserve.extras import require_train_extra
from fmserve.store import DEFAULT_NAME

if TYPE_CHECKING:
    from fmserve.loop.join.steps import JoinReport
    from fmserve.loop.trial_statistics import Contrast

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_MEANINGS = {
    "young impressions": "impression(s) younger than --wait, whose clicks may still come",
    "requests without an outcome": "logged request(s) with no outcome, as when the bid lost",
    "outcomes without a request": "outcome(s) whose id is not in the log",
    "outcomes without a candidate": "outcome(s) for a candidate or ad that the request did not score",
    "ambiguous outcomes": "outcome(s) that could belong to several rows",
    "impressions sent as pairs": "impression(s) sent as [feature, x] pairs, which have no columns",
    "repeated requests": "request(s) that came again, of which the last counts",
    "repeated outcomes": "further outcome(s) of an impression, such as its click",
}


def join(
    log_dir: Annotated[Path, typer.Argument(metavar="LOG_DIR", help="The folder of `serve --log-dir`, or a copy.")],
    outcomes: Annotated[
        list[str],
        typer.Argument(metavar="OUTCOMES...", help="Tables of shown ads: `id`, `candidate` or `ad`, and a label."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.parquet", help="The log to write.")],
    wait: Annotated[
        str, typer.Option(metavar="TIME", help="Leave out younger impressions, whose clicks may still come.")
    ] = "1h",
    name: NameOption = DEFAULT_NAME,
    label: LabelOption = None,
    skip_ambiguous: Annotated[
        bool, typer.Option("--skip-ambiguous", help="Leave out and count what would stop the join as ambiguous.")
    ] = False,
) -> None:
    """Join the prediction log with what was shown and clicked, as a log to train on, and compare the versions."""
    require_train_extra("Joining")
    wait_seconds = _seconds(wait)
    if output.suffix.lower() != ".parquet":
        raise InputError(f"{output}: join writes Parquet, so -o takes a name that ends in .parquet")
    check_output(output, "-o", *(Path(source) for source in outcomes if Path(source).exists()))
    from fmserve.loop.join import steps
    from fmserve.tables import open_table

    options = steps.JoinOptions(name, wait_seconds, label, skip_ambiguous)
    tables = [open_table(source) for source in outcomes]
    report = steps.join(log_dir, tables, output, options, lambda title: progress_bar(f"{title:<20}"))
    for what, meaning in _MEANINGS.items():
        if report.counts[what]:
            say(f"{report.counts[what]:>11,} {meaning}")
    if report.reserved:
        say(f"These fields were left out, as the joined log uses their names: {listed(sorted(report.reserved))}.")
    if report.given_twice:
        say(f"A request and its ad both gave these, and the request's were kept: {listed(sorted(report.given_twice))}.")
    if not report.versions:
        raise InputError(f"no impression is left, so {output} was not written")
    say(f"Wrote {sum(version.impressions for version in report.versions):,} impressions to {output}.")
    _print_figures(report)


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"0|(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip().lower())):
        raise InputError(f"--wait takes a time such as 0, 90s, 30m, 1h or 2d, not {quote(text)}")
    return float(match[1]) * _SECONDS[match[2]] if match[1] else 0.0


def _print_figures(report: "JoinReport") -> None:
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


def _contrast(contrast: "Contrast", form: str) -> str:
    both = f"{contrast.challenger:{form}} against {contrast.live:{form}}"
    if math.isinf(contrast.margin):
        return f"{both}: too few units or clicks to tell"
    direction = "higher" if contrast.challenger > contrast.live else "lower"
    verdict = f"{direction}, beyond chance" if contrast.is_beyond_chance else "within chance"
    return f"{both}: {verdict} (± {contrast.margin:{form}} at 95%)"
