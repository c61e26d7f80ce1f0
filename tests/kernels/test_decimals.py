import json

import numpy as np
import pytest

from fmserve.kernels.decimals import lists_as_json, matrix_as_json


def test_every_number_parses_back_to_the_same_float():
    random = np.random.default_rng(0)
    edges = np.concatenate([2.0 ** -np.arange(1, 40), 10.0 ** -np.arange(1, 12)])
    near = [np.nextafter(edges, 0), edges, np.nextafter(edges, 1), [2.0**-40, np.nextafter(1, 0)]]
    numbers = np.concatenate([*near, [0, -0.0, 1, 8, np.nextafter(1e7, 0)], 2 ** random.uniform(-40, 23, 200_000)])
    numbers *= random.choice([-1, 1], len(numbers))
    (text,) = lists_as_json(numbers, np.array([len(numbers)], np.int32))
    assert json.loads(text) == numbers.tolist()
    assert b"e" not in text  # So none was left to the C library.


@pytest.mark.parametrize(
    "numbers", [[], [[]], [[0.5, 1], [2, 0]], [[0.5], [1e7]], [[0.5, 1e-300, np.nextafter(2.0**-40, 0)]]]
)
def test_matrices_and_the_numbers_that_need_an_exponent(numbers):
    assert json.loads(bytes(matrix_as_json(np.array(numbers)))) == numbers


def test_lists_of_any_lengths_and_any_floats():
    numbers = np.random.default_rng(0).integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    numbers[:2] = np.nan, np.inf
    expected = [number if np.isfinite(number) else None for number in numbers.tolist()]
    lists = lists_as_json(numbers, np.array([0, 1, 0, len(numbers) - 1], np.int32))
    assert [*map(json.loads, lists)] == [[], expected[:1], [], expected[1:]]
