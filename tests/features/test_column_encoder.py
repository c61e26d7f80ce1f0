import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve import Model
from fmserve.errors import RequestError
from fmserve.features.columns.encoder import Coded, ColumnEncoder, Lists, cells_of_columns, cells_of_pairs
from fmserve.features.lookups import LOOKUPS_AT_ONCE
from fmserve.features.text.texts import Texts
from fmserve.models.scorer import Scorer
from tests.models.test_scorer import CAPACITY, MODELS, NUMBERS, comparable, make_model, score_bodies
from tests.outcomes import outcomes

PLAIN = Model.build(0.1, np.linspace(-1, 1, 5), np.linspace(-1, 1, 10).reshape(5, 2))
NAMES = st.sampled_from(["city=上海", "city=x", "slot=7.0", "slot=", "price", "age", "new=1"])
TEXTS = st.sampled_from(["", "7.0", "TRUE", "1e3", "-0", "2e9", "上海", '"\n', "x、、z", "NA"]) | NUMBERS.map(repr)


def assert_same_as_json(model, requests, bodies):
    tally, expected_tally = model.new_tally(), model.new_tally()
    scorer = Scorer(model.family, model.link_function, model.vocabulary, CAPACITY, tally, ColumnEncoder)
    found, expected = outcomes(scorer.score(requests, 10**6)), score_bodies(model, *bodies, tally=expected_tally)
    assert [*map(comparable, found)] == [*map(comparable, expected)]
    assert tally.values.tolist() == expected_tally.values.tolist()
    assert tally.scores.tolist() == expected_tally.scores.tolist()


@st.composite
def columns(draw, count, may_be_coded):
    """A column, and its values as JSON would hold them."""

    def of(values):
        return draw(st.lists(values, min_size=count, max_size=count))

    kind = draw(st.sampled_from(["texts", "lists", "coded"][: 2 + may_be_coded]))
    if kind == "texts":
        return Texts.of(values := of(TEXTS)), values
    if kind == "lists":
        values = of(st.lists(TEXTS, max_size=3))
        return Lists(Texts.of(text for row in values for text in row), np.cumsum([0, *map(len, values)])), values
    distinct = draw(st.lists(TEXTS, min_size=1, max_size=3)) * draw(st.sampled_from([1, LOOKUPS_AT_ONCE + 1]))
    codes = of(st.integers(0, len(distinct) - 1))
    return Coded(Texts.of(distinct), np.array(codes, np.int32)), [distinct[code] for code in codes]


@given(MODELS, st.integers(1, 12), st.data())
def test_columns_get_the_scores_tallies_and_faults_of_their_json(model, count, data):
    vocabulary = model.vocabulary
    fields = data.draw(st.lists(st.integers(0, len(vocabulary.fields) - 1), unique=True, max_size=4))
    own = {field: data.draw(columns(count, not vocabulary.separator(field))) for field in fields}
    rows = [{vocabulary.field_name(field): values[row] for field, (_, values) in own.items()} for row in range(count)]
    cells = cells_of_columns(vocabulary, count, {field: column for field, (column, _) in own.items()})
    assert_same_as_json(model, [cells], [{"candidates": rows}])


@given(st.booleans(), st.data())
def test_pairs_get_the_scores_tallies_and_faults_of_their_json(named, data):
    model, pair = make_model() if named else PLAIN, st.tuples(NAMES if named else st.integers(0, 7), NUMBERS)
    rows = data.draw(st.lists(st.lists(pair, max_size=4), max_size=4))
    features, x = Texts.of(str(name) for row in rows for name, _ in row), np.array([x for row in rows for _, x in row])
    cells = cells_of_pairs(model.vocabulary, features, x, np.cumsum([0, *map(len, rows)]))
    assert_same_as_json(model, [cells], [{"candidates": rows}])


@pytest.mark.parametrize("count", [10_000, 10_001])
def test_the_limit_is_that_of_json(count):
    model, values = make_model(), ["x"] * count
    own = {model.vocabulary.names.find("city"): Lists(Texts.of(values), np.array([0, count]))}
    assert_same_as_json(model, [cells_of_columns(model.vocabulary, 1, own)], [{"candidates": [{"city": values}]}])


@pytest.mark.parametrize(
    "column", [Texts.of("abc"), Lists(Texts.of("abc"), np.array([0, 5, 3])), Coded(Texts.of("a"), np.array([0, 1]))]
)
def test_a_column_of_the_wrong_shape_is_refused(column):
    vocabulary = make_model().vocabulary
    with pytest.raises(RequestError, match=r"candidates\.slot"):
        cells_of_columns(vocabulary, 2, {vocabulary.names.find("slot"): column})
