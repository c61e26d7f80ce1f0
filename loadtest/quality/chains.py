"""fmserve's test log loss on real logs: after one training, and in chains of warm starts.

python -m loadtest.quality.chains FOLDER [--logs kuairand avazu criteo frappe]
"""

import time
from itertools import pairwise

import numpy as np
import pyarrow as pa

import fmserve
from loadtest.quality.logs import read_arguments

STEPS = 14
NEW, GROWING = "each new quarter alone", "a growing window"
LOSS_GOALS = {"kuairand": 0.6020, "avazu": 0.4075, "criteo": 0.4480, "frappe": 0.2200}
QUARTER_GOALS = {("avazu", NEW): 0.005, ("criteo", NEW): 0.01, ("frappe", GROWING): 0.02}
CHAIN_GOAL, OVERLAP_GOAL, CPU_GOAL = 0.5935, 0.0005, 0.1


def verdict(figure, goal):
    return "" if goal is None else f", goal at most {goal}: {'met' if figure <= goal else 'MISSED'}"


def train(log, rows, init=None, **options):
    """The model, and the CPU seconds that it took."""
    start = time.process_time()
    model = fmserve.train(rows, log.label, init=init, numeric=log.numeric, list=log.lists, **options)
    return model, time.process_time() - start


def loss_of(model, rows):
    return fmserve.evaluate(model, rows)["log_loss"]


def bounds(rows, count):
    return list(pairwise(len(rows) * part // count for part in range(count + 1)))


def quarters(log, rows, test, once):
    for way in (NEW, GROWING):
        model = None
        for start, end in bounds(rows, 4):
            model, _ = train(log, rows[start if way == NEW else 0 : end], model)
        excess = (loss := loss_of(model, test)) / once - 1
        print(f"  {way}: {loss:.4f} ({excess:+.2%}){verdict(excess, QUARTER_GOALS.get((log.name, way)))}", flush=True)


def chain(log, model, test, *, window=1, times=1, before=None):
    """Each step of `test` is scored before it is learnt. Gives the mean loss from the second on, and CPU a step.

    Given the rows `before` the test's, each step trains afresh on those and on all the steps so far.
    """
    steps, losses, seconds = bounds(test, STEPS), [], []
    for step, ((_, end), (_, next_end)) in enumerate(pairwise(steps)):
        for _ in range(times):
            latest = test[steps[max(0, step + 1 - window)][0] : end]
            model, spent = train(log, pa.concat_tables([before, test[:end]])) if before else train(log, latest, model)
            seconds.append(spent)
        losses.append(loss_of(model, test[end:next_end]))
    return np.mean(losses), np.mean(seconds)


def steps_in_time(log, rows, test, first):
    never = np.mean([loss_of(first, test[start:end]) for start, end in bounds(test, STEPS)[1:]])
    loss, seconds = chain(log, first, test)
    print(f"  never updated: {never:.4f}\n  a chain: {loss:.4f}{verdict(loss, CHAIN_GOAL)}", flush=True)
    for name, options in (("each step learnt twice", {"times": 2}), ("a window of three steps", {"window": 3})):
        other, _ = chain(log, first, test, **options)
        print(f"  {name}: {other:.4f} ({other - loss:+.4f}){verdict(other - loss, OVERLAP_GOAL)}", flush=True)
    afresh, afresh_seconds = chain(log, None, test, before=rows)
    print(f"  training afresh at each step: {afresh:.4f}, in {afresh_seconds:.2f} CPU seconds")
    share = seconds / afresh_seconds
    print(f"  a step of the chain takes {seconds:.2f}, or {share:.3f} of that{verdict(share, CPU_GOAL)}")


def main():
    folder, logs = read_arguments(__doc__)
    for log in logs:
        rows, test = (log.read(folder, part) for part in ("train", "test"))
        for factors in (0, None):
            model, _ = train(log, rows, factors=factors)
            figures = fmserve.evaluate(model, test)
            loss, goal = figures["log_loss"], None if factors == 0 else LOSS_GOALS[log.name]
            print(
                f"{log.name}, k = {model.factors}: {figures['auc']:.4f} / {loss:.4f}{verdict(loss, goal)}", flush=True
            )
        if log.name == "kuairand":
            steps_in_time(log, rows, test, model)
        else:
            quarters(log, rows, test, loss)


if __name__ == "__main__":
    main()
