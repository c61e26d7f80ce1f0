"""Made-up models of the families beside the FM. Field `f2` has the values `v0`, `v1`, …"""

from itertools import pairwise

import numpy as np

from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import NO_VOCABULARY, Categories, Number, from_fields
from fmserve.models.model import Model
from fmserve.models.network.builder import network_model
from fmserve.models.network.reference import Network, Pooling

VALUES = 7


def _vocabulary(fields, numbers=0):
    """Field f has the rows from 8f. The last of them stands for a missing value if f is even."""
    values = Texts.of(f"v{value}" for value in range(VALUES))
    categories = [Categories(f"f{f}", values, 8 * f, -1 if f % 2 else 8 * f + VALUES) for f in range(fields)]
    return from_fields(categories + [Number(f"n{n}", 8 * fields + n) for n in range(numbers)])


def random_network(seed=0, fields=5, k=5, hidden=(24, 9), pairs=True, net_input="vectors", numbers=1):
    """`f1` is pooled by its mean, and padded with `v0`. The dense numbers are `n0`, `n1`, …"""
    random, rows = np.random.default_rng(seed), 8 * fields + numbers

    def normal(scale, *shape):
        return (scale * random.standard_normal(shape)).astype(np.float32)

    pooling = np.array([[Pooling.SUM, -1]] * fields + [[Pooling.NUMBER, -1]] * numbers, np.int32)
    pooling[1] = Pooling.MEAN, 8
    widths = [k * (len(pooling) if net_input == "vectors" else 1), *hidden, 1]
    layers = [(normal((2 / before) ** 0.5, after, before), normal(0.2, after)) for before, after in pairwise(widths)]
    V = normal((fields**2 * k) ** -0.25, rows, k)
    V[8 * fields :] = 0
    network = Network(-1.0, normal(0.3, rows), V, pooling, pairs, net_input, layers)
    return network_model(Model, network, _vocabulary(fields, numbers))


def random_ffm(seed=0, fields=5, k=4, normalize=False, named=True):
    """Unless it is `named`, it takes [field, row, x]. If it is, `f0` and `f1` have one number."""
    random, rows = np.random.default_rng(seed), 8 * fields
    numbers = np.minimum(np.arange(fields)[::-1], fields - 2) if named else np.empty(0)
    V = random.normal(0, (fields**2 * k) ** -0.25, (rows, fields, k))
    arrays = {"w": random.normal(0, 0.3, rows), "V": V, "field_numbers": numbers}
    return Model.of_family("ffm", -1.0, arrays, _vocabulary(fields) if named else NO_VOCABULARY, normalize=normalize)
