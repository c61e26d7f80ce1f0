import msgspec
import numpy as np
import pytest
from msgspec import Raw

from fmserve import Model
from fmserve.errors import RequestError
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories, from_fields
from fmserve.models.embeddings import Embedding, embed_as_json, similar
from fmserve.models.row_entries import RowReader
from tests import plain
from tests.families import random_ffm, random_network

VECTORS = {"a=east": [1, 0], "a=far": [10, 10], "b=near": [2, 1], "b=west": [-1, 0], "b=none": [0, 0], "n": [0, 3]}
MODEL = Model.build(0, np.zeros(6), list(VECTORS.values()), list(VECTORS))


def embed(model, features):
    return msgspec.json.decode(embed_as_json(RowReader(model), features), type=Embedding)


def test_every_field_has_a_vector_in_the_models_order():
    result = embed(MODEL, Raw(b'{"n": 2, "a": ["east", "far", "unseen"], "other": 1}'))
    assert (result.fields, result.vectors, result.ignored) == (["a", "b", "n"], [[11, 10], [0, 0], [0, 6]], ["other"])


def test_neighbours_come_by_angle_or_by_dot_product():
    found = similar(MODEL, "a=east", top=3).neighbours
    assert [(one.feature, one.dot, round(one.angle)) for one in found] == [
        ("b=near", 2, 27),
        ("a=far", 10, 45),
        ("n", 0, 90),
    ]
    assert similar(MODEL, "a=east", by="dot").neighbours[0].feature == "a=far"
    assert [one.feature for one in similar(MODEL, "n", field="a").neighbours] == ["a=far", "a=east"]


def test_every_name_that_is_shown_can_be_asked_for():
    model = plain.make_model()
    names = [one.feature for one in similar(model, "slot=7.0", top=100).neighbours]
    assert {"age=[-inf, -1.5)", "age=", "city=(rare)", "price"} < set(names)
    assert {model.vocabulary.find(name) for name in names} == set(range(len(model.w))) - {plain.ROW["slot", "7"]}


def test_a_vector_of_zeros_is_nobody_s_neighbour():
    for by in ("angle", "dot"):
        found = similar(MODEL, "a=east", by=by).neighbours
        assert {one.feature for one in found} == set(VECTORS) - {"a=east", "b=none"}


PEOPLE = Model.build(
    0,
    np.zeros(9),
    np.arange(1, 19).reshape(9, 2),
    from_fields(
        [
            Categories("city", Texts.of(["Shanghai", "New York", "Paris", "1.1", "1.10"]), np.array([0, 1, 2, 3, 3])),
            Categories("ad", Texts.of(["disney", "paris", "NA"]), np.array([4, 5, 6]), missing_row=6),
            Buckets("age", [18], 7),
        ]
    ),
)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("disney", "ad=disney"),
        ("city=shanghai", "city=Shanghai"),
        ("City = new york", "city=New York"),
        ("age=21", "age=[18, inf)"),
    ],
)
def test_a_name_that_can_mean_only_one_feature_finds_it(typed, meant):
    assert similar(PEOPLE, typed) == similar(PEOPLE, meant)


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [
        ("paris", "'city=Paris', 'ad=paris'?"),
        ("city=Shangai", "'city=Shanghai'?"),
        ("town=york", "'city=New York'?"),
        ("age", "'age=[-inf, 18)', 'age=[18, inf)'?"),
    ],
)
def test_any_other_name_gets_suggestions(typed, suggested):
    with pytest.raises(RequestError) as caught:
        similar(PEOPLE, typed)
    assert caught.value.cause.endswith(f"Did you mean {suggested}")


def test_spellings_that_share_a_row_are_one_neighbour():
    names = {one.feature for one in similar(PEOPLE, "disney", top=100).neighbours}
    assert len(names) == 8 and {"city=1.1", "ad="} < names


def test_a_network_s_embedding_is_what_its_first_layer_takes():
    model = random_network()
    vectors = embed(model, Raw(b'{"f1": ["v1", "v2", "v0"], "n0": 3}')).vectors
    assert vectors[1] == pytest.approx(model.V[[9, 10]].mean(axis=0))
    assert (vectors[0], vectors[3], vectors[5]) == (model.V[7].tolist(), [0] * 5, [3, 0, 0, 0, 0])
    with pytest.raises(RequestError, match="field-aware"):
        embed(random_ffm(), Raw(b'{"f1": "v1"}'))


def test_without_a_vocabulary_features_are_row_numbers():
    model = Model.build(0, MODEL.w, MODEL.V)
    assert similar(model, "0", top=1).neighbours[0].feature == "2"
    assert embed(model, Raw(b"[[5, 2], [0, 1]]")).vectors == [[0, 6], [1, 0]]
    with pytest.raises(RequestError, match="row below 6"):
        similar(model, "6")


def test_what_has_no_neighbours_says_why():
    for model, arguments, message in [
        (MODEL, ("a=north",), "no feature 'a=north'"),
        (MODEL, ("n", "c"), "no field 'c'"),
        (MODEL, ("b=none",), "'b=none' is all zeros, so it has no interactions"),
        (random_ffm(), ("f0=v1",), "field-aware"),
        (plain.make_model(k=0), ("price",), "no factors"),
    ]:
        with pytest.raises(RequestError, match=message):
            similar(model, *arguments)
