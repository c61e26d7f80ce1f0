import numpy as np
import pytest

from fmserve.features.text.spellings import is_missing_number, means_missing, with_composed_names, with_spellings
from fmserve.features.text.texts import Texts


def rows_of(values, **options):
    texts, rows = with_spellings(Texts.of(values), np.arange(len(values)), **options)
    spelt = texts.some(range(texts.count))
    assert spelt[: len(values)] == values
    assert len(set(spelt)) == len(spelt)
    return dict(zip(spelt, rows.tolist(), strict=True))


@pytest.mark.parametrize(
    ("values", "spelling"),
    [
        (["1.10"], "1.1"),
        (["1.1"], "1.10"),
        (["1.2345678E7"], "12345678"),
        (["1e-05"], "0.00001"),
        (["0.1"], "0.10000000149011612"),
        (["0.10000000149011612"], "0.1"),
        (["Sa\u0303o"], "S\u00e3o"),
        (["S\u00e3o"], "Sa\u0303o"),
        (["shoes  "], "shoes"),
        (["New\u00a0York"], "New York"),
        (["01:02:00.000000"], "01:02:00"),
        (["07", "23"], "7"),
        (["t", "f"], "true"),
        (["1", "0"], "true"),
        (["2020-03-01"], "2020-03-01T00:00:00"),
        (["2020-03-01 10:30:00.500000000"], "2020-03-01T10:30:00.500Z"),
        (["2020-03-01 10:30:00.000+0100"], "2020-03-01T09:30:00Z"),
        (["2020-03-01 10:30:00 UTC"], "2020-03-01T10:30:00+00:00"),
    ],
)
def test_another_spelling_has_the_values_row(values, spelling):
    assert rows_of(values)[spelling] == 0


@pytest.mark.parametrize(
    "values",
    [["623049e6"], ["007", "bond"], ["1", "0", "2"], ["1.2.10"], ["2020-13-45"], ["0001-01-01T00:00+01:00"], [" "], []],
)
def test_what_only_looks_like_a_number_or_a_time_gains_nothing(values):
    assert list(rows_of(values)) == values


def test_spellings_that_the_log_tells_apart_stay_apart():
    assert rows_of(["1.10", "1.1"]) == {"1.10": 0, "1.1": 1}
    assert "1.1" not in rows_of(["1.10", "1.100"])
    assert "1.1" not in rows_of(["1.10"], seen=Texts.of(["1.1", "1.10"]))


def test_a_large_field_gains_only_what_requests_need():
    plain = [f"{kind}{number}" for kind in ("São ", "user-", "1.2.") for number in range(1000)]
    assert list(rows_of([*plain, "1.5E7"])) == [*plain, "1.5E7", "15000000"]


def test_null_markers_are_missing_unless_they_are_values():
    assert means_missing(Texts.of(["NULL", "NA", "None", "", "nan", "nano"])).tolist() == [1, 0, 0, 1, 1, 0]
    assert means_missing(Texts.of(["None", "gold"])).tolist() == [1, 0]
    assert is_missing_number(Texts.of(["NA", "\\N", "7", "NB", ""])).tolist() == [1, 1, 0, 0, 1]
    rows = rows_of(["None"], missing_row=5, seen=Texts.of(["None", "\\N"]))
    assert rows == {"None": 0, **dict.fromkeys(["\\N", "NULL", "null", "NaN", "nan"], 5)}


def test_a_composed_name_is_added_unless_it_has_a_row_of_its_own():
    names, origins = with_composed_names(Texts.of(["a=e\u0301", "b=e\u0301", "b=\u00e9"]))
    assert (names.at(3), origins.tolist()) == ("a=\u00e9", [0, 1, 2, 0])
