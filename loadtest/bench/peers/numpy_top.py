"""The top 10 by float32 matrix products and `argpartition` alone: no HTTP, no parsing, no sorting of the ten.

Takes an npz and a number of seconds. The npz has `ads` [models, n, k + 1] and `contexts` [m, models, k + 1], and for
several models also each context's own margins, `biases` [m, models], and `bids` [n], which may be empty. Prints the
median microseconds of one ranking, for whichever layout of the ads in memory is faster.
"""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import cycle

import numpy as np


def ranker(ads: list[np.ndarray], saved: dict[str, np.ndarray]) -> Callable[[int], object]:
    contexts, scratch = saved["contexts"], np.empty((len(ads), len(ads[0])), np.float32)
    if len(ads) == 1:  # The margins are in the order of the scores.
        return lambda at: np.argpartition(np.matmul(ads[0], contexts[at, 0], out=scratch[0]), -10)
    odds, costs = np.exp(saved["biases"]), 1 / saved["bids"]

    def by_product(at: int) -> object:
        """1 / p is proportional to exp(bias) + exp(-margin), which takes the fewest passes over the ads."""
        for model, inverse in enumerate(scratch):
            np.exp(np.matmul(ads[model], -contexts[at, model], out=inverse), out=inverse)
            inverse += odds[at, model]
        for factor in [*scratch[1:], costs] if len(costs) else scratch[1:]:
            scratch[0] *= factor
        return np.argpartition(scratch[0], 10)

    return by_product


def median_microseconds(rank: Callable[[int], object], count: int, seconds: float) -> float:
    times = []
    end = time.perf_counter() + seconds
    for context in cycle(range(count)):
        start = time.perf_counter()
        rank(context)
        times.append(time.perf_counter() - start)
        if start > end:
            break
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    with np.load(sys.argv[1]) as file:
        arrays = {name: array.astype(np.float32, copy=False) for name, array in file.items()}
    rankers = (ranker([*map(layout, arrays["ads"])], arrays) for layout in (np.ascontiguousarray, np.asfortranarray))
    print(min(median_microseconds(rank, len(arrays["contexts"]), float(sys.argv[2]) / 2) for rank in rankers))
