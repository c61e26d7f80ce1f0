import numpy as np
import pytest
from msgspec import Raw

from fmserve import Model
from fmserve.errors import RequestError
from fmserve.models.embeddings import embed, similar
from tests import plain

VECTORS = {"a=east": [1, 0], "a=far": [10, 10], "b=near": [2, 1], "b=west": [-1, 0], "b=none": [0, 0], "n": [0, 3]}
MODEL = Model.build(0, np.zeros(6), list(VECTORS.values()), list(VECTORS))


def test_every_field_has_a_vector_in_the_models_order():
    result = embed(MODEL, Raw(b'{"n": 2, "a": ["east", "far", "unseen"], "other": 1}'))
    assert (result.fields, result.vectors, result.ignored) == (["a", "b", "n"], [[11, 10], [0, 0], [0, 6]], ["other"])


def test_neighbours_come_by_angle_or_by_dot_product():
    found = similar(MODEL, "a=east", top=3).neighbours
    assert [(one.feature, one.dot, round(one.angle)) for one in found] == [
        ("b=near", 2, 27),
        ("a=far", 10, 45),
        ("b=none", 0, 90),
    ]
    assert similar(MODEL, "a=east", by="dot").neighbours[0].feature == "a=far"
    assert [one.feature for one in similar(MODEL, "n", field="a").neighbours] == ["a=far", "a=east"]


def test_every_name_that_is_shown_can_be_asked_for():
    model = plain.make_model()
    names = [one.feature for one in similar(model, "slot=7.0", top=100).neighbours]
    assert {"age=[-inf, -1.5)", "age=", "city=(rare)", "price"} < set(names)
    assert {model.vocabulary.find(name) for name in names} == set(range(len(model.w))) - {plain.ROW["slot", "7"]}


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
        (plain.make_model(k=0), ("price",), "no factors"),
    ]:
        with pytest.raises(RequestError, match=message):
            similar(model, *arguments)
