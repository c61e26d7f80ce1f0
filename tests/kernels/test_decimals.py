import json

import numpy as np
import pytest

from fmserve.kernels.decimals import encode_json


def test_every_number_parses_back_to_the_same_float():
    random = np.random.default_rng(0)
    edges = np.concatenate([2.0 ** -np.arange(1, 40), 10.0 ** -np.arange(1, 12)])
    near = [np.nextafter(edges, 0), edges, np.nextafter(edges, 1), [2.0**-40, np.nextafter(1, 0)]]
    numbers = np.concatenate([*near, [0, -0.0, 1, 8, np.nextafter(1e7, 0)], 2 ** random.uniform(-40, 23, 200_000)])
    numbers *= random.choice([-1, 1], len(numbers))
    text = encode_json(numbers)
    assert json.loads(text) == numbers.tolist()
    assert b"e" not in text  # So the kernel wrote them all.


@pytest.mark.parametrize(
    "numbers", [[], [[]], [[0.5, 1], [2, 0]], [[0.5], [1e7]], [0.5, 1e-300], [0.5, np.nextafter(2.0**-40, 0)]]
)
def test_matrices_and_the_numbers_that_are_left_to_msgspec(numbers):
    assert json.loads(encode_json(np.array(numbers))) == numbers
