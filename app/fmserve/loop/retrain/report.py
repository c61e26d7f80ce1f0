"""What a run of `retrain` did, for a person and as JSON."""

from dataclasses import dataclass, field
from typing import Any

from fmserve.errors import NeedsPersonError, quote
from fmserve.loop.join.report import JoinReport, report_lines
from fmserve.loop.retrain.stretches import Measured, total
from fmserve.loop.retrain.warm_step import Retrained
from fmserve.loop.retrain.windows import Verdict
from fmserve.store.learning import Stretch, format_time


@dataclass
class RetrainReport:
    """Filled in as the run goes on."""

    previous_version: str
    version: str  # What is live afterwards.
    learnt_until: float | None = None
    joined: JoinReport | None = None
    verdict: Verdict | None = None
    pending_since: float | None = None
    impressions: int = 0  # These two count the new rows that the live version has learnt in this run.
    clicks: int = 0
    relearnt_impressions: int = 0
    retrained: Retrained | None = None
    challenger: str | None = None  # The version that this run has put on trial.
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Each needs a person.

    def raise_problems(self) -> None:
        if self.problems:
            raise NeedsPersonError("\n".join(self.problems), self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        verdict, losses = self.verdict, self.retrained.log_losses if self.retrained else None
        return {
            "version": self.version,
            "previous_version": self.previous_version,
            "challenger": self.challenger,
            "learnt_until": _time_if_any(self.learnt_until),
            "impressions": self.impressions,
            "clicks": self.clicks,
            "relearnt_impressions": self.relearnt_impressions,
            "calibration": verdict.newest.clicks.calibration if verdict else None,
            "excluded": [
                {"start": format_time(start), "end": format_time(end), "calibration": clicks.calibration}
                for (start, end), clicks in (_merged(verdict.excluded) if verdict else ())
            ],
            "pending_since": _time_if_any(self.pending_since),
            "log_loss": losses[0] if losses else None,
            "previous_log_loss": losses[1] if losses else None,
            "changes": self.retrained.changes if self.retrained else {},
            "left_out": dict(+self.joined.counts) if self.joined else {},
            "problems": self.problems,
        }

    def lines(self) -> list[str]:
        """All but the problems."""
        lines = []
        if (joined := self.joined) and joined.impressions and joined.end is not None:
            until = format_time(joined.end)
            lines.append(f"Joined {joined.impressions:,} impressions with {joined.clicks:,} clicks, up to {until}.")
        lines += report_lines(joined) if joined else []
        if self.verdict and self.verdict.sound:
            lines.append(f"Before this run, {describe_clicks(self.verdict.sound)}.")
            lines += [
                f"Excluded {part.stretch}, where {describe_clicks([part])}." for part in _merged(self.verdict.excluded)
            ]
        if retrained := self.retrained:
            lines += [f"  {quote(column)}: {change}" for column, change in retrained.changes.items()] + retrained.notes
            if self.relearnt_impressions:
                lines.append(f"Learnt {self.relearnt_impressions:,} earlier impressions again, since that paid.")
            if losses := retrained.log_losses:
                lines.append(f"Held-out log loss: {losses[0]:.4f}, against {losses[1]:.4f} before.")
        return lines + self.notes


def describe_clicks(stretches: list[Measured]) -> str:
    clicks = total(stretches)
    return f"the model predicted {clicks.predicted:,.0f} clicks and there were {clicks.observed:,.0f}"


def _merged(stretches: list[Measured]) -> list[Measured]:
    merged: list[Measured] = []
    for measured in stretches:
        if merged and merged[-1].stretch.end == measured.stretch.start:
            merged[-1] = Measured(
                Stretch(merged[-1].stretch.start, measured.stretch.end), total([merged[-1], measured])
            )
        else:
            merged.append(measured)
    return merged


def _time_if_any(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)
