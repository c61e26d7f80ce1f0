import datetime
import json
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pytest

from fmserve.errors import RequestError
from fmserve.features.json.python_rows import to_json
from tests.models.test_scorer import make_model


@pytest.mark.parametrize(
    ("value", "meaning"),
    [
        ([np.float32(0.1), np.float16(0.1), np.float32(123456792)], [0.1, 0.1, 123456792]),
        (np.array([[0.1, np.nan]], np.float32), [[0.1, None]]),
        ([np.int64(7), np.True_, np.str_("a"), np.float64(0.1), Decimal("2.50")], [7, True, "a", 0.1, 2.5]),
        ([float("nan"), np.datetime64("NaT", "ns"), Decimal("NaN")], [None] * 3),
        (['NaN \\" Infinity', float("nan")], ['NaN \\" Infinity', None]),
        ([datetime.date(2024, 1, 2), np.datetime64("2024-01-02")], ["2024-01-02"] * 2),
        ([datetime.datetime(2024, 1, 2, 3), np.datetime64("2024-01-02T03", "ns")], ["2024-01-02T03:00:00"] * 2),
        (MappingProxyType({"a": (1,)}), {"a": [1]}),
    ],
)
def test_what_python_values_mean(value, meaning):
    assert json.loads(to_json(value)) == meaning


def test_candidates_may_be_a_dict_of_columns():
    model, rows = make_model(), [{"slot": 7, "price": 0.1}, {"slot": 0}]
    columns = {"slot": [7, 0], "price": np.array([0.1, np.nan], np.float32)}
    assert model.predict(candidates=columns).tolist() == model.predict(candidates=rows).tolist()
    for wrong in ([1], "70", 7):
        with pytest.raises(RequestError, match="every column"):
            model.predict(candidates=columns | {"slot": wrong})


def test_a_field_that_the_model_lacks_may_hold_any_number():
    model = make_model()
    assert model.predict({"city": "x", "a": float("nan"), "b": float("-inf")}) == model.predict({"city": "x"})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"price": float("inf")}, "features.price: expected a finite number"),
        ({"slot": float("-inf")}, "features.slot"),
        ({"slot": {1}}, "the type set"),
        ({"slot": "\ud800"}, "what JSON cannot"),
    ],
)
def test_what_has_no_meaning_is_refused(row, message):
    with pytest.raises(RequestError, match=message):
        make_model().predict(row)
