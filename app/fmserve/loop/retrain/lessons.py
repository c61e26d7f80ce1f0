"""From the prediction log and the events to the rows that a run learns."""

import math
from pathlib import Path

import numpy as np

from fmserve.errors import InputError, quote
from fmserve.evaluation.log_scorer import trained_label
from fmserve.files import Stage
from fmserve.loop.join.options import JoinOptions
from fmserve.loop.join.report import JoinReport
from fmserve.loop.join.steps import join_events
from fmserve.loop.retrain import windows
from fmserve.loop.retrain.options import RetrainOptions
from fmserve.loop.retrain.report import RetrainReport, describe_clicks
from fmserve.loop.retrain.scored_log import ScoredLog, open_joined
from fmserve.loop.retrain.stretches import Measured, ending_at, last_few, total
from fmserve.loop.retrain.warm_step import Lesson
from fmserve.models.model import Model
from fmserve.store.learning import LastRun, Stretch, format_time
from fmserve.training.checks.shifts import how_to_accept
from fmserve.training.warm_start.learnt_rows import learnt_rows
from fmserve.training.warm_start.previous_model import require_fields

# A few reused ids must not stop a job that nobody watches.
_MOST_AMBIGUOUS_SHARE = 0.01


class LessonFinder:
    """Joins and judges impressions, in a scratch folder. It writes what it finds to the report."""

    def __init__(self, options: RetrainOptions, name: str, live: Model, scratch: Path, report: RetrainReport) -> None:
        self._options, self._name, self._live, self._scratch, self._report = options, name, live, scratch, report
        require_fields(live)
        own = trained_label(live)
        if own and options.label and own.casefold() != options.label.casefold():
            raise InputError(
                f"--label is {quote(options.label)}, but the live {live.version} predicts {quote(own)}. "
                "Choose the model that these events are for with --name"
            )
        self._label = own or options.label or "click"

    def new_rows(self, window: windows.Window, last_run: LastRun | None, stage: Stage) -> Lesson | None:
        """The sound impressions that have closed since the last run, or None if they are too few."""
        report, limit, path = self._report, self._options.shift_limit, self._scratch / "new.parquet"
        report.joined = joined = self._join(window.start, None, path, stage)
        end = joined.end
        if (gap := self._first_gap(joined, window)) is not None:
            report.pending_since = end = max(gap, window.start or 0)
            report.problems.append(
                f"Part of the prediction log is missing from {format_time(end)} on, so that time was not learnt. "
                "Bring in the missing files, or give --accept-shift to go on without them"
            )
        if not joined.impressions or end is None:
            return None
        with stage("Scoring") as progress:
            log = ScoredLog.read(path, self._live, self._label, progress)
        stretch = Stretch(float(log.times[0]) if window.start is None else window.start, end)
        report.verdict = verdict = self._judge(log, stretch, window, window.reference)
        if verdict is None:
            return None
        if verdict.pending:
            report.pending_since = verdict.pending[0].stretch.start
            report.problems.append(
                f"Since {format_time(report.pending_since)}, {describe_clicks(verdict.pending)}. "
                f"That time was not learnt, because of a sudden change {how_to_accept(limit)}"
            )
        is_sound = windows.is_sound(log.times, verdict, window.excluded)
        if log.outcomes.at(is_sound).fewest_of_a_kind() < windows.FEWEST_CLICKS:
            return None
        log = log.only(is_sound)
        return Lesson(log, verdict.sound, windows.level_start(log.times, log.observed, last_run), None, self._label)

    def earlier_rows(self, stretch: Stretch, window: windows.Window, lesson: Lesson, stage: Stage) -> ScoredLog | None:
        """Those that the live model has learnt, and that are still sound: a file of clicks may have gone since."""
        path = self._scratch / "earlier.parquet"
        try:
            if not self._join(stretch.start, stretch.end, path, stage).impressions:
                return None
            log = ScoredLog.read(path, self._live, self._label)
        except InputError as error:  # The new rows can be learnt without them.
            self._report.notes.append(f"No longer window was tried: {error}")
            return None
        reference = window.reference or ending_at(stretch.end, total(last_few(lesson.sound[::-1])))
        if (verdict := self._judge(log, stretch, window, reference)) is None:
            return None
        is_kept = windows.is_sound(log.times, verdict, window.excluded) & learnt_rows(self._live, open_joined(path))
        is_kept[: -windows.MOST_EARLIER_ROWS] = False
        return log.only(is_kept) if is_kept.any() else None

    def _join(self, start: float | None, end: float | None, output: Path, stage: Stage) -> JoinReport:
        options = self._options
        join_options = JoinOptions(
            name=self._name,
            wait_seconds=options.wait_seconds,
            start=start,
            end=end,
            label=self._label,
            columns=options.columns,
            most_ambiguous_share=_MOST_AMBIGUOUS_SHARE,
            model_fields=[field.name for field in self._live.fields()],
        )
        return join_events(options.log_dir, options.shown, options.clicks, output, join_options, stage)

    def _first_gap(self, joined: JoinReport, window: windows.Window) -> float | None:
        if math.isinf(self._options.shift_limit):
            return None
        starts = (gap.start for gap in joined.log_gaps if not windows.is_excluded(Stretch(gap.start, gap.end), window))
        return min(starts, default=None)

    def _judge(
        self, log: ScoredLog, stretch: Stretch, window: windows.Window, reference: Measured | None
    ) -> windows.Verdict | None:
        rows = np.flatnonzero((log.times < stretch.end) & ~windows.is_within(log.times, window.excluded))
        times, predicted, observed = log.times[rows], log.predicted[rows], log.observed[rows]
        return windows.judge(stretch, times, predicted, observed, reference, self._options.shift_limit)
