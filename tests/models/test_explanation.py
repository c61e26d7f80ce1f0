import json

import numpy as np
import pytest
from hypothesis import given
from msgspec import Raw

from fmserve import Model
from fmserve.errors import TooLargeError
from fmserve.models.explanation import UnseenValue, explain
from tests import plain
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


def test_without_a_vocabulary_each_row_number_is_a_field():
    model = Model.build(0, np.ones(300), np.ones((300, 1)))
    assert [pair.fields for pair in explained(model, [[7, 1], [9, 1]]).pairs] == [(7, 9)]
    with pytest.raises(TooLargeError, match="limit of 200 fields"):
        explained(model, [[row, 1] for row in range(201)])
