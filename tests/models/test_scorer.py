import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve import Model
from fmserve.errors import RequestError
from fmserve.features.encoder import CapacityError
from fmserve.features.tally import MISSING, UNSEEN
from fmserve.features.workspace import Capacity
from fmserve.models.fm import reference
from fmserve.models.scorer import Scorer
from fmserve.server.http.protocols.predict_codec import read_predict
from tests import plain
from tests.outcomes import job_of, outcomes, rows_of

CAPACITY = Capacity(requests=64, parts=2000, entries=20_000, text_bytes=1 << 17)
make_model = cache(plain.make_model)
MODELS = st.builds(
    make_model,
    seed=st.integers(0, 1),
    k=st.sampled_from([0, 1, 3, 8, 16, 37]),
    link=st.sampled_from(["logistic", "probit"]),
    normalize=st.booleans(),
    negative_rate=st.sampled_from([1, 0.1]),
)
MISSING_VALUES = st.sampled_from([None, ""])
OTHER_SPELLINGS = st.sampled_from(
    [7, 7.0, "7.0", -3, 0, -0.0, 2.5, 1e3, 1e22, 123456789012345678901234567890, True, "FALSE"]
)
NUMBERS = st.sampled_from([1e4, -1e4, *plain.EDGES, 0.3]) | st.floats(-1e4, 1e4).filter(lambda x: not 0 < abs(x) < 1e-3)


def values_of(field):
    if field not in plain.CATEGORIES:
        one = NUMBERS | NUMBERS.map(repr) | st.sampled_from([None, "", *plain.MISSING_TEXTS.get(field, ())])
        return one | st.lists(one, max_size=1 if field == "price" else 3)
    cells = st.text("xy、", max_size=4)
    one = st.sampled_from(plain.CATEGORIES[field]) | OTHER_SPELLINGS | st.text(max_size=5) | MISSING_VALUES | cells
    return one | st.lists(one, max_size=4)


ROWS = st.fixed_dictionaries({}, optional={field: values_of(field) for field in plain.FIELDS})
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | NUMBERS
    | st.text(max_size=6)
    | st.sampled_from(["city=上海", "price", "slot="]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*plain.FIELDS, "other", ""]), inner, max_size=3)
    ),
    max_leaves=8,
)


def score_bodies(model, *bodies, room=CAPACITY, most_rows=10**6, tally=None):
    texts = (body if isinstance(body, str) else json.dumps(body) for body in bodies)
    rows = rows_of(*((body.features, body.candidates) for body in (read_predict(job_of(t.encode())) for t in texts)))
    return outcomes(Scorer(model.family, model.link_function, model.vocabulary, room, tally).score(rows, most_rows))


def comparable(outcome):
    """A fault's place and cause, or else the scores and the ignored names."""
    return (outcome.place, outcome.cause) if isinstance(outcome, RequestError) else outcome


@given(MODELS, ROWS)
def test_kernel_and_reference_equal_the_double_sum(model, row):
    entries = plain.entries(row)
    expected = pytest.approx(plain.probability(model, entries), abs=1e-12)
    assert model.predict(row)[0] == expected
    assert (
        reference.predict(
            model.family.weights, model.link_function, [row for row, _ in entries], [x for _, x in entries]
        )
        == expected
    )


@given(
    st.integers(0, 20),
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 35), NUMBERS.map(lambda x: x / 5e3)), max_size=12),
)
def test_row_numbers_score_as_the_double_sum(k, normalize, pairs):
    random = np.random.default_rng(k)
    model = Model.build(0.2, random.normal(0, 0.3, 30), random.normal(0, 0.2, (30, k)), normalize=normalize)
    pairs = [(0, 1), *pairs]
    ((p, ignored),) = score_bodies(model, {"features": pairs[:3], "candidates": [pairs[3:]]})
    assert p == pytest.approx([plain.probability(model, pairs)], abs=1e-12)
    assert list(ignored) == list(dict.fromkeys(row for row, _ in pairs if row >= 30))


def test_a_large_x_does_not_drown_the_one_hot_entries():
    V = [[3, 0, 0], [0, 0.5, 0.25], [0, -0.75, 0.5]]
    model = Model.build(0.1, [0, 0.2, -0.4], V)
    for x in (1e4, 1e9):
        pairs = [[1, 1], [0, x], [2, 1]]
        assert model.predict(pairs)[0] == pytest.approx(plain.probability(model, pairs), abs=1e-14)


@given(MODELS, st.lists(ROWS, min_size=1, max_size=5), st.sets(st.sampled_from(plain.FIELDS)))
def test_how_a_row_is_split_does_not_matter(model, rows, shared):
    features = {field: value for field, value in rows[0].items() if field in shared}
    candidates = [{field: value for field, value in row.items() if field not in features} for row in rows]
    expected = [plain.score(model, features | candidate) for candidate in candidates]
    assert model.predict(features, candidates) == pytest.approx(expected, abs=1e-12)


@given(
    MODELS,
    st.lists(
        st.fixed_dictionaries(
            {"features": ROWS | ANY_JSON.filter(lambda value: value is not None)},
            optional={"candidates": st.lists(ROWS | ANY_JSON, max_size=3) | ANY_JSON},
        ),
        max_size=6,
    ),
)
def test_a_request_gets_the_same_outcome_in_any_batch(model, bodies):
    alone = [comparable(score_bodies(model, body)[0]) for body in bodies]
    assert [comparable(outcome) for outcome in score_bodies(model, *bodies)] == alone
    assert all(0 <= p <= 1 for outcome in alone if isinstance(outcome[0], list) for p in outcome[0])


@given(MODELS, ROWS, st.data(), st.booleans())
def test_candidates_written_alike_score_as_they_do_alone(model, row, data, escaped):
    """Each here changes a value or two."""
    rows = [row | {"other": "a"}]
    for _ in range(6):
        fields = data.draw(st.lists(st.sampled_from(list(rows[0])), max_size=2))
        rows.append(rows[-1] | {field: data.draw(values_of(field)) for field in fields})
    ((p, ignored),) = score_bodies(
        model, json.dumps({"features": {"mobile": []}, "candidates": rows}, ensure_ascii=escaped)
    )
    assert (p, ignored) == ([model.predict({"mobile": []}, [row])[0] for row in rows], ["other"])


@pytest.mark.parametrize(
    "candidates",
    [
        r'{"slot":"-0"},{"slot":"-3"},{"slot":-0},{"slot":-3},{"slot":7.0},{"slot":1e3},{"slot":2.50},{"slot":[7]}',
        r'{"mobile":"x"},{"mobile":"TRUE\n"},{"mobile":"TRUE"},{"mobile":""},{"mobile":true},{"mobile":null}',
        r'{"slot":7,"\u0061":"b"},{"slot":7,"au0061":"b"},{"slot":0,"slot":7},{"slot":0,"slot":-3}',
        r'{"slot":0,"city":"a=b","slot":7},{"slot":0,"city":"x","slot":7},{"slot":7,"city":"x","slot":0}',
        r'{"slot":7,"z":"\",\"city\":\"a=b"},{"slot":7,"z":"","city":"a=b"}',
    ],
)
def test_candidates_that_only_look_alike(candidates):
    ((p, _),) = score_bodies(make_model(), f'{{"candidates":[{candidates}]}}')
    assert p == pytest.approx([plain.score(make_model(), row) for row in json.loads(f"[{candidates}]")], abs=1e-12)


@pytest.mark.parametrize("value", ["true", "2e9", '"x"', "[true]"])
def test_a_fault_in_a_candidate_like_the_last_is_still_found(value):
    (outcome,) = score_bodies(make_model(), f'{{"candidates":[{{"price":1}},{{"price":2}},{{"price":{value}}}]}}')
    assert outcome.place == ("candidates", 2, "price")


def spell(value, random):
    def space():
        return random.choice(["", " ", "\n\t", "\r\n  "])

    def escape(character):
        if random.random() < 0.5:
            return json.dumps(character, ensure_ascii=False)[1:-1].replace("/", "\\/")
        units = character.encode("utf-16-be").hex(" ", 2).split()
        return "".join("\\u" + random.choice([unit, unit.upper()]) for unit in units)

    if isinstance(value, dict):
        items = random.sample(list(value.items()), len(value))
        replaced = [
            (key, random.choice(["}", {"a": ['"]']}, 1e300, [[]]])) for key, _ in items if random.random() < 0.3
        ]
        text = (
            "{"
            + ",".join(f"{spell(key, random)}:{spell(item, random)}" for key, item in replaced + items)
            + space()
            + "}"
        )
    elif isinstance(value, list):
        text = "[" + ",".join(spell(item, random) for item in value) + space() + "]"
    elif isinstance(value, str):
        text = '"' + "".join(map(escape, value)) + '"'
    elif isinstance(value, int) and not isinstance(value, bool):
        text = random.choice([f"{value}", f"{value}.00", f"{value}e0", f"{value * 100}E-2"])
    else:
        text = json.dumps(value)
    return space() + text + space()


@given(MODELS, ROWS, st.randoms(use_true_random=True))
def test_any_spelling_of_the_same_json_scores_the_same(model, row, random):
    body = {"features": {"other 🎉": [1, {"a": "\\"}], "mobile": None}, "candidates": [row | {"other 🎉": 1}]}
    ((p, ignored),) = score_bodies(model, spell(body, random))
    assert p == pytest.approx([plain.score(model, row)], abs=1e-12)
    assert {name for name in ignored if name.split(".")[0] == "other 🎉"} >= {"other 🎉", "other 🎉.a"}


def test_named_pairs_are_taken_literally():
    model, row = make_model(normalize=True), plain.ROW
    pairs = [
        ["slot=7.0", 2],
        ["slot=7", 1],
        ["price", 300],
        ["age", 20],
        ["city=Atlantis", 0.5],
        ["mobile=?", 3],
        ["new=1", 2],
    ]
    entries = [
        *[(row["slot", "7"], 2), (row["slot", "7"], 1), (row["price", "number"], 300), (row["age", 4], 1)],
        *[(row["city", None], 0.5), (-1, 3), (-1, 2)],
    ]
    ((p, ignored),) = score_bodies(model, {"features": pairs})
    assert (p, ignored) == (pytest.approx([plain.probability(model, entries)], abs=1e-12), ["new"])
    assert model.predict([["slot=", 1]])[0] == pytest.approx(plain.probability(model, [(row["slot", ""], 1)]))


def test_a_batch_is_capped_in_rows():
    bodies = [{"candidates": [{}] * 3}] * 5
    assert [len(score_bodies(make_model(), *bodies, most_rows=cap)) for cap in (1, 3, 4, 100)] == [1, 1, 2, 5]


def test_a_request_that_does_not_fit_fails_alone_and_ends_its_batch():
    small, large = {"features": {"city": "x"}}, {"candidates": [{"slot": 7}] * 50}
    outcomes = score_bodies(make_model(), small, large, small, room=CAPACITY._replace(entries=40))
    assert [type(outcome) for outcome in outcomes[1:]] == [CapacityError]
    assert outcomes[0] == score_bodies(make_model(), small)[0]


def test_hundreds_of_ignored_fields_are_each_listed_once():
    extras = {f"extra{index}": 1 for index in range(600)}
    ((_, ignored),) = score_bodies(make_model(), {"features": {"city": "x"}, "candidates": [extras, extras]})
    assert ignored == list(extras)


def test_only_the_first_thousand_ignored_fields_are_listed():
    rows = [{f"{row}-{index}": 1 for index in range(300)} for row in range(5)]
    ((p, ignored),) = score_bodies(make_model(), {"features": {"city": "x"}, "candidates": rows})
    assert (p, ignored) == ([make_model().predict({"city": "x"})[0]] * 5, [name for row in rows for name in row][:1000])


def test_unseen_and_missing_values_are_counted_by_field():
    model = make_model()
    tally = model.new_tally()
    rows = [{"city": ["no", "nor", "Zürich"], "price": 1}, {"slot": 8, "city": ""}]
    score_bodies(model, {"candidates": rows}, tally=tally)
    assert dict(zip(plain.FIELDS, tally.values[:, [UNSEEN, MISSING]].tolist(), strict=True)) == {
        "city": [2, 1], "slot": [1, 1], "mobile": [0, 2], "标签": [0, 2], "price": [0, 1], "age": [0, 2],
    }  # fmt: skip


@pytest.mark.parametrize("x", [0, 1e-200, 1e-160, 1e-100, 1e9])
def test_normalisation_never_gives_nan(x):
    model = Model.build(0, [1, -1], [[3e38], [-3e38]], normalize=True)
    assert 0 <= model.predict([[0, x], [1, x]])[0] <= 1


def test_values_found_lately_are_not_mistaken_for_others():
    """The scorer has room to remember only a few, and these differ in nothing but a field, a length or a late byte."""
    names = [f"{field}={'v' * length}{end}" for field in "ab" for length in range(1, 12) for end in ("", "\0", "w")]
    model = Model.build(0, np.linspace(-2, 2, len(names)), np.zeros((len(names), 0)), names)
    scorer = Scorer(model.family, model.link_function, model.vocabulary, CAPACITY._replace(entries=30))
    for row in np.random.default_rng(0).integers(len(names), size=2000):
        request = json.dumps(dict([names[row].split("=")])).encode(), b""
        assert scorer.score(rows_of(request), 1).p == pytest.approx([1 / (1 + np.exp(-model.w[row]))])


def test_keys_are_told_apart_however_many_earlier_rows_have_had():
    """The reader keeps thousands of keys, and then forgets them all."""
    model = Model.build(0, [1, 2], np.zeros((2, 0)), ["a-long-key-one=x", "a.a-long-key-two=x"])
    rows = [
        {f"a-long-key-{row}-{key}": "x" for key in range(400)} | {"a": {"a-long-key-two": "x"}} for row in range(40)
    ]
    assert [model.predict(row)[0] for row in rows] == pytest.approx([1 / (1 + np.exp(-2))] * 40)


@pytest.mark.parametrize(("one", "other"), [("a\\b", "a\b"), ("ab", "abc"), ("abc", "ab"), ("", "a"), ("a", "a")])
def test_a_key_is_not_taken_for_the_one_that_was_expected(one, other):
    """The first pair differs only once its escapes are undone."""
    rows = [{"slot": 7, one: 1}, {"slot": 7, one: 1}, {"slot": 7, other: 1}, {"z": {"slot": 7, other: 1}}]
    ((_, ignored),) = map(comparable, score_bodies(make_model(), {"candidates": rows}))
    assert ignored == [*dict.fromkeys([one, other]), "z.slot", f"z.{other}"]


def test_an_ignored_name_comes_back_as_it_was_sent():
    names = ['"\\/', "\0\n\x1f\x7f", "", "é🎉" * 40]
    assert score_bodies(make_model(), {"features": dict.fromkeys(["city", *names], 1)})[0][1] == names
