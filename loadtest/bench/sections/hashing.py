"""An auction under a model on hashed features, against the same auction under one with a vocabulary."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.feature_extraction import FeatureHasher

from fmserve.features.hashing import Hasher, hashed_vocabulary
from fmserve.models.model import Model
from loadtest.bench.fields import floats
from loadtest.bench.forms import AUCTION, FORMS, PLAIN, TYPICAL, UNIQUE, Form
from loadtest.bench.report import Comparison, comparisons
from loadtest.bench.rig import Rig
from loadtest.bench.workloads import Floats, Market

GOAL = 1.2


def measure(rig: Rig) -> Iterator[str]:
    forms = [FORMS[name] for name in rig.choices.forms if name in (TYPICAL.name, UNIQUE.name, PLAIN.name)]
    yield comparisons("CPU µs a hashed auction", "With a vocabulary", [_compare(rig, form) for form in forms])


def _compare(rig: Rig, form: Form) -> Comparison:
    market, auctions = rig.market_of(form), rig.workload(form, AUCTION)
    (model := _hashed_model(market)).save(path := rig.folder / f"hashed-{form.name}.fm")
    answers = [_p_click(model, json.loads(body)) for body in auctions.bodies[: len(auctions.answers)]]
    with rig.fmserve(path) as hashed, rig.fmserve(rig.model_file(market)) as named:
        rig.warm_up(hashed, replace(auctions, answers=answers))
        rig.warm_up(named, auctions)
        servers = hashed, named
        costs = rig.interleaved(
            (0, 1), lambda at: rig.generators.flat_out(servers[at], auctions, rig.seconds).cpu_microseconds
        )
    return Comparison(form.name, costs[0], costs[1], GOAL)


def _hashed_model(market: Market) -> Model:
    """With the market's weights. Those of its numbers are shrunk by their range, so that no score is 0 or 1."""
    ranges = {
        field.name: size for field, size in zip(market.shape.fields, market.sizes, strict=True) if field.write is floats
    }
    vocabulary = hashed_vocabulary(Hasher.SKLEARN_ALTERNATE_SIGN, len(market.w), market.fields, ranges)
    w, V = market.w.copy(), market.V.copy()
    for name, size in ranges.items():
        w[vocabulary.find(name)] /= size
        V[vocabulary.find(name)] /= size
    return Model.of_family("hashed", market.w0, {"w": w, "V": V}, vocabulary)


def _p_click(model: Model, request: dict) -> Floats:
    """By scikit-learn's own hasher."""
    rows = [request["features"] | ad for ad in request["candidates"]]
    typed = [{name: value if isinstance(value, float) else str(value) for name, value in row.items()} for row in rows]
    X = FeatureHasher(model.row_count).transform(typed)
    used = np.unique(X.indices)
    X, w, V = X[:, used].toarray(), model.w[used], model.V[used].astype(np.float64)
    return 1 / (1 + np.exp(-model.w0 - X @ w - 0.5 * ((X @ V) ** 2 - X**2 @ V**2).sum(axis=1)))
