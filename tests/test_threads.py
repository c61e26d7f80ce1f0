import itertools
import time

import pytest

from fmserve.threads import map_in_threads


def slow_if_even(number):
    time.sleep(0.005 * (number % 2 == 0))
    if number == 4:
        raise ValueError("from the function")
    return number


def numbers_then_failure(count):
    yield from range(count)
    raise ValueError("from the items")


@pytest.mark.parametrize(("count", "cause"), [(4, "from the items"), (5, "from the function")])
def test_all_results_before_the_first_failure_come_in_order(count, cause):
    results = []
    with pytest.raises(ValueError, match=cause):
        results.extend(map_in_threads(slow_if_even, numbers_then_failure(count)))
    assert results == [0, 1, 2, 3]


def test_only_a_few_items_are_read_ahead():
    items = itertools.count()
    assert list(itertools.islice(map_in_threads(abs, items), 3)) == [0, 1, 2]
    assert next(items) <= 11
