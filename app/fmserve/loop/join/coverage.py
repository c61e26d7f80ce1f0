"""How many of the shown events found their request, over time. A fall means that part of the log is missing."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fmserve.loop.join.matcher import EventRuns, WindowTotals

_PERIOD_SECONDS = 600
_FILE_SECONDS = 3600  # Within a tracker's file, events may come in any order.
_LEAST_FALL = 0.1  # Of the covered share.
_Z = 5.0  # A job looks at thousands of periods in a year, and chooses the worst of them.


class EventCount(NamedTuple):
    start: float
    end: float
    events: int
    unmatched: int
    covered: float


class LogGap(NamedTuple):
    start: float
    end: float
    missing_share: float


def count_events(runs: EventRuns, since: float) -> list[EventCount]:
    """An event without a request has no time, so it is dated by its neighbours that have one.

    Those before the first match and after the last are of other hours, or their requests have not arrived yet.
    """
    places, dated = np.arange(len(runs.seconds)), np.flatnonzero(runs.matched)
    if not len(dated):
        return []
    seconds = np.interp(places, dated, runs.seconds[dated], left=np.nan, right=np.nan)
    # Where time starts again, as at another host's files, the events in between may be of any hour.
    starts_again = np.append(np.diff(runs.seconds[dated]) < -_FILE_SECONDS, False)
    seconds[(runs.matched == 0) & starts_again[np.searchsorted(dated, places) - 1]] = np.nan
    counted = seconds >= since
    periods, period_of_run = np.unique(seconds[counted] // _PERIOD_SECONDS, return_inverse=True)
    sums = (np.bincount(period_of_run, counts[counted]) for counts in (runs.matched, runs.unmatched, runs.covered))
    return [
        EventCount(period * _PERIOD_SECONDS, (period + 1) * _PERIOD_SECONDS, int(found + lost), int(lost), covered)
        for period, found, lost, covered in zip(periods.tolist(), *sums, strict=True)
    ]


def find_gaps(counts: list[EventCount], start: float, end: float, totals: WindowTotals) -> list[LogGap]:
    """The stretches of the window in which the log covers clearly fewer events than in all the other periods."""
    if not counts:
        return []
    covered, events = np.array([(count.covered, count.events) for count in counts]).T
    usual = np.quantile(covered / events, 0.75, weights=events, method="inverted_cdf")
    is_in_window = np.array([count.end > start and count.start < end for count in counts])
    is_low = is_in_window & (covered / events < (1 - _LEAST_FALL) * usual)
    gaps, overall = [], covered.sum() / events.sum()
    # The events of one request are in the log, or are not, together.
    variance = overall * max(totals.most_weight - overall, 0) * totals.shown_a_request
    for low, run in itertools.groupby(range(len(counts)), is_low.__getitem__):
        if low:
            periods = list(run)
            found, total = covered[periods].sum(), events[periods].sum()
            share, elsewhere = found / total, (covered.sum() - found) / (events.sum() - total)
            error = math.sqrt(variance * (1 / total + 1 / (events.sum() - total)))
            if elsewhere - share > max(_Z * error, _LEAST_FALL * elsewhere):
                span = max(counts[periods[0]].start, start), min(counts[periods[-1]].end, end)
                gaps.append(LogGap(*span, float(1 - share / elsewhere)))
    return gaps
