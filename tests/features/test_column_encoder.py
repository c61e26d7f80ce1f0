import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve import Model
from fmserve.errors import RequestError
from fmserve.features.columns.encoder import ColumnEncoder, Lists, cells_of_columns, cells_of_pairs
from fmserve.features.text.texts import Texts
from fmserve.models.scorer import Scorer
from tests import plain
from tests.models.test_scorer import CAPACITY, MODELS, NUMBERS, comparable, make_model, score_bodies

PLAIN = Model.build(0.1, np.linspace(-1, 1, 5), np.linspace(-1, 1, 10).reshape(5, 2))
NAMES = st.sampled_from(["city=上海", "city=x", "slot=7.0", "slot=", "price", "age", "new=1"])
TEXTS = st.sampled_from(["", "7.0", "TRUE", "1e3", "-0", "2e9", "上海", '"\n', "x、、z", "NA"]) | NUMBERS.map(repr)


def assert_same_as_json(model, requests, bodies):
    tally, expected_tally = model.new_tally(), model.new_tally()
    scorer = Scorer(model.family, model.link_function, model.vocabulary, CAPACITY, tally, ColumnEncoder)
    outcomes, expected = scorer.score(requests, 10**6), score_bodies(model, *bodies, tally=expected_tally)
    assert [*map(comparable, outcomes)] == [*map(comparable, expected)]
    assert tally.values.tolist() == expected_tally.values.tolist()
    assert tally.scores.tolist() == expected_tally.scores.tolist()


@st.composite
def columns(draw, count):
    """A column, and its values as JSON would hold them."""

    def of(values):
        return draw(st.lists(values, min_size=count, max_size=count))

    kind = draw(st.sampled_from(["texts", "lists", "floats", "integers", "booleans"]))
    if kind == "texts":
        return Texts.of(values := of(TEXTS)), values
    if kind == "lists":
        values = of(st.lists(TEXTS, max_size=3))
        return Lists(Texts.of(text for row in values for text in row), np.cumsum([0, *map(len, values)])), values
    if kind == "floats":
        values = of(NUMBERS | st.sampled_from([None, 7.0, 1e22, -0.0]))
        return np.array(values, np.float64), values
    return np.array(values := of(st.integers(-3, 8) if kind == "integers" else st.booleans())), values


@given(MODELS, st.integers(1, 4), st.data())
def test_columns_get_the_scores_tallies_and_faults_of_their_json(model, count, data):
    names = st.lists(st.sampled_from([*plain.FIELDS, "other"]), unique=True, max_size=3)
    shared = {name: data.draw(columns(1)) for name in data.draw(names)}
    own = {name: data.draw(columns(count)) for name in data.draw(names)}
    body = {
        "features": {name: values[0] for name, (_, values) in shared.items()},
        "candidates": [{name: values[row] for name, (_, values) in own.items()} for row in range(count)],
    }
    given_columns = ({name: column for name, (column, _) in side.items()} for side in (own, shared))
    assert_same_as_json(model, [cells_of_columns(model.vocabulary, count, *given_columns)], [body])


@given(st.booleans(), st.data())
def test_pairs_get_the_scores_tallies_and_faults_of_their_json(named, data):
    model, pair = make_model() if named else PLAIN, st.tuples(NAMES if named else st.integers(0, 7), NUMBERS)
    rows = data.draw(st.lists(st.lists(pair, max_size=4), max_size=4))
    features, x = Texts.of(str(name) for row in rows for name, _ in row), np.array([x for row in rows for _, x in row])
    cells = cells_of_pairs(model.vocabulary, features, x, np.cumsum([0, *map(len, rows)]))
    assert_same_as_json(model, [cells], [{"candidates": rows}])


@pytest.mark.parametrize("row", [{"city": ["x"] * 10_001}, {"city": ["x"] * 10_000, "other": ["y"]}])
def test_the_limits_are_those_of_json(row):
    own = {name: Lists(Texts.of(values), np.array([0, len(values)])) for name, values in row.items()}
    assert_same_as_json(make_model(), [cells_of_columns(make_model().vocabulary, 1, own)], [{"candidates": [row]}])


def test_a_narrow_float_means_its_shortest_decimal():
    column = np.array([0.1, 2.5, np.nan], np.float32)
    cells = cells_of_columns(make_model().vocabulary, 3, {"price": column, "slot": column})
    assert_same_as_json(make_model(), [cells], [{"candidates": [{"price": x, "slot": x} for x in (0.1, 2.5, None)]}])


@pytest.mark.parametrize("column", [np.arange(3), Lists(np.arange(3), np.array([0, 5, 3]))])
def test_a_column_of_the_wrong_shape_is_refused(column):
    with pytest.raises(RequestError, match=r"candidates\.slot"):
        cells_of_columns(make_model().vocabulary, 2, {"slot": column})
