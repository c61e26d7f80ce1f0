"""What a join found, and its sentences for people."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fmserve.errors import listed
from fmserve.store.learning import format_time

if TYPE_CHECKING:
    from fmserve.loop.join.coverage import LogGap
    from fmserve.loop.trial_statistics import TrialFigures, VersionFigures

_MEANINGS = {
    "young impressions": "impression(s) younger than --wait, whose clicks may still come",
    "requests without an outcome": "logged request(s) with no outcome, as when the bid lost",
    "outcomes without a request": "outcome(s) whose id is not in the log",
    "outcomes without an id": "outcome(s) with no id",
    "outcomes without a candidate": "outcome(s) for a candidate or ad that the request did not score",
    "clicks without an impression": "click(s) on an ad that no row of --shown has",
    "ambiguous outcomes": "outcome(s) that could belong to several rows",
    "impressions sent as pairs": "impression(s) sent as [feature, x] pairs, which have no columns",
    "deleted requests": "request(s) whose file was deleted during the join",
    "repeated requests": "request(s) that came again, of which the last counts",
    "repeated outcomes": "row(s) merged with another of the same impression, such as a repeated line",
    "long lists": "list(s) left out of rows that had more than 10,000 values",
    "cut values": "value(s) cut to their first 100,000 characters",
}


@dataclass(frozen=True)
class JoinReport:
    """Times are in seconds since 1970."""

    impressions: int  # If there are none, no file was written.
    clicks: int
    end: float | None  # Of the window that was joined, or None if nothing is closed.
    counts: Counter[str]  # Of what was left out, or came twice.
    left_out_fields: Counter[str]  # The rows of each key that got no column.
    log_gaps: "list[LogGap]"
    deleted_until: float | None  # If the log's size limit deleted requests of the window, the time of the newest.
    notes: list[str]
    versions: "list[VersionFigures]"
    trials: "list[TrialFigures]"


def report_lines(report: JoinReport) -> list[str]:
    lines = [f"{report.counts[what]:>11,} {meaning}" for what, meaning in _MEANINGS.items() if report.counts[what]]
    if left_out := report.left_out_fields:
        names = sorted(left_out, key=lambda name: (-left_out[name], name))
        lines.append(
            f"Left out {left_out.total():,} value(s) of keys that are too rare, or whose names the joined log cannot "
            f"use: {listed(names, 6)}."
        )
    if report.deleted_until is not None:
        lines.append(f"The log's size limit has deleted the requests up to {format_time(report.deleted_until)}.")
    lines += [
        f"From {format_time(gap.start)} to {format_time(gap.end)}, about {gap.missing_share:.0%} of the prediction log "
        "is missing: more of the shown ads match no request than at other times."
        for gap in report.log_gaps
    ]
    return lines + report.notes
