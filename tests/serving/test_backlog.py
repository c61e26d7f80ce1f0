"""The backlog's policy, on a made-up clock."""

import numpy as np
import pytest

from fmserve.serving.backlog import Backlog
from fmserve.serving.jobs import Job
from fmserve.serving.monitoring.counters import Counters

MAX_WAIT = 0.01


class Waiting:
    is_shed = False

    def refuse(self, error):
        self.is_shed = True


def serve(arrivals, seconds_each, callers_return_until=0.0):
    """How long each job that was served had waited, and when each one that was shed had arrived."""
    backlog, coming = Backlog(MAX_WAIT, Counters.unshared()), sorted(arrivals, reverse=True)
    jobs, waits, now = [], [], 0.0
    while coming or backlog:
        now = now if backlog else max(now, coming[-1])
        while coming and coming[-1] <= now:
            jobs.append(job := Job(Waiting(), None, b"", 0, 0, coming.pop(), np.inf))
            backlog.add([job])
        backlog.shed(now)
        waits.append(now - backlog.take(1, 1)[0].queued_at)
        now += seconds_each
        if now < callers_return_until:
            coming.append(now)
    return waits, [job.queued_at for job in jobs if job.caller.is_shed]


@pytest.mark.parametrize("seconds_each", [0.0001, 0.001, 0.02])
def test_at_three_times_capacity_the_served_wait_briefly_and_the_core_never_idles(seconds_each):
    waits, shed = serve(np.arange(30_000) * seconds_each / 3, seconds_each)
    assert np.percentile(waits, 99) <= MAX_WAIT
    assert len(waits) >= 10_000
    assert len(shed) > 19_000


def test_shedding_ends_with_the_overload():
    _, shed = serve([*np.arange(0, 1, 0.0001 / 3), *np.arange(1, 2, 0.0002), *[2.1] * 1000], 0.0001)
    assert 0.9 < max(shed) < 1


def test_one_burst_is_served_whole_however_long_it_takes():
    assert serve([0.0] * 1000 + [5.0] * 1000, 0.001)[1] == []


def test_a_few_dozen_busy_callers_are_served_in_turn():
    waits, shed = serve([0.0] * 64, 0.002, callers_return_until=2)
    assert (shed, max(waits)) == ([], pytest.approx(63 * 0.002))
