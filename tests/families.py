"""Made-up models of the families beside the FM. Field `f2` has the values `v0`, `v1`, …"""

from itertools import pairwise

import numpy as np
from sklearn.feature_extraction import FeatureHasher

from fmserve.features.hashing import Hasher, hashed_vocabulary
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import NO_VOCABULARY, Categories, Number, from_fields
from fmserve.models.model import Model
from fmserve.models.network.builder import network_model
from fmserve.models.network.reference import Cross, Network, Pooling

VALUES = 7


def _vocabulary(fields, numbers=0):
    """Field f has the rows from 8f. The last of them stands for a missing value if f is even."""
    values = Texts.of(f"v{value}" for value in range(VALUES))
    categories = [Categories(f"f{f}", values, 8 * f, -1 if f % 2 else 8 * f + VALUES) for f in range(fields)]
    return from_fields(categories + [Number(f"n{n}", 8 * fields + n) for n in range(numbers)])


def random_network(
    seed=0, fields=5, k=5, hidden=(24, 9), pairs=True, net_input="vectors", numbers=1, cross=None, kept=0
):
    """`f1` is pooled by its mean, and padded with `v0`. The dense numbers are `n0`, `n1`, …

    `cross` is the kind of cross layers, their count and the head's hidden widths. With `kept`, only so many members of
    `f0` count, and only their vectors are averaged.
    """
    random, rows = np.random.default_rng(seed), 8 * fields + numbers

    def normal(scale, *shape):
        return (scale * random.standard_normal(shape)).astype(np.float32)

    def dense(*widths):
        return [(normal((2 / before) ** 0.5, after, before), normal(0.2, after)) for before, after in pairwise(widths)]

    pooling = np.array([[Pooling.SUM, -1]] * fields + [[Pooling.NUMBER, -1]] * numbers, np.int32)
    pooling[1] = Pooling.MEAN, 8
    if kept:
        pooling = np.pad(pooling, ((0, 0), (0, 1)))
        pooling[0] = Pooling.MEAN_VECTOR, 0, kept
    layers = dense(k * (len(pooling) if net_input == "vectors" else 1), *hidden, 1)
    if cross:
        (kind, depth, head), d = cross, k * fields + numbers
        crossing = [(normal(0.3 * d**-0.5, d if kind == "matrix" else 1, d), normal(0.2, d)) for _ in range(depth)]
        cross = Cross(kind, [k] * fields + [1] * numbers, crossing, dense(d, *head, 1))
    V = normal((fields**2 * k) ** -0.25, rows, k)
    V[8 * fields :] = 0
    network = Network(-1.0, normal(0.3, rows), V, pooling, pairs, net_input, layers, cross)
    return network_model(Model, network, _vocabulary(fields, numbers))


def random_hashed(size, k=4):
    """As scikit-learn hashes the categories `f0` to `f4` and the numbers `n0` and `n1`."""
    random, names = np.random.default_rng(size), [*(f"f{field}" for field in range(5)), "n0", "n1"]
    arrays = {"w": random.normal(0, 0.3, size), "V": random.normal(0, 0.3, (size, k))}
    return Model.of_family(
        "hashed", -1.0, arrays, hashed_vocabulary(Hasher.SKLEARN_ALTERNATE_SIGN, size, names, names[5:])
    )


def hashed_rows(count, seed=0):
    random, texts = np.random.default_rng(seed), ["", "7", "7.0", "True", "é", "a longer value", None]
    return [
        {f"f{field}": texts[random.integers(len(texts))] for field in range(5)}
        | {f"n{field}": round(random.normal(), 2) if random.random() < 0.8 else None for field in range(2)}
        for _ in range(count)
    ]


def hashed_p_click(model, rows):
    """By scikit-learn's own hasher, and the paper's equation."""
    given = [{name: value for name, value in row.items() if value is not None} for row in rows]
    X, V = FeatureHasher(len(model.w)).transform(given).toarray(), model.V.astype(np.float64)
    return 1 / (1 + np.exp(-model.w0 - X @ model.w - 0.5 * ((X @ V) ** 2 - X**2 @ V**2).sum(axis=1)))


def random_ffm(seed=0, fields=5, k=4, normalize=False, named=True):
    """Unless it is `named`, it takes [field, row, x]. If it is, `f0` and `f1` have one number."""
    random, rows = np.random.default_rng(seed), 8 * fields
    numbers = np.minimum(np.arange(fields)[::-1], fields - 2) if named else np.empty(0)
    V = random.normal(0, (fields**2 * k) ** -0.25, (rows, fields, k))
    arrays = {"w": random.normal(0, 0.3, rows), "V": V, "field_numbers": numbers}
    return Model.of_family("ffm", -1.0, arrays, _vocabulary(fields) if named else NO_VOCABULARY, normalize=normalize)
