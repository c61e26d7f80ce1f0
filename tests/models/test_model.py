import io
import json

import numpy as np
import pytest
import safetensors.numpy

from fmserve import Model
from fmserve.errors import IgnoredWarning, ModelError, RequestError
from fmserve.models.container import pack
from tests import plain

MODEL = plain.make_model(k=16, link="probit", normalize=True, negative_rate=0.25, about={"trainer": "test"})
ROW = {"city": "上海", "slot": 7, "price": 1e4, "age": 3}


def bytes_of(container):
    container.write(buffer := io.BytesIO())
    return buffer.getvalue()


def repacked(facts=None, **arrays):
    """A file that is wrong, under a checksum that is right."""
    container = MODEL.container
    return bytes_of(pack("model", json.loads(container.facts) | (facts or {}), {**container.arrays, **arrays}))


def with_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


GOOD = bytes_of(MODEL.container)
SLOTS = MODEL.vocabulary.values.slots
FAULTS = {
    "is empty": b"",
    "not an fmserve model": b"#global bias W0\n0.5\n",
    "not an fmserve model.*import": safetensors.numpy.save({"w": np.zeros(3)}),
    "truncated: it ends inside its header": GOOD[:100],
    "truncated: it has": GOOD[:-1],
    "too long": GOOD + b"\0",
    "header is damaged": GOOD.replace(b'"shape"', b'"shapo"'),
    "format version is '9'.*Upgrade": GOOD.replace(b'"format":"3"', b'"format":"9"'),
    "checksum does not match": GOOD.replace(b"0.25", b"0.26", 1),
    r"lacks or adds these arrays: \['extra'\]": repacked(extra=np.zeros(1)),
    "array V has the type 'F64'": repacked(V=MODEL.V.astype(np.float64)),
    "array V has the shape": repacked(V=MODEL.V.reshape(-1)),
    r"w must have the shape \[n\] and V": repacked(w=MODEL.w[1:]),
    "row 3 of V is NaN": repacked(V=with_value(MODEL.V, (3, 5), np.nan)),
    "row 2 of w is infinite": repacked(w=with_value(MODEL.w, 2, np.inf)),
    "description is not valid.*link": repacked({"link": "cubic"}),
    "negative rate must be": repacked({"negative_rate": 0}),
    "vocabulary is not valid": repacked(value_slots=with_value(SLOTS, slice(0, 2), [7, 1 << 60 | 2])),
    "vocabulary is not valid, or": repacked(value_slots=np.full_like(SLOTS, 2)),
    "table of fields is not valid": repacked(fields=with_value(MODEL.vocabulary.fields, (5, 5), 99)),
    "probe rows score": repacked({"w0": MODEL.w0 + 1e-3}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_of_a_file_has_its_own_message(tmp_path, message):
    (tmp_path / "bad.fm").write_bytes(FAULTS[message])
    with pytest.raises(ModelError, match=f"bad.fm: .*{message}"):
        Model.load(tmp_path / "bad.fm")


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    for at in range(0, len(GOOD), 5):
        (tmp_path / f"{at}.fm").write_bytes(GOOD[:at] + bytes([GOOD[at] ^ 1 << at % 8]) + GOOD[at + 1 :])
        with pytest.raises(ModelError):
            Model.load(tmp_path / f"{at}.fm")


def test_a_saved_model_loads_as_the_same_model(tmp_path):
    MODEL.save(tmp_path / "a.fm")
    loaded = Model.load(tmp_path / "a.fm")
    assert (loaded.version, loaded.about) == (MODEL.version, {"trainer": "test"})
    assert loaded.predict(ROW)[0] == pytest.approx(plain.score(MODEL, ROW), abs=1e-12)
    assert loaded.V.ctypes.data % 64 == 0
    loaded.save(tmp_path / "a.fm")
    assert (tmp_path / "a.fm").read_bytes() == GOOD
    assert [path.name for path in tmp_path.iterdir()] == ["a.fm"]


@pytest.mark.parametrize("k", [0, 3, 16])
def test_the_safetensors_library_reads_it(k):
    model = plain.make_model(k=k)
    assert np.array_equal(safetensors.numpy.load(bytes_of(model.container))["V"], model.V)


def test_every_setting_is_part_of_the_version():
    options = [{}, {"link": "probit"}, {"normalize": True}, {"negative_rate": 0.5}, {"seed": 1}]
    assert len({plain.make_model(**option).version for option in options * 2}) == len(options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, [1, 2], [[1]]), r"not \[2\] and \[1, 1\]"),
        ((0, [1e39], [[1]]), "too large for float32"),
        ((np.nan, [1], [[1]]), "w0 is nan"),
        ((0, [1], [[1]], ["a", "b"]), "2 names for 1 rows"),
        ((0, [1, 2], [[1], [1, 2]]), "arrays of numbers"),
        ((0, [1], [[1]], {"a"}), "names must be a list of strings"),
        ((0, [1], [[1]], [7]), "names must be a list of strings"),
        ((0, [], np.zeros((0, 2))), "from 1 to"),
    ],
)
def test_building_checks_what_it_is_given(arguments, message):
    with pytest.raises(ModelError, match=message):
        Model.build(*arguments)


def test_names_may_be_an_array():
    model = Model.build(0, np.array([1.0, 2.0]), np.zeros((2, 0)), np.array(["a=x", "a=y"]))
    assert model.predict({"a": np.str_("y")})[0] == pytest.approx(1 / (1 + np.exp(-2)))


def test_predict_takes_any_number_of_candidates_and_places_a_fault():
    assert MODEL.predict(candidates=[ROW] * 10_500).tolist() == MODEL.predict(ROW).tolist() * 10_500
    with pytest.raises(RequestError, match=r"candidates\[2500\].price: expected a finite number"):
        MODEL.predict(candidates=[ROW] * 2500 + [{"price": "dear"}])
    with pytest.raises(RequestError, match="expected a finite number"):
        MODEL.predict({"price": float("inf")})


def test_a_dict_of_names_gives_each_ones_row():
    model = Model.build(np.array([0.0]), [1, -1], np.zeros((2, 0)), {"a=y": 1, "a=x": 0})
    assert model.predict({"a": "x"})[0] == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_model_does_not_change_with_its_callers_arrays():
    w = np.ones(1, np.float32)
    model = Model.build(0, w, np.zeros((1, 0)))
    w[0] = 5
    assert model.checked().w.tolist() == [1]


def test_predict_warns_of_what_it_ignores():
    with pytest.warns(IgnoredWarning, match="'City'"):
        MODEL.predict({"City": "上海", "age": 3})
