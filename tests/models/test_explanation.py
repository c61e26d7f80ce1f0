import json

import numpy as np
import pytest
from hypothesis import given
from msgspec import Raw

from fmserve import Model
from fmserve.errors import TooLargeError
from fmserve.models.explanation import UnseenValue, explain
from tests import plain
from tests.families import random_ffm, random_network
from tests.models.test_scorer import MODELS, ROWS


def explained(model, row):
    return explain(model, Raw(json.dumps(row).encode()))


@given(MODELS, ROWS)
def test_the_parts_add_up_to_the_margin_of_the_score(model, row):
    result = explained(model, row)
    parts = result.bias + sum(part.weight for part in result.fields) + sum(pair.interaction for pair in result.pairs)
    assert parts == pytest.approx(result.margin, abs=1e-12)
    assert result.margin == pytest.approx(plain.margin(model, plain.entries(row)), abs=1e-11)
    assert result.p_click == pytest.approx(model.predict(row)[0], abs=1e-12)


def test_each_part_belongs_to_its_fields():
    model = Model.build(0.5, [1, 2, 4], [[1], [3], [-5]], ["a=x", "a=y", "b"])
    result = explained(model, {"a": ["x", "y", "新"], "b": 2, "c": 1})
    assert [(part.field, part.weight) for part in result.fields] == [("b", 8), ("a", 3)]
    assert [(pair.fields, pair.interaction) for pair in result.pairs] == [(("a", "b"), -40), (("a", "a"), 3)]
    assert (result.unseen, result.ignored) == ([UnseenValue("a", "新")], ["c"])


@pytest.mark.parametrize(
    "model",
    [random_network(), random_network(pairs=False), random_network(net_input="products"), random_ffm(normalize=True)],
    ids=lambda model: model.family.title,
)
def test_the_parts_add_up_in_every_family(model):
    row = {"f0": ["v1", "v2"], "f1": ["v0", "v3", "v4"], "f2": "unseen", "f3": "v5", "n0": 2.5}
    result = explained(model, row)
    parts = sum(part.weight for part in result.fields) + sum(pair.interaction for pair in result.pairs)
    assert result.bias + parts + (result.network or 0) == pytest.approx(result.margin, abs=1e-12)
    assert result.p_click == pytest.approx(model.predict(row)[0], abs=1e-6)
    assert (result.network is None) == (model.family.name == "ffm")
    assert bool(result.pairs) == (result.network is None or model.family.network.has_pairs)


def test_long_names_and_values_that_need_escapes_come_back_whole():
    names = ['a"\n' * 40, "é" * 300]
    model = Model.build(0, [1, -1], [[2], [3]], [f"{name}=x" for name in names])
    result = explained(model, {name: ["x", "x", "\x01" * 500] for name in names})
    assert [(part.field, part.values[2]) for part in result.fields] == [(name, "\x01" * 500) for name in names]
    assert [(pair.fields, pair.interaction) for pair in result.pairs] == [
        ((names[one], names[other]), interaction) for one, other, interaction in [(0, 1, 24), (1, 1, 9), (0, 0, 4)]
    ]


def test_numbered_fields_are_explained_by_their_numbers():
    model, row = random_ffm(named=False), [[0, 1, 1], [0, 2, 0.5], [3, 25, 2], [99, 30, 1]]
    result = explained(model, row)
    assert {part.field: part.values for part in result.fields} == {0: ["1", "2"], 3: ["25"], -1: ["30"]}
    assert {pair.fields for pair in result.pairs} == {(0, 0), (0, 3)}
    assert result.p_click == pytest.approx(model.predict(row)[0], abs=1e-12)


def test_values_are_named_as_they_were_sent():
    model = Model.build(0, np.ones(5), np.ones((5, 1)), ["a=7", "geo.city=x", "n", "flag=true", "gone="])
    sent = b'{"a": [7.0, null, "%b"], "geo": [{"city": "x"}], "n": 1.50, "flag": true}' % (b"z" * 99)
    result = explain(model, Raw(sent))
    values = {"a": ["7.0", "z" * 99], "geo.city": ["x"], "n": ["1.50"], "flag": ["true"], "gone": []}
    assert {part.field: part.values for part in result.fields} == values
    named = {pair.fields: pair.values for pair in result.pairs}
    assert (named["a", "n"], named["flag", "gone"]) == (("7.0, " + "z" * 54 + "…", "1.50"), ("true", ""))
    assert [part.values for part in explained(model, [["a=7.0", 2], ["n", 0.5]]).fields] == [["7.0"], ["0.5"]]
    for digits in (5_000, 100_000):
        assert explain(model, Raw(b'{"a": [7, %b]}' % (b"9" * digits))).fields[0].values == ["[7, " + "9" * 96 + "…"]


def test_a_vector_of_zeros_is_in_no_pair():
    row = {"a": "x", "b": "x", "c": "x"}
    for V, pairs in (([[1], [0], [2]], [("a", "c")]), ([[0], [0], [0]], [])):
        result = explained(Model.build(0, np.ones(3), V, ["a=x", "b=x", "c=x"]), row)
        assert [pair.fields for pair in result.pairs] == pairs


def test_the_largest_explanation_has_every_pair_in_order():
    model = Model.build(0, np.ones(200), np.random.default_rng(0).normal(size=(200, 2)))
    sizes = [abs(pair.interaction) for pair in explained(model, [[row, 1] for row in range(200)]).pairs]
    assert (len(sizes), sizes) == (19_900, sorted(sizes, reverse=True))


def test_without_a_vocabulary_each_row_number_is_a_field():
    model = Model.build(0, np.ones(300), np.ones((300, 1)))
    assert [pair.fields for pair in explained(model, [[7, 1], [9, 1]]).pairs] == [(7, 9)]
    with pytest.raises(TooLargeError, match="limit of 200 fields"):
        explained(model, [[row, 1] for row in range(201)])
