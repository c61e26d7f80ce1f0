import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import plain
from tests.features import test_json_objects as nested
from tests.models.test_scorer import ANY_JSON, MODELS, ROWS, comparable, make_model, score_bodies, values_of


def assert_same_as_rows(model, features, columns, count, separators=(",", ":")):
    rows = [{name: column[row] for name, column in columns.items()} for row in range(count if columns else 0)]
    found = []
    for candidates in (columns, rows):
        tally, body = model.new_tally(), {"features": features, "candidates": candidates}
        (outcome,) = score_bodies(model, json.dumps(body, separators=separators), tally=tally)
        outcome = comparable(outcome)
        found.append(
            ((outcome[0], set(outcome[1])) if isinstance(outcome[0], list) else outcome[0], tally.values.tolist())
        )
    assert found[0] == found[1]


@given(MODELS, ROWS, st.integers(1, 5), st.sampled_from([(",", ":"), (", ", ": ")]), st.data())
def test_columns_get_the_scores_tallies_and_faults_of_their_rows(model, features, count, separators, data):
    names = data.draw(st.lists(st.sampled_from([*plain.FIELDS, "other"]), unique=True, max_size=4))
    values = {name: values_of(name) | ANY_JSON if data.draw(st.booleans()) else values_of(name) for name in names}
    columns = {name: data.draw(st.lists(values[name], min_size=count, max_size=count)) for name in names}
    features = {name: value for name, value in features.items() if name not in names[1:]}
    assert_same_as_rows(model, features, columns, count, separators)


@given(st.lists(st.tuples(nested.NESTED, nested.NESTED), min_size=1, max_size=3))
def test_a_column_may_hold_objects(pairs):
    columns = {"a": [one for one, _ in pairs], "a.b": [[other] for _, other in pairs]}
    assert_same_as_rows(nested.MODEL, {"b": 1}, columns, len(pairs))


@pytest.mark.parametrize("replaced", ['["x", 2]', "[1, 2, 3]", "[]", "7"])
def test_of_a_repeated_column_the_last_counts(replaced):
    bodies = (
        '{"candidates": {"price": ' + replaced + ', "slot": [0, 7], "price": [3, null]}}',
        {"candidates": [{"slot": 0, "price": 3}, {"slot": 7}]},
    )
    one, other = score_bodies(make_model(), *bodies)
    assert one == other


@pytest.mark.parametrize("columns", [{}, {"city": []}])
def test_empty_columns_get_no_scores(columns):
    assert score_bodies(make_model(), {"candidates": columns})[0][0] == []


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"city": "x"}, "candidates.city: expected every column to be a list"),
        ({"device": {"os": ["x"]}}, "candidates: expected every column to be a list"),
        ({"city": ["x"], "slot": [1, 2]}, "candidates.slot: expected every column to have the length of the first"),
        ({"city": ["x"], "other": []}, "candidates: expected every column to have the length of the first"),
        ({"age": [1, "old"]}, "candidates[1].age: expected a finite number"),
        ({"city": [None] * 10_001}, "candidates: more than the limit of 10,000 candidates"),
        ({"city": [[1] * 10_001]}, "candidates[0]: more than the limit of 10,000 entries"),
        ({"city": [[1] * 10_000] * 3}, "more than the limit of 2,000,000 entries"),
    ],
)
def test_faults_in_columns(columns, message):
    assert str(score_bodies(make_model(), {"candidates": columns})[0]).startswith(message)
