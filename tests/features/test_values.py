import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, number_category, parse_numbers
from tests import plain


def digits(most):
    return st.text("0123456789", min_size=1, max_size=most)


# Built from parts, since drawing from a regular expression takes several times as long.
JSON_NUMBERS = st.tuples(
    st.sampled_from(["", "-"]),
    st.just("0") | digits(25).map(int).map(str),
    st.just("") | digits(24).map(".{}".format),
    st.just("") | st.tuples(st.sampled_from(["e", "E", "e+", "E+", "e-", "E-"]), digits(2)).map("".join),
).map("".join)


def respell(*texts):
    result = canonical(Texts.of(texts))
    return [result.at(index) for index in range(result.count)]


def test_spellings_of_one_category():
    assert respell("7", "7.0", "7.000", "-7.0", "-0", "-0.0", "10.0") == ["7", "7", "7", "-7", "0", "0", "10"]
    assert respell("true", "True", "TRUE", "False", "FALSE") == ["true", "true", "true", "false", "false"]


def test_texts_that_only_look_like_others_stay_as_they_are():
    texts = ["007", "7e0", "007.0", "+7", "7.", ".0", "1.10", " 7", "tRUE", "Truer", "623049e6", "", "100", "-", "-.0"]
    assert respell(*texts) == texts


@given(st.lists(st.text("0127.-eTRUErue", max_size=6) | st.text(max_size=12), max_size=20))
def test_any_text_is_respelt_as_the_table_says(texts):
    assert respell(*texts) == [plain.category(text) for text in texts]


@given(JSON_NUMBERS)
@example("-0.000e5")
@example("9" * 300)
def test_a_json_number_is_its_shortest_plain_decimal(number):
    assert number_category(number) == plain.category(plain.Decimal(number))


def test_an_exponent_past_the_limit_is_refused():
    assert number_category("1e400") == "1" + "0" * 400
    assert number_category("-" + "9" * 400 + "e400") == "-" + "9" * 400 + "0" * 400
    with pytest.raises(InputError, match="limit of 400"):
        number_category("1e401")


@given(st.lists(JSON_NUMBERS | st.floats(allow_nan=False, allow_infinity=False).map(repr), max_size=20))
@example([" 3 ", "+.5", "5.", "007", "1e-400", "0." + "0" * 900 + "1e900", "1" * 1000 + "e-995", "0e999999999999"])
def test_numbers_are_rounded_as_python_rounds_them(texts):
    assert parse_numbers(Texts.of(texts)).tolist() == [float(text) for text in texts]


def test_floats_of_full_precision_and_the_halves_between_them_are_rounded_exactly():
    numbers = (10 ** np.random.default_rng(0).uniform(-25, 45, 20_000)).tolist()
    texts = [*map(repr, numbers), *(f"{number:.18e}" for number in numbers), *map(str, range(2**53, 2**53 + 9))]
    assert parse_numbers(Texts.of(texts)).tolist() == [float(text) for text in texts]


def test_what_is_no_finite_number_gives_nan():
    texts = ["", " ", "-", ".", "e5", "1e", "1e+", "1,5", "0x10", "1_0", "nan", "inf", "1e999", "1 2", "--1", "１"]  # noqa: RUF001
    assert np.isnan(parse_numbers(Texts.of(texts))).all()
    assert not math.isnan(parse_numbers(Texts.of(["1", "e5"]))[0])
