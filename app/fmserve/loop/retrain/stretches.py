"""Cuts a window of impressions into stretches of time, and says which of them are suspect. Pure functions.

A stretch is suspect if its predicted over observed clicks differs from that of the sound stretches just before it. So
a daily swing passes, and so does a model that is always off by the same factor. A sudden step does not.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.store.learning import ClickCounts, Stretch
from fmserve.training.checks.shifts import is_shifted

Floats = NDArray[np.float64]

# Steps are looked for between bins of about a minute, or of a few clicks where traffic is thin.
_BINS_AN_HOUR, _MOST_BINS, _CLICKS_A_BIN = 60, 2000, 5
_FEWEST_CLICKS_BETWEEN_STEPS = 30
_COST_OF_A_STEP = 6  # In log-likelihood. Chance gains that much in under one steady window in a hundred.
# Steady time is cut into stretches that have at least the seconds and the clicks of one of these sizes, and a stretch
# is compared with as much of what came before. More clicks show a smaller step, but more time lets the daily swing in.
_SIZES = (20 * 60, 600), (45 * 60, 200)


class Measured(NamedTuple):
    stretch: Stretch
    clicks: ClickCounts


def expected_clicks(clicks: ClickCounts, reference: ClickCounts) -> float:
    """How many clicks there would be if the model were off by the same factor as in `reference`."""
    return clicks.predicted * reference.observed / max(reference.predicted, 1e-9)


def cut(window: Stretch, times: Floats, predicted: Floats, observed: Floats, click_count: float) -> list[Measured]:
    """Stretches that cover the window, and end wherever the calibration steps. The rows are in order of time.

    `click_count` is about how many clicks the rows should have, and decides how finely they can be cut.
    """
    hours = max(1.0, (times[-1] - times[0]) / 3600)
    bin_count = int(max(1, min(click_count / _CLICKS_A_BIN, hours * _BINS_AN_HOUR, _MOST_BINS)))
    predicted_before, observed_before = (np.append(0, np.cumsum(clicks)) for clicks in (predicted, observed))
    even = np.searchsorted(predicted_before, predicted_before[-1] * np.arange(bin_count) / bin_count)
    # The ads of one request share its time, and so its bin.
    firsts = np.unique(np.searchsorted(times, times[np.minimum(even, len(times) - 1)]))
    starts = np.concatenate([[window.start], times[firsts[1:]], [window.end]])
    predicted_before, observed_before = (
        sums[np.append(firsts, len(times))] for sums in (predicted_before, observed_before)
    )

    clicks_a_bin = max(click_count, 1) / len(firsts)
    steps = _steps(predicted_before, observed_before, math.ceil(_FEWEST_CLICKS_BETWEEN_STEPS / clicks_a_bin))
    edges = [0]
    for first, end in pairwise(steps):
        pieces = max(1, min(_stretches_in(starts[end] - starts[first], (end - first) * clicks_a_bin), end - first))
        edges += [first + (end - first) * piece // pieces for piece in range(1, pieces + 1)]
    return [
        Measured(
            Stretch(float(starts[first]), float(starts[end])),
            ClickCounts(*(float(sums[end] - sums[first]) for sums in (predicted_before, observed_before))),
        )
        for first, end in pairwise(edges)
    ]


def _stretches_in(seconds: float, clicks: float) -> int:
    return int(max(min(seconds / least_seconds, clicks / least_clicks) for least_seconds, least_clicks in _SIZES))


def _steps(predicted_before: Floats, observed_before: Floats, fewest_bins: int) -> list[int]:
    """The edges of the partition with the highest Poisson likelihood, less a cost for each step.

    This is optimal partitioning: the best partition that ends at a bin is one part plus the best that ends before it.
    """
    count = len(predicted_before) - 1
    best, previous = np.append(0.0, np.full(count, -np.inf)), np.zeros(count + 1, int)
    for end in range(fewest_bins, count + 1):
        firsts = slice(0, end - fewest_bins + 1)
        predicted, observed = (sums[end] - sums[firsts] for sums in (predicted_before, observed_before))
        scores = best[firsts] + observed * np.log(np.maximum(observed, 1e-9) / np.maximum(predicted, 1e-9))
        best[end], previous[end] = scores.max() - _COST_OF_A_STEP, scores.argmax()
    edges = [count]
    while edges[-1]:
        edges.append(int(previous[edges[-1]]))
    return edges[::-1]


def find_suspect(stretches: Sequence[Measured], reference: Measured | None, limit: float) -> list[bool]:
    """`reference` is a stretch that is known to be sound. Without one, the stretch of median calibration stands for it.

    The comparison moves away from it, forwards and backwards, so that it follows a slow change.
    """
    if math.isinf(limit):
        return [False] * len(stretches)
    reference = reference or _median(stretches)
    place = sum(other.stretch.end <= reference.stretch.end for other in stretches)
    return _walk(stretches[:place][::-1], reference, limit)[::-1] + _walk(stretches[place:], reference, limit)


def _median(stretches: Sequence[Measured]) -> Measured:
    ordered = sorted(stretches, key=lambda measured: measured.clicks.calibration or math.inf)
    # One without a click says nothing of how far off the model is.
    ordered = [measured for measured in ordered if measured.clicks.observed] or ordered
    sizes = np.cumsum([measured.clicks.predicted for measured in ordered])
    return ordered[int(np.searchsorted(sizes, sizes[-1] / 2))]


def _walk(stretches: Sequence[Measured], reference: Measured, limit: float) -> list[bool]:
    sound, verdicts = [reference], list[bool]()
    for place, measured in enumerate(stretches):
        clicks, usual = measured.clicks, total(last_few(sound))
        is_suspect = is_shifted(clicks.observed, expected_clicks(clicks, usual), limit, usual.observed)
        # A shift is not over just because chance, or the daily swing, has brought it within the limit.
        if verdicts and verdicts[-1]:
            is_suspect |= _distance(clicks, stretches[place - 1].clicks) < _distance(clicks, usual)
        verdicts.append(is_suspect)
        if not is_suspect:
            sound.append(measured)
    return verdicts


def _distance(clicks: ClickCounts, other: ClickCounts) -> float:
    """Between the square roots of two counts, whose noise does not depend on their size."""
    return abs(math.sqrt(clicks.observed) - math.sqrt(expected_clicks(clicks, other)))


def last_few(stretches: Sequence[Measured]) -> list[Measured]:
    """As many of the last stretches as it takes to compare another with."""
    seconds = clicks = 0.0
    for count, (stretch, counts) in enumerate(reversed(stretches), 1):
        seconds, clicks = seconds + stretch.end - stretch.start, clicks + counts.observed
        if _stretches_in(seconds, clicks):
            return list(stretches[-count:])
    return list(stretches)


def total(stretches: Sequence[Measured]) -> ClickCounts:
    counts = [measured.clicks for measured in stretches]
    return ClickCounts(sum(clicks.predicted for clicks in counts), sum(clicks.observed for clicks in counts))


def ending_at(time: float, clicks: ClickCounts) -> Measured:
    """What the store keeps of the last sound stretches, as one stretch."""
    return Measured(Stretch(time - _SIZES[0][0], time), clicks)
