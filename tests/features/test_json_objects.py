import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve import Model
from tests import plain
from tests.models.test_scorer import score_bodies, spell

PATHS = [".".join(keys) for depth in (1, 2, 3) for keys in itertools.product("ab", repeat=depth)]
NAMES = [f"{path}={value}" for path in PATHS for value in ("1", "x", "")]
MODEL = Model.build(0, *(np.random.default_rng(0).normal(0, 0.2, (len(NAMES), *k)) for k in ((), (3,))), NAMES)


def objects(values):
    return st.dictionaries(st.sampled_from(["a", "b", "a.b", "c"]), values, max_size=3)


NESTED = objects(
    st.recursive(st.sampled_from([1, "x", "", None]), lambda inner: st.lists(inner, max_size=3) | objects(inner))
)


def flat(row):
    return {path: [value for name, value in plain.flatten(row) if name == path] for path in PATHS}


@given(st.lists(NESTED, min_size=1, max_size=3), st.randoms(use_true_random=True))
def test_nested_rows_score_as_their_dotted_paths_do(rows, random):
    """`spell` shuffles keys and repeats some. Each row comes twice, and the second finds its keys known."""
    candidates = ",".join(text for row in rows for text in [spell(row, random)] * 2)
    ((p, ignored),) = score_bodies(MODEL, f'{{"features": {{"a": null}}, "candidates": [{candidates}]}}')
    assert p == pytest.approx(MODEL.predict(candidates=[flat(row) for row in rows]).repeat(2), abs=1e-12)
    assert set(ignored) >= {name for row in rows for name, _ in plain.flatten(row)} - set(PATHS)
    assert not set(ignored) & set(PATHS)


def test_an_openrtb_bid_request_is_a_row():
    names = ["device.geo.country=US", "imp.banner.w=300", "imp.banner.w=728", "imp.bidfloor", "site.cat=IAB1"]
    model = Model.build(0, [0.1, 0.2, 0.4, 0.8, 1.6], np.zeros((5, 0)), names)
    request = {
        "id": "1",
        "imp": [{"banner": {"w": 300, "h": 250}, "bidfloor": 0.5}, {"banner": {"w": 728, "h": 90}}],
        "site": {"cat": ["IAB1"], "ext": {}},
        "device": {"geo": {"country": "US"}},
    }
    ((p, ignored),) = score_bodies(model, {"features": request})
    assert (p, ignored) == (pytest.approx([1 / (1 + np.exp(-2.7))]), ["id", "imp.banner.h", "site.ext"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"c": json.loads("[" * 17 + "]" * 17)}, "16 levels"),
        ({"c" * 500: {"c" * 500: 1}}, "1,000 bytes"),
        ({"c": [{"c": 1}] * 10_000}, "10,000 entries"),
        ({"a": [{"b": [1] * 5001}] * 2}, "10,000 entries"),
    ],
)
def test_a_row_past_a_limit_is_refused(row, cause):
    (outcome,) = score_bodies(MODEL, {"features": row})
    assert cause in outcome.cause


def test_a_row_at_the_limits_is_scored():
    row = {"a": json.loads("[" * 16 + "1" + "]" * 16), "c" * 500: {"c" * 499: 1}, "d" * 5000: [0] * 20_000}
    assert score_bodies(MODEL, {"features": row})[0][0] == [MODEL.predict({"a": 1})[0]]
