"""Which time a run learns, which is pending, which is excluded, and what the store records of it. Pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.loop.retrain.stretches import Floats, Measured, cut, ending_at, expected_clicks, find_suspect
from fmserve.store import State
from fmserve.store.learning import LATEST_TIME, ClickCounts, LastRun, Stretch, with_stretches, without_stretch

FEWEST_CLICKS = 50  # With fewer, the loss of half of them could be chance.
_LEVEL_SECONDS, _LEVEL_CLICKS = 3600, 500
# A longer window adds at most this many usual windows, and this many rows.
_MOST_EARLIER_WINDOWS, MOST_EARLIER_ROWS = 24, 2_000_000
# How many runs go without a longer window once it has not paid 0, 1, 2... times in a row. A few misses may be chance.
_PAUSES = 0, 0, 0, 0, 2, 6, 12, 24
_EXACT = ClickCounts(1000.0, 1000.0)


class Window(NamedTuple):
    """What a run may learn."""

    start: float | None  # None for the beginning of the log.
    excluded: tuple[Stretch, ...]
    reference: Measured | None  # The last sound stretch, if one is known.


@dataclass(frozen=True)
class Verdict:
    """Each stretch of a window is one of these three."""

    sound: list[Measured]
    excluded: list[Measured]  # Suspect, and followed by a sound one.
    pending: list[Measured]  # Suspect, and the newest.

    @property
    def newest(self) -> Measured:
        return (self.pending or self.sound)[-1]


def next_window(state: State, asked_start: float | None) -> Window:
    """`--from` brings back all that was excluded after it, and excludes the time that it skips."""
    assert state.live
    start, excluded = state.live.learnt_until, state.excluded
    reference = _reference(state)
    if asked_start is not None:
        skipped = [] if start is None else [Stretch(start, asked_start)]
        excluded = with_stretches(without_stretch(excluded, Stretch(asked_start, LATEST_TIME)), skipped)
        start = asked_start
    for stretch in excluded:
        if stretch.start <= (start or 0) < stretch.end:
            start = stretch.end
    return Window(start, excluded, reference)


def _reference(state: State) -> Measured | None:
    live, run = state.live, state.last_run
    assert live
    if live.last_sound and live.learnt_until is not None:
        return ending_at(live.learnt_until, live.last_sound)
    if run and run.pending_since is not None:
        # The median would be that of the suspect time. A model that a person has put in must agree with that time.
        return ending_at(run.pending_since, live.last_sound or _EXACT)
    return None


def judge(
    window: Stretch, times: Floats, predicted: Floats, observed: Floats, reference: Measured | None, limit: float
) -> Verdict | None:
    """None if there are too few impressions to judge by."""
    clicks = ClickCounts(float(predicted.sum()), float(observed.sum()))
    click_count = max(clicks.observed, expected_clicks(clicks, reference.clicks) if reference else 0)
    if click_count < FEWEST_CLICKS:
        return None
    stretches = cut(window, times, predicted, observed, click_count)
    is_suspect = find_suspect(stretches, reference, limit)
    sound = [measured for measured, suspect in zip(stretches, is_suspect, strict=True) if not suspect]
    suspects = [measured for measured, suspect in zip(stretches, is_suspect, strict=True) if suspect]
    settled = sum(measured.stretch.end <= sound[-1].stretch.start for measured in suspects) if sound else 0
    return Verdict(sound, suspects[:settled], suspects[settled:])


def is_within(times: Floats, stretches: Sequence[Stretch]) -> NDArray[np.bool_]:
    """The stretches are in order, and do not overlap."""
    return np.asarray(np.searchsorted(np.ravel(np.array(stretches, np.float64)), times, "right") % 2 == 1)


def is_sound(times: Floats, verdict: Verdict, excluded: Sequence[Stretch]) -> NDArray[np.bool_]:
    return is_within(times, [measured.stretch for measured in verdict.sound]) & ~is_within(times, excluded)


def is_excluded(stretch: Stretch, window: Window) -> bool:
    return any(start <= stretch.start and stretch.end <= end for start, end in window.excluded)


def level_start(times: Floats, observed: Floats, last_run: LastRun | None) -> int:
    """The first of the rows that are to give the new model the level of its scores.

    That is as much time as the last run had. So a job that runs once a day gets the day's mean click rate, and an
    hourly job that has skipped some hours gets that of the last hour.
    """
    if last_run is None or last_run.window_seconds is None:
        return 0
    by_time = np.searchsorted(times, times[-1] - max(last_run.window_seconds, _LEVEL_SECONDS))
    clicks_so_far = np.cumsum(observed)
    return int(min(by_time, np.searchsorted(clicks_so_far, clicks_so_far[-1] - _LEVEL_CLICKS)))


def earlier_window(new: Stretch, row_count: int, last_run: LastRun | None) -> Stretch | None:
    """The time before the new rows that this run should try to learn again, if its turn has come."""
    if last_run and last_run.runs_since_longer_window < _PAUSES[last_run.longer_window_misses]:
        return None
    seconds = (new.end - new.start) * min(_MOST_EARLIER_WINDOWS, MOST_EARLIER_ROWS / row_count)
    return Stretch(max(0.0, new.start - seconds), new.start)


def run_record(last: LastRun | None, now: float, newest: ClickCounts | None, pending_since: float | None) -> LastRun:
    calibration = newest.calibration if newest else None
    return replace(last or LastRun(now), at=now, calibration=calibration, pending_since=pending_since)


def after_learning(run: LastRun, learnt: Stretch, longer_window_paid: bool | None) -> LastRun:
    """`longer_window_paid` is None if none was tried."""
    run = replace(run, window_seconds=learnt.end - learnt.start)
    if longer_window_paid is None:
        return replace(run, runs_since_longer_window=min(run.runs_since_longer_window + 1, _PAUSES[-1]))
    misses = 0 if longer_window_paid else min(run.longer_window_misses + 1, len(_PAUSES) - 1)
    return replace(run, longer_window_misses=misses, runs_since_longer_window=0)
