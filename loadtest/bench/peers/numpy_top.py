"""The top 10 by a float32 matrix product and `argpartition` alone: no HTTP, no parsing, no sorting of the ten.

Takes an npz of `ads` [n, k + 1] and `contexts` [m, k + 1], and a number of seconds. Prints the median microseconds of
one ranking, for whichever layout of the ads in memory is faster.
"""

import statistics
import sys
import time
from itertools import cycle

import numpy as np


def median_microseconds(ads: np.ndarray, contexts: np.ndarray, seconds: float) -> float:
    margins = np.empty(len(ads), np.float32)
    times = []
    end = time.perf_counter() + seconds
    for context in cycle(contexts):
        start = time.perf_counter()
        np.argpartition(np.matmul(ads, context, out=margins), -10)
        times.append(time.perf_counter() - start)
        if start > end:
            break
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    with np.load(sys.argv[1]) as saved:
        layouts = np.ascontiguousarray(saved["ads"]), np.asfortranarray(saved["ads"])
        print(min(median_microseconds(ads, saved["contexts"], float(sys.argv[2]) / 2) for ads in layouts))
